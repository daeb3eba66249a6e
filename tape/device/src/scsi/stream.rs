//! The commands that move tape, and those that ask where it is.

use super::{Cdb, Malformed, get, opcode};

pub const LOAD: u8 = 0x01;
pub const IMMEDIATE: u8 = 0x01;
pub const SPACE_FILEMARKS: u8 = 0x01;
/// A count of -1.
pub const ONE_BACK: u64 = 0xFF_FFFF;
pub const SPACE_TO_END: u8 = 0x03;
pub const POSITION_LONG: u8 = 0x06;
pub const POSITION_BYTES: usize = 32;
pub const AT_BEGINNING: u8 = 0x80;
pub const POSITION_UNKNOWN: u8 = 0x04;
pub const OVERWRITE_HERE: u8 = 0x01;
pub const BLOCK_LIMITS_BYTES: usize = 6;
/// The most that the length field of READ and WRITE, or a count of filemarks, can say.
pub const MAX_COUNT: usize = 0xFF_FFFF;

/// SILI stays clear, so that a short record's length comes from the drive and not the adapter.
pub fn read(length_bytes: usize) -> Cdb {
    Cdb::new(opcode::READ).field(2..5, length_bytes as u64)
}

pub fn write(length_bytes: usize) -> Cdb {
    Cdb::new(opcode::WRITE).field(2..5, length_bytes as u64)
}

/// Not immediate: it returns when all that came before is on tape.
pub fn write_filemarks(count: u32) -> Cdb {
    Cdb::new(opcode::WRITE_FILEMARKS).field(2..5, count.into())
}

/// By logical object, because IBM and HP drives count files differently.
pub fn locate(block: u64) -> Cdb {
    Cdb::new(opcode::LOCATE).field(4..12, block)
}

pub fn space_to_end() -> Cdb {
    Cdb::new(opcode::SPACE).byte(1, SPACE_TO_END)
}

pub fn space_back_a_filemark() -> Cdb {
    Cdb::new(opcode::SPACE).byte(1, SPACE_FILEMARKS).field(2..5, ONE_BACK)
}

pub fn load() -> Cdb {
    unload().byte(4, LOAD)
}

pub fn unload() -> Cdb {
    Cdb::new(opcode::LOAD_UNLOAD)
}

pub fn allow_overwrite(block: u64) -> Cdb {
    Cdb::new(opcode::ALLOW_OVERWRITE).byte(2, OVERWRITE_HERE).field(4..12, block)
}

/// The long form: the short one overflows, and mhVTL lacks the extended one.
pub fn read_position() -> Cdb {
    Cdb::new(opcode::READ_POSITION).byte(1, POSITION_LONG)
}

/// `None` if the drive does not know where it is.
pub fn parse_position(bytes: &[u8]) -> Result<Option<u64>, Malformed> {
    let block = get(bytes, 8..16).ok_or(Malformed("position"))?;
    Ok((bytes[0] & POSITION_UNKNOWN == 0).then_some(block))
}

/// The longest record, in bytes.
pub fn parse_block_limit(bytes: &[u8]) -> Result<usize, Malformed> {
    match get(bytes, 1..4).ok_or(Malformed("block limits"))? {
        0 => Ok(MAX_COUNT),
        limit => Ok(limit as usize),
    }
}
