//! How long a library takes, with no data, files or clock of its own.
//!
//! Positions are byte offsets from the beginning of the tape. Each operation is told when it
//! starts and answers when it ends, so the caller may live by any clock. This model shares nothing
//! with the cost model that orders reads, and so can judge it.

mod mechanism;
mod robot;
mod tape;

pub use self::{
    mechanism::{BUFFER_BYTES, Mechanism, Seconds, Tally},
    robot::Robot,
    tape::{Spot, Tape},
};

/// A factor within `spread` of 1 that depends only on its inputs (by SplitMix64's finaliser), so
/// that no result depends on the order in which threads ask.
fn noise(inputs: [u64; 3], spread: f64) -> f64 {
    let hash = inputs.into_iter().fold(0, |hash: u64, input| {
        let mut mixed = (hash ^ input).wrapping_add(0x9E37_79B9_7F4A_7C15);
        mixed = (mixed ^ mixed >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    });
    1.0 + spread * (2.0 * (hash as f64 / u64::MAX as f64) - 1.0)
}
