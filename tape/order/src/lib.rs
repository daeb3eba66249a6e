//! Serpentine geometry and reading order. Pure: no I/O, clock or threads.

mod media;

pub use media::{Media, UnknownMedia};
