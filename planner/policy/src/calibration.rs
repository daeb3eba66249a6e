//! How far actual drive time has been from the model's, and so how wide a prediction should be.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

const KEPT: usize = 200;
/// With fewer samples than this, the interval is an assumption.
const ENOUGH: usize = 10;
/// The high end of an interval over its low end, unless the past needs more.
const WIDTH: f64 = 1.48;
/// The least share of the past that an interval covers.
const COVERED: f64 = 0.9;

/// Actual over modelled, for the latest recalls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Calibration(VecDeque<f64>);

impl Calibration {
    pub fn observe(&mut self, modelled_s: f64, actual_s: f64) {
        if modelled_s > 0.0 && actual_s > 0.0 {
            self.0.push_front(actual_s / modelled_s);
            self.0.truncate(KEPT);
        }
    }

    pub fn samples(&self) -> usize {
        self.0.len()
    }

    /// A quantile of the error, as a share of the model's figure.
    pub fn error(&self, quantile: f64) -> Option<f64> {
        let errors = sorted(self.0.iter().map(|ratio| (ratio - 1.0).abs()));
        errors.get((quantile * errors.len().checked_sub(1)? as f64).round() as usize).copied()
    }

    /// Centred on as much of the past as fits the usual width, and wider if that is too little.
    pub fn interval(&self, modelled_s: f64) -> [f64; 2] {
        let ratios = sorted(self.0.iter().copied().filter(|_| self.samples() >= ENOUGH));
        let fitting = |(at, low): (usize, &f64)| ratios.partition_point(|r| *r <= low * WIDTH) - at;
        let most = ratios.iter().enumerate().map(fitting).max().unwrap_or(1);
        let span = ((COVERED * ratios.len() as f64).ceil() as usize).max(most);
        let stretches = ratios.windows(span).map(|stretch| (stretch[0], stretch[span - 1]));
        let (low, high) =
            stretches.min_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0))).unwrap_or((1.0, 1.0));
        let (middle, half) = ((low * high).sqrt(), (high / low).max(WIDTH).sqrt());
        [modelled_s * middle / half, modelled_s * middle * half]
    }
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_follows_the_past_and_widens_when_that_is_scattered() {
        let mut calibration = Calibration::default();
        let holds = |[low, high]: [f64; 2], actual| low <= actual && actual <= high;
        assert!(holds(calibration.interval(100.0), 100.0));
        (0..20).for_each(|_| calibration.observe(50.0, 100.0));
        let interval = calibration.interval(100.0);
        assert!(
            holds(interval, 200.0) && !holds(interval, 100.0) && interval[1] / interval[0] < 1.5
        );
        (0..20).for_each(|_| calibration.observe(50.0, 25.0));
        assert!([50.1, 199.9].into_iter().all(|actual| holds(calibration.interval(100.0), actual)));
        assert_eq!(calibration.error(0.9), Some(1.0));
    }
}
