//! The routes that any certificate of the archive may read.

use axum::{
    Json,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use entail_node::{Reading, Service};
use entail_wave::{Activity, Health, LiveDrive, LiveSlot, TapePath, WaveState, Welcome};

use crate::{
    Served,
    api::{Shared, long_json},
    waves::{Summary, Wave},
};

/// The node, and what each drive is doing.
#[utoipa::path(get, path = "/v1/health", responses((status = 200, body = Health)))]
pub async fn health(State(served): Shared) -> Json<Health> {
    Json(served.health(&served.node.readings()))
}

/// The waves that are running, without their events.
#[utoipa::path(get, path = "/v1/waves", responses((status = 200, body = Vec<WaveState>)))]
pub async fn waves(State(served): Shared) -> Json<Vec<WaveState>> {
    Json(served.waves.running().iter().map(Wave::brief).collect())
}

/// The library's slots as last seen.
#[utoipa::path(get, path = "/v1/slots", responses((status = 200, body = Vec<LiveSlot>)))]
pub async fn slots(State(served): Shared) -> Response {
    long_json(move || served.node.slots()).await
}

/// The way that each drive took through its last few cartridges, newest first.
#[utoipa::path(get, path = "/v1/paths", responses((status = 200, body = Vec<TapePath>)))]
pub async fn paths(State(served): Shared) -> Response {
    long_json(move || served.node.paths()).await
}

/// For Prometheus.
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String, content_type = "text/plain")))]
pub async fn metrics(State(served): Shared) -> impl IntoResponse {
    let text = crate::blocking(move || crate::metrics::render(&served)).await;
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}

impl Served {
    pub fn health(&self, readings: &[(Reading, Service)]) -> Health {
        let (settings, (stage_used_tiles, stage_tiles)) =
            (self.node.settings(), self.node.stage_tiles());
        let Summary { epoch, running, stopping, .. } = self.waves.summary();
        let seconds = readings.iter().flat_map(|(reading, _)| &reading.seconds);
        Health {
            name: settings.name.clone(),
            site: settings.site.clone(),
            archive: Welcome { archive: settings.archive, block_size: settings.block_size },
            simulated: settings.simulated,
            boot: self.boot.clone(),
            epoch,
            lease_ms: self.waves.lease.as_millis() as u64,
            stopping,
            running_waves: running,
            queued_mounts: self.node.queued_mounts(),
            stage_tiles,
            stage_used_tiles,
            delivered_bytes: self.node.delivered_bytes(),
            drive_seconds: seconds
                .filter(|(doing, _)| **doing != Activity::Empty)
                .fold(0.0, |sum, (_, s)| sum + s),
            drives: readings.iter().map(|(reading, service)| live(reading, service)).collect(),
        }
    }
}

fn live(reading: &Reading, service: &Service) -> LiveDrive {
    let (service, reason) = service.describe();
    LiveDrive {
        serial: reading.serial.clone(),
        service: service.to_owned(),
        reason: reason.map(String::from),
        barcode: reading.barcode.clone(),
        activity: reading.activity,
        wave: reading.wave.clone(),
        bytes_per_s: reading.bytes_per_s,
        read_bytes: reading.read_bytes,
        written_bytes: reading.written_bytes,
        mounts: reading.mounts,
        backhitches: reading.repositions.unwrap_or(reading.pauses),
        alerts: reading.alerts.iter().map(|&name| name.to_owned()).collect(),
    }
}
