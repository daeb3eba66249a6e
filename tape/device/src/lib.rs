//! LTO drives and changers, driven by SCSI commands. Blocking, with no runtime and no policy.
//!
//! A [`Bus`] lists devices and opens a [`Transport`] to each: Linux sg ([`SgBus`]) or a simulated
//! library. [`Drive`] and [`Changer`] speak the same commands over either, and know a device only
//! by its serial number, because its path changes when it is reset or recabled.
//!
//! Three rules keep a drive from losing data quietly:
//!
//! - One command is in flight at a time. The kernel reorders queued commands and still reports
//!   success, so the drive's own buffer does all the pipelining.
//! - A command that moves the tape is never repeated here. The caller sees a [`Fault`] and decides.
//! - After a reset nothing is read, written or flushed until the cartridge has been loaded again,
//!   even if it was an innocent query that met the news.
//!
//! [`scsi`] holds the wire formats, one file for each page or group of commands.

mod changer;
pub mod decode;
mod drive;
mod error;
mod link;
mod scan;
pub mod scsi;
mod sg;
mod transport;

pub use changer::{Changer, is_cleaning_barcode};
pub use drive::{
    Counters, Drive, DriveOptions, EARLY_WARNING_MB, Features, Medium, RECORD_SLACK_BYTES, Read,
    Written,
};
pub use error::{Error, Fault};
pub use scan::{Identity, Scan, scan};
pub use scsi::{
    attributes::Attributes,
    element_status::{Element, ElementKind},
    tape_alert::Alerts,
};
pub use sg::SgBus;
pub use transport::{
    Bus, Check, Completion, Data, IoMode, Status, Transport, TransportError, host_checks,
};
