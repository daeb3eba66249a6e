//! What the fleet has delivered, and the drive time that it took, over the last day.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use entail_wave::Health;
use serde::{Deserialize, Serialize};

const STEP_SECONDS: u64 = 5;
const SPANS: u64 = 60;

/// What all nodes did in some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Output {
    /// Plaintext that consumers took.
    pub delivered_bytes: u64,
    /// All time with a cartridge, writes included.
    pub drive_seconds: f64,
}

/// Equal spans of the wall clock, of which the last is still running.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Throughput {
    pub span_seconds: u64,
    /// Oldest first.
    pub spans: Vec<Output>,
    pub total: Output,
}

impl Throughput {
    pub const SHORTEST: Duration = Duration::from_secs(SPANS * STEP_SECONDS);
    pub const LONGEST: Duration = Duration::from_hours(24);
}

impl Output {
    /// A node that has restarted counts from nothing again.
    pub(crate) fn between(last: &Health, now: &Health) -> Self {
        let (bytes, seconds) = match last.boot == now.boot {
            true => (last.delivered_bytes, last.drive_seconds),
            false => (0, 0.0),
        };
        Self {
            delivered_bytes: now.delivered_bytes.saturating_sub(bytes),
            drive_seconds: (now.drive_seconds - seconds).max(0.0),
        }
    }

    fn add(&mut self, more: Self) {
        self.delivered_bytes = self.delivered_bytes.saturating_add(more.delivered_bytes);
        self.drive_seconds += more.drive_seconds;
    }
}

pub struct Ledger {
    started: Instant,
    /// By the number of the step since the start.
    steps: VecDeque<(u64, Output)>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { started: Instant::now(), steps: VecDeque::new() }
    }
}

impl Ledger {
    fn step(&self, now: Instant) -> u64 {
        now.duration_since(self.started).as_secs() / STEP_SECONDS
    }

    pub fn add(&mut self, output: Output, now: Instant) {
        let step = self.step(now);
        match self.steps.back_mut() {
            Some((last, sum)) if *last >= step => sum.add(output),
            _ => self.steps.push_back((step, output)),
        }
        let first = step.saturating_sub(Throughput::LONGEST.as_secs() / STEP_SECONDS);
        self.steps.drain(..self.steps.partition_point(|(step, _)| *step < first));
    }

    pub fn over(&self, period: Duration, now: Instant) -> Throughput {
        let period = period.clamp(Throughput::SHORTEST, Throughput::LONGEST);
        let span_steps = period.as_secs().div_ceil(SPANS * STEP_SECONDS);
        let (mut spans, mut total) = (vec![Output::default(); SPANS as usize], Output::default());
        for &(step, output) in &self.steps {
            let age = (self.step(now) / span_steps).saturating_sub(step / span_steps);
            if let Some(span) = spans.iter_mut().nth_back(age as usize) {
                span.add(output);
                total.add(output);
            }
        }
        Throughput { span_seconds: span_steps * STEP_SECONDS, spans, total }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_falls_in_its_span_and_is_forgotten_after_a_day() {
        let mut ledger = Ledger::default();
        let started = ledger.started;
        let at = |seconds| started + Duration::from_secs(seconds);
        for (seconds, delivered_bytes) in [(1, 1), (390, 20), (391, 300), (400, 4000)] {
            ledger.add(Output { delivered_bytes, drive_seconds: 2.0 }, at(seconds));
        }
        let recent = ledger.over(Duration::ZERO, at(402));
        let bytes = Vec::from_iter(recent.spans.iter().map(|span| span.delivered_bytes));
        assert_eq!((recent.span_seconds, &bytes[56..]), (5, &[0, 320, 0, 4000][..]));
        assert_eq!(recent.total, Output { delivered_bytes: 4320, drive_seconds: 6.0 });
        assert_eq!(ledger.over(Duration::MAX, at(402)).total.delivered_bytes, 4321);

        ledger.add(Output::default(), at(90_000));
        assert_eq!(ledger.steps.len(), 1);
    }
}
