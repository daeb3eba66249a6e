//! Checks of the driver itself. They use only the first scratch cartridge.

mod changer;
mod records;
mod stream;
mod transport;

pub use self::records::noise;
use crate::report::Check;

pub const CHECKS: &[(&str, Check)] = &[
    ("device/identity", transport::identity),
    ("device/sense", transport::sense),
    ("device/inventory", changer::inventory),
    ("device/moves", changer::moves),
    ("device/mail-slot", changer::mail_slot),
    ("device/pairing", changer::pairing),
    ("device/reservation", transport::reservation),
    ("device/reserved-buffer", transport::reserved_buffer),
    ("device/io-mode", transport::io_mode),
    ("device/stream", stream::across_drives),
    ("device/locate", stream::locate_and_append),
    ("device/lengths", stream::lengths),
    ("device/interchange", stream::interchange),
];
