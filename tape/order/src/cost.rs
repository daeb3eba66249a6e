//! How long a drive takes to locate, read and rewind.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Geometry, Media, Position};

/// HP's mean time to stop, back up and restart. It is for LTO-6, the newest published.
const BACKHITCH_S: f64 = 2.5;
/// HP's time to turn at the end of a wrap, also for LTO-6.
const TURN_S: f64 = 1.5;
/// CERN's measurement; no maker publishes one.
const BAND_CHANGE_S: f64 = 3.2;
/// The longitudinal positions that CERN's CTA gives for the ends of an LTO-7 type M wrap.
const CERN_LPOS: Range<f64> = 2696.0..171_097.0;
const CERN_LPOS_SPAN: f64 = CERN_LPOS.end - CERN_LPOS.start;
/// CTA compares a position with half the span, not with the midpoint, so this is under one half.
const ZONE_BOUNDARY: f64 = (CERN_LPOS_SPAN / 2.0 - CERN_LPOS.start) / CERN_LPOS_SPAN;

pub(crate) const TERMS: usize = 8;
/// The term that every locate pays.
pub(crate) const FIXED: usize = 0;
/// The term for winding, in tape lengths.
pub(crate) const WIND: usize = 7;

/// How the head gets to the start of an extent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approach {
    Locate,
    /// The head is at or shortly before the start, and reading the gap beats a locate.
    ReadThrough,
}

/// Locate time as a weighted sum of what the drive must do, and rewind time by distance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CostModel {
    /// Seconds for: any locate; a change of wrap, band, landing zone and direction; a target behind
    /// the head on its own wrap, and on another that runs the same way; winding the whole length.
    pub(crate) weights_s: [f64; TERMS],
    rewind_fixed_s: f64,
    rewind_length_s: f64,
}

pub(crate) fn in_far_zone(position: &Position) -> bool {
    position.along >= ZONE_BOUNDARY
}

/// What a locate involves, in the order of [`CostModel::weights_s`].
#[inline]
pub(crate) fn terms(from: &Position, to: &Position) -> [f64; TERMS] {
    let new_wrap = from.wrap != to.wrap;
    let turns = from.runs_forward() != to.runs_forward();
    let behind = !turns & (to.progress() < from.progress());
    [
        1.0,
        f64::from(new_wrap),
        f64::from(from.band != to.band),
        f64::from(in_far_zone(from) != in_far_zone(to)),
        f64::from(turns),
        f64::from(behind & !new_wrap),
        f64::from(behind & new_wrap),
        (to.along - from.along).abs(),
    ]
}

#[inline]
pub(crate) fn dot(a: &[f64; TERMS], b: &[f64; TERMS]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl CostModel {
    /// The weights of CERN's CTA (`taped/rao/CTACostHeuristic.cpp`). CTA does not price the rewind,
    /// so here it costs the fixed and winding terms of a locate.
    pub fn cern() -> Self {
        let (fixed_s, length_s) = (4.29, 0.000_619_2 * CERN_LPOS_SPAN);
        Self {
            weights_s: [fixed_s, 6.69, BAND_CHANGE_S, -6.04, 5.22, 11.32, 0.0, length_s],
            rewind_fixed_s: fixed_s,
            rewind_length_s: length_s,
        }
    }

    /// A model whose winding speeds reproduce IBM's mean locate and mean rewind times.
    pub fn published(media: Media) -> Self {
        // For LTO-7 and LTO-8 these are IBM's half-height figures, for the rest full-height.
        let (mean_locate_s, mean_rewind_s) = match media {
            Media::Lto7 => (56.0, 60.0),
            Media::Lto7M | Media::Lto8 => (59.0, 59.0),
            Media::Lto9 => (45.0, 55.0),
            Media::Lto10 => (65.0, 62.0),
            Media::Lto10P => (73.0, 75.0),
        };
        let back_s = 2.0 * TURN_S;
        let mut weights_s = [BACKHITCH_S, TURN_S, BAND_CHANGE_S, 0.0, TURN_S, back_s, back_s, 0.0];
        // The terms of the mean locate from the load point to anywhere.
        let mean = [1.0, 1.0, 0.75, 0.5, 0.5, 0.0, 0.0, 0.5];
        weights_s[WIND] = (mean_locate_s - dot(&weights_s, &mean)) / mean[WIND];
        Self {
            weights_s,
            rewind_fixed_s: BACKHITCH_S,
            rewind_length_s: (mean_rewind_s - BACKHITCH_S) / mean[WIND],
        }
    }

    pub fn locate_s(&self, g: &Geometry, from: u64, to: u64) -> f64 {
        if from == to { 0.0 } else { self.locate_between_s(&g.position(from), &g.position(to)) }
    }

    pub fn rewind_s(&self, g: &Geometry, from: u64) -> f64 {
        self.rewind_from_s(&g.position(from))
    }

    /// Streaming at the native rate, with a turn at the end of each wrap.
    pub fn read_s(&self, g: &Geometry, blocks: Range<u64>) -> f64 {
        let end = blocks.end.max(blocks.start);
        read_between_s(g.wrap_read_s(), &g.position(blocks.start), &g.position(end))
    }

    #[inline]
    fn locate_between_s(&self, from: &Position, to: &Position) -> f64 {
        // CERN's weights go below zero for a short move across the middle of the tape.
        dot(&self.weights_s, &terms(from, to)).max(0.0)
    }

    pub(crate) fn rewind_from_s(&self, from: &Position) -> f64 {
        if from.block == 0 { 0.0 } else { self.rewind_fixed_s + self.rewind_length_s * from.along }
    }

    /// The quicker way from one position to another, and its seconds.
    #[inline]
    pub(crate) fn hop(&self, wrap_read_s: f64, from: &Position, to: &Position) -> (Approach, f64) {
        let locate_s = self.locate_between_s(from, to);
        if to.wrap.wrapping_sub(from.wrap) <= 1 && from.block <= to.block {
            let read_s = read_between_s(wrap_read_s, from, to);
            if read_s <= locate_s {
                return (Approach::ReadThrough, read_s);
            }
        }
        (Approach::Locate, locate_s)
    }
}

fn read_between_s(wrap_read_s: f64, from: &Position, to: &Position) -> f64 {
    let turns = (to.wrap - from.wrap) as f64;
    (turns + to.progress() - from.progress()) * wrap_read_s + turns * TURN_S
}
