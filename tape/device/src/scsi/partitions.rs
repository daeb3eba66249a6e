//! Dividing a cartridge in two, and moving between the halves.

use super::{Cdb, get, mode::PageId, opcode, put, stream};

pub const PAGE: PageId = PageId { page: 0x11, subpage: 0 };
pub const PAGE_BYTES: usize = 12;
/// Bytes of the page.
pub const MOST_ADDITIONAL: usize = 2;
pub const ADDITIONAL: usize = 3;
const FLAGS: usize = 4;
const UNITS: usize = 6;
const FIXED: u8 = 0x80;
const DEFINED_BY_HOST: u8 = 0x20;
/// The rest of the flags say how the drive takes sizes, and go back as they came.
const DRIVES_OWN_FLAGS: u8 = 0x1F;
const GIGABYTES: u8 = 0x09;
const THE_REST: u64 = 0xFFFF;

pub const CHANGE_PARTITION: u8 = 0x02;
pub const FORMAT_BY_PAGE: u8 = 0x01;
pub const OVERWRITE_BY_FORMAT: u8 = 0x02;

pub fn has_additional(page: &[u8]) -> bool {
    get(page, ADDITIONAL..ADDITIONAL + 1) > Some(0)
}

/// mhVTL starts with a page of four fixed partitions, whatever the cartridge has.
pub fn is_divided(page: &[u8]) -> bool {
    has_additional(page) && page.get(FLAGS).is_some_and(|flags| flags & FIXED == 0)
}

/// Asks for one partition, or for the smallest that the drive makes and then a second with the rest.
pub fn request(page: &mut [u8], divided: bool) -> Option<()> {
    let page = page.get_mut(..PAGE_BYTES)?;
    (page[ADDITIONAL], page[UNITS]) = (divided.into(), GIGABYTES);
    page[FLAGS] = DEFINED_BY_HOST | page[FLAGS] & DRIVES_OWN_FLAGS;
    let (first, second) = if divided { (1, THE_REST) } else { (THE_REST, 0) };
    put(page, 8..10, first);
    put(page, 10..12, second);
    Some(())
}

pub fn format() -> Cdb {
    Cdb::new(opcode::FORMAT_MEDIUM).byte(2, FORMAT_BY_PAGE)
}

pub fn allow_format() -> Cdb {
    Cdb::new(opcode::ALLOW_OVERWRITE).byte(2, OVERWRITE_BY_FORMAT)
}

pub fn locate(partition: u8, block: u64) -> Cdb {
    stream::locate(block).byte(1, CHANGE_PARTITION).byte(3, partition)
}
