//! A changer's elements: their addresses, what they hold, and moves between them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Cdb, Malformed, counted, get, opcode, text_if_any};

pub const ADDRESS_PAGE: u8 = 0x1D;
pub const ADDRESS_REPLY_BYTES: usize = 255;
/// Some changers honour only 16 bits of the length.
pub const REPLY_BYTES: usize = 0xFFFF;
pub const VOLUME_TAGS: u8 = 0x10;
pub const IDENTIFIERS: u8 = 0x01;
pub const CURRENT_DATA: u8 = 0x02;
pub const PRIMARY_TAG: u8 = 0x80;
pub const ALTERNATE_TAG: u8 = 0x40;
pub const FULL: u8 = 0x01;
pub const ACCESSIBLE: u8 = 0x08;
pub const SOURCE_VALID: u8 = 0x80;
pub const BASE_BYTES: usize = 12;
pub const TAG_BYTES: usize = 36;
/// An identifier that puts the vendor (8 bytes) and the product (16) before the serial number.
pub const VENDOR_IDENTIFIER: u8 = 0x01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ElementKind {
    Picker = 1,
    Slot = 2,
    MailSlot = 3,
    Drive = 4,
}

impl ElementKind {
    /// In the order of their codes, which is that of the address page.
    pub const ALL: [Self; 4] = [Self::Picker, Self::Slot, Self::MailSlot, Self::Drive];
}

impl fmt::Display for ElementKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Picker => "picker",
            Self::Slot => "slot",
            Self::MailSlot => "mail slot",
            Self::Drive => "drive",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Element {
    pub address: u16,
    pub kind: ElementKind,
    pub full: bool,
    pub barcode: Option<String>,
    /// Where the cartridge came from.
    pub source: Option<u16>,
    pub drive_serial: Option<String>,
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let content = if self.full { self.barcode.as_deref().unwrap_or("full") } else { "empty" };
        write!(f, "{:9} {:5}  {content}", self.kind, self.address)?;
        if let Some(source) = self.source {
            write!(f, "  from {source}")?;
        }
        self.drive_serial.iter().try_for_each(|serial| write!(f, "  serial {serial}"))
    }
}

/// The elements of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub kind: ElementKind,
    pub first: u16,
    pub count: u16,
}

pub fn read_addresses() -> Cdb {
    const NO_DESCRIPTORS: u8 = 0x08;
    let cdb = Cdb::new(opcode::MODE_SENSE_6).byte(1, NO_DESCRIPTORS).byte(2, ADDRESS_PAGE);
    cdb.byte(4, ADDRESS_REPLY_BYTES as u8)
}

pub fn parse_addresses(bytes: &[u8]) -> Result<[Span; 4], Malformed> {
    let page = counted(bytes, 3..4, 4).and_then(|(_descriptors, page)| page.get(..18));
    let page = page.filter(|page| page[0] & 0x3F == ADDRESS_PAGE);
    let page = page.ok_or(Malformed("element address page"))?;
    let word = |at: usize| u16::from_be_bytes([page[at], page[at + 1]]);
    Ok(ElementKind::ALL.map(|kind| {
        let at = 4 * kind as usize - 2;
        Span { kind, first: word(at), count: word(at + 2) }
    }))
}

/// What to ask for besides whether each element is full.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    pub barcodes: bool,
    /// [`IDENTIFIERS`] and [`CURRENT_DATA`].
    pub flags: u8,
}

pub fn read_status(span: Span, detail: Detail, length_bytes: usize) -> Cdb {
    Cdb::new(opcode::READ_ELEMENT_STATUS)
        .byte(1, span.kind as u8 | if detail.barcodes { VOLUME_TAGS } else { 0 })
        .field(2..4, span.first.into())
        .field(4..6, span.count.into())
        .byte(6, detail.flags)
        .field(7..10, length_bytes as u64)
}

pub fn move_medium(picker: u16, from: u16, to: u16) -> Cdb {
    let cdb = Cdb::new(opcode::MOVE_MEDIUM).field(2..4, picker.into());
    cdb.field(4..6, from.into()).field(6..8, to.into())
}

/// A last descriptor that was cut off counts if its barcode is whole.
pub fn parse_status(bytes: &[u8]) -> Result<Vec<Element>, Malformed> {
    let malformed = Malformed("element status");
    let (mut rest, _) = counted(bytes, 5..8, 8).ok_or(malformed)?;
    let mut elements = Vec::new();
    while let Some((descriptors, after)) = counted(rest, 5..8, 8) {
        let (code, tags) = (rest[0] & 0x0F, rest[1]);
        let descriptor_bytes = usize::from(u16::from_be_bytes([rest[2], rest[3]]));
        rest = after;
        if descriptors.is_empty() {
            continue;
        }
        let kind = ElementKind::ALL.into_iter().find(|&kind| kind as u8 == code);
        let kind = kind.filter(|_| descriptor_bytes >= BASE_BYTES).ok_or(malformed)?;
        let descriptors = descriptors.chunks(descriptor_bytes);
        elements.extend(descriptors.filter_map(|bytes| parse_descriptor(bytes, kind, tags)));
    }
    Ok(elements)
}

fn parse_descriptor(bytes: &[u8], kind: ElementKind, tags: u8) -> Option<Element> {
    let (base, rest) = bytes.split_at_checked(BASE_BYTES)?;
    let barcode = if tags & PRIMARY_TAG != 0 { text_if_any(rest.get(..32)?) } else { None };
    let tag_count = (tags & (PRIMARY_TAG | ALTERNATE_TAG)).count_ones() as usize;
    let identifier = rest.get(tag_count * TAG_BYTES..).filter(|_| kind == ElementKind::Drive);
    let full = base[2] & FULL != 0;
    Some(Element {
        address: get(base, 0..2)? as u16,
        kind,
        full,
        barcode: barcode.filter(|_| full),
        source: (full && base[9] & SOURCE_VALID != 0).then_some(get(base, 10..12)? as u16),
        drive_serial: identifier.and_then(parse_serial),
    })
}

fn parse_serial(identifier: &[u8]) -> Option<String> {
    const BINARY: u8 = 0x01;
    let (value, _) = counted(identifier, 3..4, 4)?;
    // Part of a serial number, as tgt gives for its last drive, could match the wrong drive.
    let whole = value.len() == usize::from(identifier[3]) || value.last() == Some(&0);
    if !whole || identifier[0] & 0x0F == BINARY {
        return None;
    }
    match identifier[1] & 0x0F {
        VENDOR_IDENTIFIER => text_if_any(value.get(24..)?),
        _ => text_if_any(value),
    }
}
