//! Whether a drive's own recommended access order beats our solver, found by timing both.

use serde::{Deserialize, Serialize};

use crate::{Fit, Media};

/// A smaller batch is solved exactly, and its time is mostly noise.
const LEAST_EXTENTS: usize = 13;
/// Each gets this many batches before they are compared.
const TRIALS: u64 = 4;
/// After that the loser still gets one batch in so many, in case it was only unlucky.
const RETRIAL_EVERY: u64 = 16;
/// What is left of earlier batches after each new one.
const RETENTION: f64 = 0.95;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Orderer {
    Solver,
    Drive,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Score {
    batches: u64,
    measured_s: f64,
    par_s: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rivalry([Score; 2]);

impl Rivalry {
    pub fn choose(&self, extents: usize) -> Orderer {
        let [solver, drive] = &self.0;
        let by_drive = if solver.batches.min(drive.batches) < TRIALS {
            drive.batches < solver.batches
        } else {
            let drive_leads = drive.measured_s * solver.par_s < solver.measured_s * drive.par_s;
            drive_leads != (solver.batches + drive.batches).is_multiple_of(RETRIAL_EVERY)
        };
        if by_drive && extents >= LEAST_EXTENTS { Orderer::Drive } else { Orderer::Solver }
    }

    /// No batch is read both ways, so each is scored against its par: what the published model
    /// expects of the solver's order.
    pub fn observe(&mut self, orderer: Orderer, extents: usize, par_s: f64, measured_s: f64) {
        if extents >= LEAST_EXTENTS {
            let score = &mut self.0[orderer as usize];
            score.batches += 1;
            score.measured_s = RETENTION * score.measured_s + measured_s;
            score.par_s = RETENTION * score.par_s + par_s;
        }
    }
}

/// What has been learnt of one type of drive with one kind of cartridge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Experience {
    pub fit: Fit,
    pub rivalry: Rivalry,
}

impl Experience {
    pub fn new(media: Media) -> Self {
        Self { fit: Fit::new(media), rivalry: Rivalry::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 200 batches of varied size go to a drive that takes `ratio` of the solver's time.
    fn given_to_drive(ratio: f64, extents: usize) -> usize {
        let mut rivalry = Rivalry::default();
        let by_drive = |batch: &u32| {
            let (orderer, par_s) = (rivalry.choose(extents), f64::from(100 + batch % 7 * 300));
            let measured_s = par_s * 1.3 * if orderer == Orderer::Drive { ratio } else { 1.0 };
            rivalry.observe(orderer, extents, par_s, measured_s);
            orderer == Orderer::Drive
        };
        (0..200).filter(by_drive).count()
    }

    #[test]
    fn whichever_measures_better_gets_nearly_all_batches() {
        assert!(given_to_drive(0.9, 50) > 175);
        assert!((5..25).contains(&given_to_drive(1.1, 50)));
        assert_eq!(given_to_drive(0.5, 12), 0);
    }
}
