//! Blocks: tape records. Each is payload, then a trailer that says where it belongs.
//!
//! The trailer comes last so that a reader can lay payloads end to end in one buffer: each record
//! is read over the trailer of the one before.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Error, FORMAT_VERSION, LabelId, StripeId, crc32c, stripe::LANE_BYTES};

pub const TRAILER_BYTES: usize = 64;
/// The CRC32C of any record that ends in the CRC32C of the rest, as every block does.
pub const SOUND_RECORD_CRC: u32 = 0x4867_4BC7;
const MAGIC: &[u8; 4] = b"ENTL";

/// The length of a full record: a power of two from 128 KiB to 1 MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub struct BlockSize(u32);

impl Default for BlockSize {
    fn default() -> Self {
        Self(256 << 10)
    }
}

impl BlockSize {
    pub const MAX_BYTES: usize = 1 << 20;

    pub fn record_bytes(self) -> usize {
        self.0 as usize
    }

    pub fn payload_bytes(self) -> u32 {
        self.0 - TRAILER_BYTES as u32
    }

    pub fn blocks(self, fragment_bytes: u32) -> u32 {
        fragment_bytes.div_ceil(self.payload_bytes())
    }

    /// The bytes of a fragment that its `index`th block holds.
    pub fn span(self, index: u32, fragment_bytes: u32) -> Range<u32> {
        let start = index * self.payload_bytes();
        start..fragment_bytes.min(start.saturating_add(self.payload_bytes()))
    }
}

impl TryFrom<u32> for BlockSize {
    type Error = &'static str;

    fn try_from(bytes: u32) -> Result<Self, Self::Error> {
        (bytes.is_power_of_two() && (128 << 10..=Self::MAX_BYTES as u32).contains(&bytes))
            .then_some(Self(bytes))
            .ok_or("a block is 128 KiB, 256 KiB, 512 KiB or 1 MiB")
    }
}

impl From<BlockSize> for u32 {
    fn from(size: BlockSize) -> Self {
        size.0
    }
}

/// What a run of blocks carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carries {
    Label,
    Index,
    Fragment { stripe: StripeId, member: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trailer {
    pub label: LabelId,
    pub carries: Carries,
    /// On the cartridge. Filemarks count, as they do for LOCATE.
    pub position: u64,
    /// Among the blocks of this label, index or fragment.
    pub index: u32,
    /// Of the whole label, index or fragment.
    pub total_bytes: u32,
}

/// The length of the record that holds `payload_bytes`.
pub fn record_bytes(payload_bytes: usize) -> usize {
    payload_bytes.next_multiple_of(LANE_BYTES) + TRAILER_BYTES
}

impl Trailer {
    /// Pads the payload that `buffer` starts with, appends this trailer, and returns the record's
    /// length.
    pub fn finish(&self, buffer: &mut [u8], payload_bytes: usize) -> usize {
        let (kind, member, stripe) = match self.carries {
            Carries::Label => (b'L', 0, [0; 16]),
            Carries::Index => (b'I', 0, [0; 16]),
            Carries::Fragment { stripe, member } => (b'F', member, stripe.0),
        };
        let length = record_bytes(payload_bytes);
        buffer[payload_bytes..length].fill(0);
        let trailer = &mut buffer[length - TRAILER_BYTES..length];
        trailer[0..4].copy_from_slice(MAGIC);
        trailer[4..7].copy_from_slice(&[FORMAT_VERSION, kind, member]);
        trailer[8..24].copy_from_slice(&self.label.0);
        trailer[24..40].copy_from_slice(&stripe);
        trailer[40..48].copy_from_slice(&self.position.to_le_bytes());
        trailer[48..52].copy_from_slice(&self.index.to_le_bytes());
        trailer[52..56].copy_from_slice(&self.total_bytes.to_le_bytes());
        let crc = crc32c(&buffer[..length - 4]);
        buffer[length - 4..length].copy_from_slice(&crc.to_le_bytes());
        length
    }

    /// Reads the trailer of `record`, given the CRC32C of the whole record.
    pub fn parse(record: &[u8], record_crc: u32) -> Result<Self, Error> {
        fn field<const N: usize>(trailer: &[u8; TRAILER_BYTES], at: usize) -> [u8; N] {
            std::array::from_fn(|i| trailer[at + i])
        }
        let trailer = record.last_chunk().filter(|t| t.starts_with(MAGIC)).ok_or(Error::Foreign)?;
        if record_crc != SOUND_RECORD_CRC {
            return Err(Error::Checksum);
        }
        let carries = match field(trailer, 4) {
            [FORMAT_VERSION, b'L', _] => Carries::Label,
            [FORMAT_VERSION, b'I', _] => Carries::Index,
            [FORMAT_VERSION, b'F', member] => {
                Carries::Fragment { stripe: StripeId(field(trailer, 24)), member }
            }
            [FORMAT_VERSION, ..] => return Err(Error::Malformed),
            [version, ..] => return Err(Error::Version(version)),
        };
        Ok(Self {
            label: LabelId(field(trailer, 8)),
            carries,
            position: u64::from_le_bytes(field(trailer, 40)),
            index: u32::from_le_bytes(field(trailer, 48)),
            total_bytes: u32::from_le_bytes(field(trailer, 52)),
        })
    }
}
