//! INQUIRY: what a device is, and its serial number.

use std::fmt;

use serde::Serialize;

use super::{Cdb, Malformed, counted, opcode, text};

pub const TYPE_TAPE: u8 = 0x01;
pub const TYPE_CHANGER: u8 = 0x08;
pub const VITAL_PRODUCT_DATA: u8 = 0x01;
pub const PAGE_SERIAL: u8 = 0x80;
pub const PAGE_IDENTIFIERS: u8 = 0x83;
/// Old devices read only the low byte of the length.
pub const REPLY_BYTES: usize = 252;

pub fn standard() -> Cdb {
    Cdb::new(opcode::INQUIRY).field(3..5, REPLY_BYTES as u64)
}

pub fn serial_page() -> Cdb {
    standard().byte(1, VITAL_PRODUCT_DATA).byte(2, PAGE_SERIAL)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Standard {
    pub device_type: u8,
    pub vendor: String,
    pub product: String,
    pub revision: String,
}

impl Standard {
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let bytes = bytes.get(..36).ok_or(Malformed("inquiry data"))?;
        Ok(Self {
            device_type: bytes[0] & 0x1F,
            vendor: text(&bytes[8..16]),
            product: text(&bytes[16..32]),
            revision: text(&bytes[32..36]),
        })
    }
}

impl fmt::Display for Standard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.device_type {
            TYPE_TAPE => "tape drive",
            TYPE_CHANGER => "changer",
            _ => "neither drive nor changer",
        };
        writeln!(f, "type: {kind} ({})", self.device_type)?;
        write!(f, "vendor: {}\nproduct: {}\nrevision: {}", self.vendor, self.product, self.revision)
    }
}

fn page_body(bytes: &[u8], page: u8) -> Option<&[u8]> {
    counted(bytes, 2..4, 4).filter(|_| bytes[1] == page).map(|(body, _)| body)
}

pub fn parse_serial(bytes: &[u8]) -> Result<String, Malformed> {
    page_body(bytes, PAGE_SERIAL).map(text).ok_or(Malformed("serial number page"))
}

/// The designators of page 83h: as text where they are text, else in hex.
pub fn parse_identifiers(bytes: &[u8]) -> Result<Vec<String>, Malformed> {
    const BINARY: u8 = 1;
    let mut rest = page_body(bytes, PAGE_IDENTIFIERS).ok_or(Malformed("identification page"))?;
    let mut identifiers = Vec::new();
    while let Some((value, after)) = counted(rest, 3..4, 4) {
        identifiers.push(if rest[0] & 0x0F == BINARY { hex::encode(value) } else { text(value) });
        rest = after;
    }
    Ok(identifiers)
}

/// The LTO generation in a product name: `ULT3580-TD9`, `ULTRIUM-HHA`, `Ultrium 9-SCSI`.
pub fn generation(product: &str) -> Option<u8> {
    let product = product.to_ascii_uppercase();
    let prefixes = ["ULT3580-", "ULTRIUM-", "ULTRIUM "];
    let model = prefixes.iter().find_map(|prefix| product.strip_prefix(prefix))?;
    let model = model.trim_start_matches("TD").trim_start_matches("HH");
    match model.split(['-', ' ']).next()? {
        "A" => Some(10),
        number => number.parse().ok(),
    }
}
