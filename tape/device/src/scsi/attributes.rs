//! The memory chip in a cartridge.

use serde::Serialize;

use super::{Cdb, Malformed, counted, get, opcode, padded, put, text_if_any};

pub const REMAINING_MIB: u16 = 0x0000;
pub const CAPACITY_MIB: u16 = 0x0001;
pub const LOAD_COUNT: u16 = 0x0003;
/// It rises whenever the tape is changed.
pub const CHANGE_REFERENCE: u16 = 0x0009;
pub const LIFETIME_WRITTEN_MIB: u16 = 0x0220;
pub const LIFETIME_READ_MIB: u16 = 0x0221;
pub const MANUFACTURER: u16 = 0x0400;
pub const SERIAL: u16 = 0x0401;
pub const DENSITY_CODE: u16 = 0x0405;
pub const DATE_MADE: u16 = 0x0406;
pub const MEDIUM_TYPE: u16 = 0x0408;
/// The first that a host may write.
pub const APPLICATION_VENDOR: u16 = 0x0800;
pub const APPLICATION: u16 = 0x0801;
pub const APPLICATION_VERSION: u16 = 0x0802;
pub const LABEL: u16 = 0x0803;
pub const BARCODE: u16 = 0x0806;
pub const POOL: u16 = 0x0808;
pub const COHERENCY: u16 = 0x080C;

pub const TYPE_WORM: u8 = 0x80;
pub const BINARY: u8 = 0x00;
pub const ASCII: u8 = 0x01;
pub const TEXT: u8 = 0x02;
pub const READ_ONLY: u8 = 0x80;
/// The chip of an LTO-9 cartridge holds 16 KiB.
pub const REPLY_BYTES: usize = 16 * 1024;

/// Which byte of either command names the partition.
pub const PARTITION: usize = 7;

pub fn read_all() -> Cdb {
    Cdb::new(opcode::READ_ATTRIBUTE).field(10..14, REPLY_BYTES as u64)
}

pub fn write(length_bytes: usize) -> Cdb {
    const WRITE_THROUGH: u8 = 0x01;
    Cdb::new(opcode::WRITE_ATTRIBUTE).byte(1, WRITE_THROUGH).field(10..14, length_bytes as u64)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct Attribute {
    pub id: u16,
    pub flags: u8,
    #[serde(with = "hex")]
    pub value: Vec<u8>,
}

/// An attribute that was cut off is left out.
pub fn parse_list(bytes: &[u8]) -> Result<Vec<Attribute>, Malformed> {
    let (mut rest, _) = counted(bytes, 0..4, 4).ok_or(Malformed("attribute list"))?;
    let mut list = Vec::new();
    while let Some((value, after)) = counted(rest, 3..5, 5)
        && get(rest, 3..5) == Some(value.len() as u64)
    {
        let id = u16::from_be_bytes([rest[0], rest[1]]);
        list.push(Attribute { id, flags: rest[2], value: value.to_vec() });
        rest = after;
    }
    Ok(list)
}

pub fn encode_list(list: &[Attribute]) -> Vec<u8> {
    let mut bytes = vec![0; 4];
    for Attribute { id, flags, value } in list {
        bytes.extend(id.to_be_bytes());
        bytes.push(*flags);
        bytes.extend((value.len() as u16).to_be_bytes());
        bytes.extend(value);
    }
    let length = bytes.len() - 4;
    put(&mut bytes, 0..4, length as u64);
    bytes
}

/// What we say about a cartridge, in the ascending order that drives insist on.
pub fn host_section(barcode: &str, label: &str, pool: &str) -> Vec<Attribute> {
    let ascii = |id, text, width| Attribute { id, flags: ASCII, value: padded(text, width) };
    let text = |id, text: &str| {
        let value = text.bytes().take(159).chain(std::iter::repeat(0)).take(160).collect();
        Attribute { id, flags: TEXT, value }
    };
    vec![
        ascii(APPLICATION_VENDOR, "ENTAIL", 8),
        ascii(APPLICATION, "Entail", 32),
        ascii(APPLICATION_VERSION, env!("CARGO_PKG_VERSION"), 8),
        text(LABEL, label),
        ascii(BARCODE, barcode, 32),
        text(POOL, pool),
    ]
}

/// A partition's volume coherency information. It holds for as long as `reference` is the drive's.
pub fn coherency(reference: u64, count: u64, set: u64, client: &[u8]) -> Vec<u8> {
    let (numbers, length) = ([reference, count, set].map(u64::to_be_bytes), client.len() as u16);
    [&[size_of_val(&reference) as u8], numbers.as_flattened(), &length.to_be_bytes(), client]
        .concat()
}

/// What a cartridge's memory says. All is `None` where the drive cannot read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Attributes {
    pub serial: Option<String>,
    pub manufacturer: Option<String>,
    /// YYYYMMDD.
    pub date_made: Option<String>,
    pub density_code: Option<u8>,
    pub worm: Option<bool>,
    pub capacity_bytes: Option<u64>,
    pub remaining_bytes: Option<u64>,
    pub load_count: Option<u64>,
    /// Only if the drive vouches for it.
    #[serde(skip)]
    pub change_reference: Option<u64>,
    pub lifetime_written_bytes: Option<u64>,
    pub lifetime_read_bytes: Option<u64>,
    pub application: Option<String>,
    pub barcode: Option<String>,
    pub label: Option<String>,
    pub pool: Option<String>,
}

impl Attributes {
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let list = parse_list(bytes)?;
        let value = |id| list.iter().find(|found| found.id == id).map(|found| &found.value[..]);
        let text = |id| value(id).and_then(text_if_any);
        let number = |id| value(id).and_then(|value| get(value, 0..value.len()));
        let mebibytes = |id| number(id)?.checked_mul(1 << 20);
        Ok(Self {
            serial: text(SERIAL),
            manufacturer: text(MANUFACTURER),
            date_made: text(DATE_MADE),
            density_code: number(DENSITY_CODE).map(|code| code as u8),
            worm: number(MEDIUM_TYPE).map(|kind| kind == u64::from(TYPE_WORM)),
            capacity_bytes: mebibytes(CAPACITY_MIB),
            remaining_bytes: mebibytes(REMAINING_MIB),
            load_count: number(LOAD_COUNT),
            change_reference: number(CHANGE_REFERENCE)
                .filter(|&it| it != 0 && it < u32::MAX.into()),
            lifetime_written_bytes: mebibytes(LIFETIME_WRITTEN_MIB),
            lifetime_read_bytes: mebibytes(LIFETIME_READ_MIB),
            application: text(APPLICATION),
            barcode: text(BARCODE),
            label: text(LABEL),
            pool: text(POOL),
        })
    }
}
