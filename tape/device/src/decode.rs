//! Decodes captured replies, for bug reports.

use std::fmt;

use serde::Serialize;

pub use crate::scsi::{Malformed, log::LogPage};
use crate::{
    Element,
    scsi::{element_status::parse_status, inquiry as page},
};

/// Any of the three replies to INQUIRY that identify a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Inquiry {
    Standard(page::Standard),
    Serial { serial: String },
    Identifiers { identifiers: Vec<String> },
}

impl fmt::Display for Inquiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Standard(standard) => standard.fmt(f),
            Self::Serial { serial } => write!(f, "serial: {serial}"),
            Self::Identifiers { identifiers } => {
                write!(f, "identifier: {}", identifiers.join("\nidentifier: "))
            }
        }
    }
}

pub fn inquiry(bytes: &[u8]) -> Result<Inquiry, Malformed> {
    // Byte 1 of a tape device's standard data is 80h too, but its byte 2, the version, is not 0.
    match bytes {
        [_, page::PAGE_SERIAL, 0, ..] => Ok(Inquiry::Serial { serial: page::parse_serial(bytes)? }),
        [_, page::PAGE_IDENTIFIERS, ..] => {
            Ok(Inquiry::Identifiers { identifiers: page::parse_identifiers(bytes)? })
        }
        _ => page::Standard::parse(bytes).map(Inquiry::Standard),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct ElementStatus(pub Vec<Element>);

impl fmt::Display for ElementStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.0.iter().map(ToString::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

pub fn element_status(bytes: &[u8]) -> Result<ElementStatus, Malformed> {
    parse_status(bytes).map(ElementStatus)
}

pub fn log_page(bytes: &[u8]) -> Result<LogPage, Malformed> {
    LogPage::parse(bytes)
}

/// The reply in a capture file, which holds either raw bytes or a hex dump from sg3_utils.
pub fn capture(file: &[u8]) -> Vec<u8> {
    let is_text = file.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    let text = str::from_utf8(file).ok().filter(|_| is_text).unwrap_or_default();
    let mut bytes = Vec::new();
    for line in text.lines() {
        bytes.extend(dump_line(line, bytes.len()).unwrap_or_default());
    }
    if bytes.is_empty() { file.to_vec() } else { bytes }
}

/// The bytes on one line, which may start with their offset and end with them as characters.
fn dump_line(line: &str, offset: usize) -> Option<Vec<u8>> {
    const GAP: &str = "   ";
    let line = line.trim();
    let digits = match line.split_once(GAP) {
        Some((first, rest)) if usize::from_str_radix(first, 16) == Ok(offset) => rest.trim_start(),
        _ => line,
    };
    let byte = |word: &str| u8::from_str_radix(word, 16).ok().filter(|_| word.len() == 2);
    digits.split(GAP).next()?.split_whitespace().map(byte).collect()
}
