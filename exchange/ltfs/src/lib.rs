//! LTFS volumes, written and read through a node's raw waves. No device is opened here.
//!
//! ```text
//! index partition:  VOL1 | label | | empty index | | index |
//! data partition:   VOL1 | label | | empty index | every file, end to end | index |
//! ```
//!
//! Each bar is a filemark. Files share records, which the format allows, so every record is whole
//! and a drive streams however small the files are. Sizes are known beforehand, and so is every
//! position: one wave writes a whole volume, and only ever appends.

mod cartridge;
mod fetch;
mod import;
pub mod index;
pub mod label;
mod volume;
mod write;
mod xml;

pub use cartridge::Cartridge;
pub use import::{Imported, import};
pub use index::{Entry, Kind};
pub use volume::Volume;
pub use write::{NewVolume, check_name, index_bytes};

const VERSION: &str = "2.4.0";
const CREATOR: &str = concat!("Entail ", env!("CARGO_PKG_VERSION"), " - Linux - entail");
/// The letters of the partitions of the volumes that are written here.
const INDEX_PARTITION: char = 'a';
const DATA_PARTITION: char = 'b';
