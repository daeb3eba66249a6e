//! SCSI wire formats: SPC for all devices, SSC for drives, SMC for changers.
//!
//! Parsers take whatever a device sent. They never panic, and allocate in proportion to the bytes
//! they were given, whatever lengths those bytes claim.

pub mod access_order;
pub mod attributes;
pub mod element_status;
pub mod inquiry;
pub mod log;
pub mod mode;
pub mod opcode;
pub mod partitions;
pub mod reservation;
pub mod sense;
pub mod stream;
pub mod tape_alert;
pub mod timeouts;

use std::ops::Range;

/// A reply that is not what its command promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed {0}")]
pub struct Malformed(pub &'static str);

/// A command descriptor block.
#[derive(Clone, Copy, Debug)]
pub struct Cdb([u8; 16]);

impl Cdb {
    pub fn new(opcode: u8) -> Self {
        Self([0; 16]).byte(0, opcode)
    }

    pub fn byte(mut self, index: usize, value: u8) -> Self {
        self.0[index] = value;
        self
    }

    pub fn field(mut self, range: Range<usize>, value: u64) -> Self {
        put(&mut self.0, range, value);
        self
    }

    pub fn opcode(&self) -> u8 {
        self.0[0]
    }

    pub fn name(&self) -> &'static str {
        opcode::name(self.opcode())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0[..opcode::cdb_length(self.opcode())]
    }
}

/// The big-endian number in a field, or `None` if the bytes end before it does.
pub fn get(bytes: &[u8], field: Range<usize>) -> Option<u64> {
    Some(bytes.get(field)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

/// Stores the low bytes of `value` in a big-endian field of at most eight bytes.
pub fn put(bytes: &mut [u8], field: Range<usize>, value: u64) {
    let unused = size_of::<u64>() - field.len();
    bytes[field].copy_from_slice(&value.to_be_bytes()[unused..]);
}

/// Splits off what follows a header of `header_bytes` whose `length` field counts it, as far as it
/// arrived. Returns that and the remainder.
fn counted(bytes: &[u8], length: Range<usize>, header_bytes: usize) -> Option<(&[u8], &[u8])> {
    let stated = get(bytes, length)? as usize;
    let rest = bytes.get(header_bytes..)?;
    Some(rest.split_at(stated.min(rest.len())))
}

/// A padded ASCII field. Control characters are masked, since this ends up on terminals.
fn text(field: &[u8]) -> String {
    let field = field.split(|&byte| byte == 0).next().unwrap_or_default().trim_ascii();
    let printable = |byte: u8| byte == b' ' || byte.is_ascii_graphic();
    field.iter().map(|&byte| if printable(byte) { char::from(byte) } else { '?' }).collect()
}

fn text_if_any(field: &[u8]) -> Option<String> {
    Some(text(field)).filter(|text| !text.is_empty())
}

/// `text`, cut or padded with spaces to `width` bytes.
pub fn padded(text: &str, width: usize) -> Vec<u8> {
    text.bytes().chain(std::iter::repeat(b' ')).take(width).collect()
}
