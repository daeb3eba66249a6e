//! A simulated tape library that answers the same SCSI commands, with the same sense data, as a
//! real one. [`Library::bus`] gives the driver a bus like any other.
//!
//! Three things are kept apart:
//!
//! - What is on a cartridge lives in two files. A READ is one `pread` into the caller's buffer and
//!   a WRITE one `pwrite`, under no lock but that drive's own.
//! - Where each cartridge is, and what is wrong with it or with a drive, lives in one small state
//!   file that every process shares. Any command but READ, WRITE and LOCATE looks at it.
//! - How long things take is [`mechanics`], which sees byte counts and never data.

mod bus;
mod cartridge;
mod changer;
mod command;
mod drive;
mod error;
mod injection;
mod library;
pub mod mechanics;
mod spec;
mod state;
mod store;

pub use error::Error;
pub use injection::{Effect, Injection, Trigger};
pub use library::{DriveStats, Library, Stats};
pub use spec::{CartridgeKind, Dvcid, Feature, Pace, Quirks, Spec};
