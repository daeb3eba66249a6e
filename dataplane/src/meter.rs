//! What one drive is doing and has done, for others to read while its thread is busy.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::{Duration, Instant},
};

use entail_device::{Counters, Features};
use entail_order::Geometry;
use entail_wave::{Activity, Barcode, Leg, Spot, TapePath};
use parking_lot::Mutex;

/// What the 650 MB buffer of an LTO-9 drive covers at full rate. A longer pause stops the tape.
const BUFFER_COVERS: Duration = Duration::from_millis(1600);
const RATE_OVER: Duration = Duration::from_secs(1);
const PATHS_KEPT: usize = 4;

#[derive(Clone, Default)]
pub struct Reading {
    pub serial: String,
    pub barcode: Option<Barcode>,
    pub wave: Option<String>,
    /// Why the drive is out of service until the next start.
    pub lost: Option<String>,
    pub activity: Activity,
    /// On the drive's clock.
    pub seconds: BTreeMap<Activity, f64>,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub bytes_per_s: u64,
    pub mounts: u64,
    /// The pauses in streaming that were too long for the drive's buffer.
    pub pauses: u64,
    /// The drive's own count, if it keeps one.
    pub repositions: Option<u64>,
    pub counters: Counters,
    pub features: Features,
    pub alerts: Vec<&'static str>,
    pub alert_counts: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
pub struct Meter(Mutex<State>);

#[derive(Default)]
struct State {
    reading: Reading,
    since: Option<Duration>,
    /// When the current second began, and the bytes moved in it.
    second: Option<(Instant, u64)>,
    paths: VecDeque<TapePath>,
}

impl State {
    /// Returns how long it is since the last time.
    fn advance(&mut self, now: Duration) -> Duration {
        // The robot's clock may be ahead of the drive's.
        let since = self.since.unwrap_or(now);
        let passed = now.saturating_sub(since);
        self.since = Some(since + passed);
        *self.reading.seconds.entry(self.reading.activity).or_default() += passed.as_secs_f64();
        passed
    }

    fn count(&mut self, bytes: u64) {
        let (began, moved) = self.second.get_or_insert_with(|| (Instant::now(), 0));
        *moved += bytes;
        let elapsed = began.elapsed();
        if elapsed >= RATE_OVER {
            self.reading.bytes_per_s = (*moved as f64 / elapsed.as_secs_f64()) as u64;
            self.second = Some((Instant::now(), 0));
        }
    }
}

impl Meter {
    pub fn read(&self) -> Reading {
        let mut state = self.0.lock();
        state.count(0);
        state.reading.clone()
    }

    /// Newest first.
    pub fn paths(&self) -> Vec<TapePath> {
        self.0.lock().paths.iter().cloned().collect()
    }

    pub fn note(&self, change: impl FnOnce(&mut Reading)) {
        change(&mut self.0.lock().reading);
    }

    /// It is called before each record too, so that the time since the last one is the host's.
    pub fn turn_to(&self, activity: Activity, now: Duration) {
        let mut state = self.0.lock();
        let streaming = state.reading.activity == activity
            && matches!(activity, Activity::Reading | Activity::Writing);
        let paused = state.advance(now) > BUFFER_COVERS;
        state.reading.pauses += u64::from(streaming && paused);
        state.reading.activity = activity;
    }

    pub(crate) fn moved(&self, bytes: usize, now: Duration) {
        let mut state = self.0.lock();
        state.advance(now);
        state.count(bytes as u64);
        match state.reading.activity {
            Activity::Writing => state.reading.written_bytes += bytes as u64,
            _ => state.reading.read_bytes += bytes as u64,
        }
    }

    pub(crate) fn set_out(
        &self,
        geometry: &Geometry,
        extents: impl ExactSizeIterator<Item = Range<u64>>,
    ) {
        let spot = |block| {
            let position = geometry.position(block);
            Spot { block, wrap: position.wrap, along: position.along as f32 }
        };
        let (count, leg) =
            (extents.len(), |e: Range<u64>| Leg { from: spot(e.start), to: spot(e.end) });
        let legs = extents.take(TapePath::MAX_LEGS).map(leg).collect();
        let State { reading, paths, .. } = &mut *self.0.lock();
        paths.push_front(TapePath {
            wave: reading.wave.clone(),
            drive: reading.serial.clone(),
            barcode: reading.barcode.clone().unwrap_or(Barcode(String::new())),
            media: geometry.media().to_string(),
            wraps: geometry.media().wraps(),
            legs,
            extents: count,
            extents_done: 0,
        });
        paths.truncate(PATHS_KEPT);
    }

    pub(crate) fn extent_done(&self) {
        self.0.lock().paths.front_mut().into_iter().for_each(|path| path.extents_done += 1);
    }
}
