//! The node's figures in Prometheus's text format. All but latencies are read when they are asked for.

use std::{collections::BTreeMap, time::Duration};

use entail_wave::{Activity, LiveDrive, TILE_BYTES};
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use prometheus::{
    TextEncoder,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType, Quantile, Summary},
};
use strum::VariantArray;

use crate::Served;

/// In microseconds, since the start.
type Histograms = Mutex<BTreeMap<String, Histogram<u64>>>;

#[derive(Default)]
pub struct Latencies {
    requests: Histograms,
    waves: Histograms,
}

impl Latencies {
    pub fn request(&self, route: &str, took: Duration) {
        record(&self.requests, route, took);
    }

    pub fn wave(&self, kind: &str, took: Duration) {
        record(&self.waves, kind, took);
    }
}

fn record(all: &Histograms, key: &str, took: Duration) {
    let new = || Histogram::new(2).expect("two digits are allowed");
    all.lock().entry(key.to_owned()).or_insert_with(new).record(took.as_micros() as u64).ok();
}

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pair = |&(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    };
    Metric::from_label(labels.iter().map(pair).collect())
}

#[derive(Default)]
struct Page(Vec<MetricFamily>);

impl Page {
    fn family(&mut self, name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) {
        let mut family = MetricFamily::default();
        family.set_name(format!("entail_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        family.set_metric(metrics);
        self.0.extend((!family.get_metric().is_empty()).then_some(family));
    }

    /// A counter if its name ends in `_total`, and otherwise a gauge.
    fn add(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Metric, f64)>) {
        let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
        let fill = |(mut metric, value): (Metric, f64)| {
            let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
            counter.set_value(value);
            gauge.set_value(value);
            metric.set_counter(counter);
            metric.set_gauge(gauge);
            metric
        };
        self.family(name, help, kind, values.into_iter().map(fill).collect());
    }

    fn one(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) {
        self.add(name, help, value.into().map(|value| (Metric::default(), value)));
    }

    fn summaries(&mut self, name: &str, help: &str, label: &str, all: &Histograms) {
        let summarise = |(key, histogram): (&String, &Histogram<u64>)| {
            let quantile = |share| {
                let mut quantile = Quantile::default();
                quantile.set_quantile(share);
                quantile.set_value(histogram.value_at_quantile(share) as f64 / 1e6);
                quantile
            };
            let (mut metric, mut summary) = (labelled(&[(label, key)]), Summary::default());
            summary.set_sample_count(histogram.len());
            summary.set_sample_sum(histogram.mean() * histogram.len() as f64 / 1e6);
            summary.set_quantile([0.5, 0.9, 0.99, 1.0].map(quantile).into());
            metric.set_summary(summary);
            metric
        };
        let all = all.lock().clone();
        self.family(name, help, MetricType::SUMMARY, all.iter().map(summarise).collect());
    }
}

pub fn render(served: &Served) -> String {
    let (readings, waves) = (served.node.readings(), served.waves.summary());
    let (health, mut page) = (served.health(&readings), Page::default());
    let mut by_drive = |name, help, value: fn(&LiveDrive) -> u64| {
        let of = |drive: &LiveDrive| (labelled(&[("drive", &drive.serial)]), value(drive) as f64);
        page.add(name, help, health.drives.iter().map(of));
    };
    by_drive("drive_read_bytes_total", "Read from tape, gaps included", |d| d.read_bytes);
    by_drive("drive_written_bytes_total", "Written to tape", |d| d.written_bytes);
    by_drive("drive_mounts_total", "Cartridges mounted", |d| d.mounts);
    by_drive("drive_backhitches_total", "Times the tape stopped for the host", |d| d.backhitches);
    by_drive("drive_in_service", "0 if drained, fenced or absent", |d| {
        (d.service == "ready").into()
    });
    let seconds = readings.iter().flat_map(|(reading, _)| {
        Activity::VARIANTS.iter().map(|activity| {
            let metric = labelled(&[("activity", activity.into()), ("drive", &reading.serial)]);
            (metric, reading.seconds.get(activity).copied().unwrap_or(0.0))
        })
    });
    page.add("drive_seconds_total", "Time on the library's clock", seconds);
    let alerts = readings.iter().flat_map(|(reading, _)| {
        let labels = |flag| labelled(&[("drive", &reading.serial), ("flag", flag)]);
        reading.alert_counts.iter().map(move |(&flag, &count)| (labels(flag), count as f64))
    });
    page.add("tape_alerts_total", "Jobs after which a TapeAlert flag was set", alerts);

    let (delivered, hours) = (health.delivered_bytes as f64, health.drive_seconds / 3600.0);
    let bytes = |tiles: usize| (tiles * TILE_BYTES) as f64;
    page.one("delivered_bytes_total", "Plaintext that consumers have taken", delivered);
    let yielded = (hours > 0.0).then(|| delivered / 1e9 / hours);
    page.one("gb_per_drive_hour", "Delivered since the start, over time with a cartridge", yielded);
    page.one("queued_mounts", "Jobs waiting for a drive", health.queued_mounts as f64);
    page.one("running_waves", "Waves that have not ended", health.running_waves as f64);
    page.one("stage_used_bytes", "Room in use in the stage", bytes(health.stage_used_tiles));
    page.one("stage_size_bytes", "The stage's configured size", bytes(health.stage_tiles));
    page.one("leases_expired_total", "Waves that no planner renewed", waves.expired as f64);
    page.one("planner_epoch", "The latest planner's epoch", waves.epoch as f64);
    let silence = waves.silence.map(|silence| silence.as_secs_f64());
    page.one("planner_silence_seconds", "Since a planner last called", silence);
    let Latencies { requests, waves } = &served.latencies;
    page.summaries("request_duration_seconds", "Time to answer a call", "route", requests);
    page.summaries("wave_duration_seconds", "From a wave's start to its end", "kind", waves);
    TextEncoder::new().encode_to_string(&page.0).expect("every family has a name and a metric")
}
