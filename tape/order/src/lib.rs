//! Serpentine geometry and reading order. Pure: no I/O, clock or threads.
//!
//! An LTO cartridge is written in wraps that run to the far end and back, so blocks that are far
//! apart in number can lie side by side. [`Geometry`] says where a block lies, a [`CostModel`] says
//! how long the drive takes from one block to another, and [`Fit`] corrects that model from the
//! locates that a drive really makes.
//!
//! [`plan`] joins neighbouring extents into runs and orders the runs as an asymmetric tour, from
//! the head to the final rewind. [`sltf`], [`ascending`], [`price`] and [`lower_bound`] exist to
//! judge that tour.

mod assignment;
mod cost;
mod exact;
mod fit;
mod geometry;
mod media;
mod nearest;
mod or_opt;
mod patching;
mod plan;
mod problem;
mod rivalry;
mod runs;

pub use cost::{Approach, CostModel};
pub use fit::Fit;
pub use geometry::{Geometry, Position};
pub use media::{Media, UnknownMedia};
pub use plan::{Step, Tour, lower_bound, plan, price, sltf};
pub use rivalry::{Experience, Orderer, Rivalry};
pub use runs::ascending;
