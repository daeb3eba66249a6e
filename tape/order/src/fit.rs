//! Learns a drive type's cost model from the locates that it makes.

use serde::{Deserialize, Serialize};

use crate::{
    CostModel, Geometry, Media,
    cost::{FIXED, TERMS, WIND, dot, terms},
};

/// How many observations each published weight is worth.
const PRIOR_WEIGHT: f64 = 0.25;
/// An error beyond this is more likely a retry or a recalibration than a fault of the model.
const OUTLIER_S: f64 = 10.0;
/// Halves an observation's weight in about 1,400 locates, to follow wear and new firmware.
const RETENTION: f64 = 0.9995;
/// The solver relies on every locate costing something, and on longer ones costing more.
const LEAST_WEIGHT_S: f64 = 1.0;

/// Running ridge regression on the difference from the published model. Its size is constant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fit {
    media: Media,
    /// The two sides of the normal equations.
    gram: [[f64; TERMS]; TERMS],
    moments: [f64; TERMS],
}

impl Fit {
    pub fn new(media: Media) -> Self {
        Self { media, gram: [[0.0; TERMS]; TERMS], moments: [0.0; TERMS] }
    }

    /// Takes in one timed locate. One that did not move, or has no sensible time, is ignored.
    pub fn observe(&mut self, g: &Geometry, from: u64, to: u64, seconds: f64) {
        if from == to || !seconds.is_finite() || seconds < 0.0 {
            return;
        }
        let terms = terms(&g.position(from), &g.position(to));
        let error_s = seconds - dot(&self.model().weights_s, &terms);
        // Falling with the square, so that the wilder an outlier is, the less it pulls.
        let weight = (OUTLIER_S / error_s.abs().max(OUTLIER_S)).powi(2);
        let excess_s = seconds - dot(&CostModel::published(self.media).weights_s, &terms);
        for ((row, moment), term) in self.gram.iter_mut().zip(&mut self.moments).zip(terms) {
            *moment = RETENTION * *moment + weight * term * excess_s;
            for (cell, other) in row.iter_mut().zip(terms) {
                *cell = RETENTION * *cell + weight * term * other;
            }
        }
    }

    /// The best model so far. Its rewind time stays as published.
    pub fn model(&self) -> CostModel {
        let mut model = CostModel::published(self.media);
        for (weight_s, correction_s) in model.weights_s.iter_mut().zip(self.corrections_s()) {
            *weight_s += correction_s;
        }
        for term in [FIXED, WIND] {
            model.weights_s[term] = model.weights_s[term].max(LEAST_WEIGHT_S);
        }
        model
    }

    /// Gauss-Jordan elimination. The ridge makes the matrix positive definite, so no pivot is zero.
    fn corrections_s(&self) -> [f64; TERMS] {
        let (mut matrix, mut right) = (self.gram, self.moments);
        for (term, row) in matrix.iter_mut().enumerate() {
            row[term] += PRIOR_WEIGHT;
        }
        for pivot in 0..TERMS {
            let pivot_row = matrix[pivot];
            for row in (0..TERMS).filter(|&row| row != pivot) {
                let factor = matrix[row][pivot] / pivot_row[pivot];
                right[row] -= factor * right[pivot];
                for (cell, above) in matrix[row].iter_mut().zip(pivot_row) {
                    *cell -= factor * above;
                }
            }
        }
        std::array::from_fn(|term| right[term] / matrix[term][term])
    }
}
