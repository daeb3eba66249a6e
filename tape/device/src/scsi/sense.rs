//! Sense data, in the fixed and the descriptor format.

use std::fmt;

use super::{Malformed, counted, get, put};

/// The most sense data that an LTO drive returns.
pub const SENSE_BYTES: usize = 96;

/// Sense data as the device sent it, held without allocating.
#[derive(Clone, Copy, Debug)]
pub struct SenseBytes {
    bytes: [u8; SENSE_BYTES],
    length: usize,
}

impl SenseBytes {
    pub fn new(sent: &[u8]) -> Self {
        let length = sent.len().min(SENSE_BYTES);
        let mut bytes = [0; SENSE_BYTES];
        bytes[..length].copy_from_slice(&sent[..length]);
        Self { bytes, length }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    NoSense,
    Recovered,
    NotReady,
    MediumError,
    HardwareError,
    IllegalRequest,
    UnitAttention,
    DataProtect,
    BlankCheck,
    VendorSpecific,
    CopyAborted,
    AbortedCommand,
    Reserved,
    VolumeOverflow,
    Miscompare,
    Completed,
}

/// In the order of their numbers.
const KEYS: [(Key, &str); 16] = [
    (Key::NoSense, "notice"),
    (Key::Recovered, "recovered error"),
    (Key::NotReady, "not ready"),
    (Key::MediumError, "medium error"),
    (Key::HardwareError, "hardware error"),
    (Key::IllegalRequest, "illegal request"),
    (Key::UnitAttention, "unit attention"),
    (Key::DataProtect, "data protect"),
    (Key::BlankCheck, "blank check"),
    (Key::VendorSpecific, "vendor-specific error"),
    (Key::CopyAborted, "copy aborted"),
    (Key::AbortedCommand, "aborted command"),
    (Key::Reserved, "reserved sense key"),
    (Key::VolumeOverflow, "volume overflow"),
    (Key::Miscompare, "miscompare"),
    (Key::Completed, "completed"),
];

/// The additional sense code and its qualifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u8, pub u8);

macro_rules! codes {
    ($($constant:ident = $asc:literal $qualifier:literal $words:literal,)*) => {
        impl Code {
            $(pub const $constant: Self = Self($asc, $qualifier);)*

            fn words(self) -> Option<&'static str> {
                match self {
                    $(Self::$constant => Some($words),)*
                    _ => None,
                }
            }
        }
    };
}

codes! {
    NONE = 0x00 0x00 "no further detail",
    FILEMARK = 0x00 0x01 "filemark",
    END_OF_TAPE = 0x00 0x02 "end of the tape",
    END_OF_DATA = 0x00 0x05 "end of data",
    PROGRAMMABLE_WARNING = 0x00 0x07 "programmable early warning",
    CLEANING_WANTED = 0x00 0x17 "the drive wants cleaning",
    NOT_READY = 0x04 0x00 "no cause given",
    BECOMING_READY = 0x04 0x01 "becoming ready",
    NEEDS_LOAD = 0x04 0x02 "the cartridge is not loaded",
    NEEDS_OPERATOR = 0x04 0x03 "an operator must attend to the device",
    SERVO = 0x09 0x00 "the head cannot follow the track",
    WRITE_ERROR = 0x0C 0x00 "write error",
    BLOCK_CRC = 0x10 0x01 "the record does not match its CRC",
    READ_ERROR = 0x11 0x00 "unrecovered read error",
    BLANK_TAPE = 0x14 0x01 "nothing is recorded here",
    NO_END_OF_DATA = 0x14 0x03 "no end-of-data mark, as after an interrupted write",
    POSITIONING = 0x15 0x01 "mechanical positioning error",
    BAD_LIST_LENGTH = 0x1A 0x00 "wrong parameter list length",
    BAD_OPCODE = 0x20 0x00 "unknown command",
    BAD_ELEMENT = 0x21 0x01 "no such element address",
    BAD_FIELD = 0x24 0x00 "invalid field in the command",
    BAD_PARAMETER = 0x26 0x00 "invalid field in the parameters",
    WRITE_PROTECTED = 0x27 0x00 "the cartridge is write-protected",
    MEDIUM_CHANGED = 0x28 0x00 "the cartridge may have changed",
    MAIL_SLOT_USED = 0x28 0x01 "a mail slot was opened",
    RESET = 0x29 0x00 "the device was reset",
    POWER_ON = 0x29 0x01 "the device was powered on",
    MODES_CHANGED = 0x2A 0x01 "mode settings changed",
    PREEMPTED = 0x2A 0x03 "another host took the reservation",
    OUT_OF_SEQUENCE = 0x2C 0x00 "command out of sequence",
    INCOMPATIBLE_MEDIUM = 0x30 0x00 "this drive cannot use the cartridge",
    CLEANER_LOADED = 0x30 0x03 "this is a cleaning cartridge",
    FORMAT_NOT_WRITABLE = 0x30 0x05 "this drive cannot write the cartridge's format",
    CLEANING_FAILED = 0x30 0x07 "cleaning failed",
    WORM_OVERWRITE = 0x30 0x0C "a WORM cartridge cannot be overwritten",
    CORRUPT_FORMAT = 0x31 0x00 "the cartridge's format is corrupt",
    NO_CARTRIDGE = 0x3A 0x00 "no cartridge",
    DESTINATION_FULL = 0x3B 0x0D "the destination is full",
    SOURCE_EMPTY = 0x3B 0x0E "the source is empty",
    PICKER_FULL = 0x3B 0x80 "the picker already holds a cartridge",
    NOT_EJECTED = 0x3B 0x90 "the drive has not ejected the cartridge",
    INTERNAL_FAILURE = 0x44 0x00 "internal failure",
    APPEND_POSITION = 0x50 0x01 "not at a place where writing may start",
    LOAD_FAILED = 0x53 0x00 "the cartridge failed to load or eject",
    REMOVAL_PREVENTED = 0x53 0x02 "removal of the cartridge is prevented",
    DRIVE_PREVENTS_REMOVAL = 0x53 0x03 "the drive prevents removal of the cartridge",
    OVERWRITE_REFUSED = 0x5A 0x02 "append-only mode refuses to overwrite",
    VENDOR_CLEANING_WANTED = 0x82 0x82 "the drive wants cleaning",
}

impl Code {
    /// Whether the two differ at most in their qualifiers.
    pub fn is_kind_of(self, other: Self) -> bool {
        self.0 == other.0
    }
}

const FIXED: u8 = 0x70;
const DESCRIPTORS: u8 = 0x72;
const DEFERRED: u8 = 0x01;
const VALID: u8 = 0x80;
const FILEMARK: u8 = 0x80;
const END_OF_MEDIUM: u8 = 0x40;
const WRONG_LENGTH: u8 = 0x20;
const INFORMATION_DESCRIPTOR: u8 = 0x00;
const STREAM_DESCRIPTOR: u8 = 0x04;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sense {
    pub key: Key,
    pub code: Code,
    /// It concerns an earlier command, and the present one did not run.
    pub deferred: bool,
    pub filemark: bool,
    pub end_of_medium: bool,
    pub wrong_length: bool,
    /// For a READ, the length asked for less the record's length.
    pub information: Option<i64>,
}

impl Sense {
    pub const fn new(key: Key, code: Code) -> Self {
        Self {
            key,
            code,
            deferred: false,
            filemark: false,
            end_of_medium: false,
            wrong_length: false,
            information: None,
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let sense = match bytes.first().map(|format| format & !(VALID | DEFERRED)) {
            Some(FIXED) => Self::parse_fixed(bytes),
            Some(DESCRIPTORS) => Self::parse_descriptors(bytes),
            _ => None,
        };
        let sense = sense.ok_or(Malformed("sense data"))?;
        Ok(Self { deferred: bytes[0] & DEFERRED != 0, ..sense })
    }

    fn parse_fixed(bytes: &[u8]) -> Option<Self> {
        let flags = *bytes.get(2)?;
        let code = bytes.get(12..14).map_or(Code::NONE, |code| Code(code[0], code[1]));
        let information = get(bytes, 3..7).filter(|_| bytes[0] & VALID != 0);
        let information = information.map(|number| i64::from(number as i32));
        Some(Self { information, ..Self::new(key_of(flags), code) }.with_flags(flags))
    }

    fn parse_descriptors(bytes: &[u8]) -> Option<Self> {
        let head = bytes.get(..4)?;
        let mut sense = Self::new(key_of(head[1]), Code(head[2], head[3]));
        let mut rest = counted(bytes, 7..8, 8).unwrap_or_default().0;
        while let Some((body, after)) = counted(rest, 1..2, 2) {
            match (rest[0], body) {
                (INFORMATION_DESCRIPTOR, [valid, ..]) if valid & VALID != 0 => {
                    sense.information = get(body, 2..10).map(|number| number as i64);
                }
                (STREAM_DESCRIPTOR, [_, flags, ..]) => sense = sense.with_flags(*flags),
                _ => {}
            }
            rest = after;
        }
        Some(sense)
    }

    fn with_flags(self, flags: u8) -> Self {
        Self {
            filemark: flags & FILEMARK != 0,
            end_of_medium: flags & END_OF_MEDIUM != 0,
            wrong_length: flags & WRONG_LENGTH != 0,
            ..self
        }
    }

    /// In the fixed format.
    pub fn to_bytes(self) -> SenseBytes {
        let bit = |set: bool, mask: u8| if set { mask } else { 0 };
        let mut bytes = [0; 18];
        bytes[0] = FIXED | bit(self.deferred, DEFERRED) | bit(self.information.is_some(), VALID);
        bytes[2] = self.key as u8
            | bit(self.filemark, FILEMARK)
            | bit(self.end_of_medium, END_OF_MEDIUM)
            | bit(self.wrong_length, WRONG_LENGTH);
        put(&mut bytes, 3..7, self.information.unwrap_or(0) as u64);
        bytes[7] = (bytes.len() - 8) as u8;
        (bytes[12], bytes[13]) = (self.code.0, self.code.1);
        SenseBytes::new(&bytes)
    }

    /// Whether the command did its work, and this is only a remark on it.
    pub fn is_success(&self) -> bool {
        !self.deferred && matches!(self.key, Key::NoSense | Key::Recovered)
    }

    pub fn wants_cleaning(&self) -> bool {
        matches!(self.code, Code::CLEANING_WANTED | Code::VENDOR_CLEANING_WANTED)
    }

    /// Whether the device will be ready if it is given time.
    pub fn is_becoming_ready(&self) -> bool {
        self.key == Key::NotReady
            && self.code.is_kind_of(Code::BECOMING_READY)
            && !matches!(self.code, Code::NEEDS_LOAD | Code::NEEDS_OPERATOR)
    }
}

fn key_of(byte: u8) -> Key {
    KEYS[usize::from(byte & 0x0F)].0
}

impl fmt::Display for Sense {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.deferred {
            f.write_str("an earlier write failed: ")?;
        }
        f.write_str(KEYS[self.key as usize].1)?;
        let Code(asc, qualifier) = self.code;
        if let Some(words) = self.code.words().or(Code(asc, 0).words().filter(|_| asc != 0)) {
            write!(f, ", {words}")?;
        }
        write!(f, " ({:X}/{asc:02X}/{qualifier:02X})", self.key as u8)
    }
}
