//! A labelled cartridge in a drive, read and written in blocks that say where they belong.

use std::ops::Range;

use entail_codec::{
    LabelId,
    block::{self, BlockSize, Carries, SOUND_RECORD_CRC, Trailer},
};
use entail_device::{Drive, Fault, Read, Written};
use entail_order::{Experience, Geometry};
use entail_wave::{Activity, Cancel, Failure, Fragment, Usage};

use crate::{Meter, Shard};

pub struct Tape<'a> {
    pub drive: &'a mut Drive,
    /// The shard on whose core this thread runs.
    pub shard: &'a Shard,
    pub label: LabelId,
    pub geometry: &'a Geometry,
    pub experience: &'a mut Experience,
    pub usage: &'a mut Usage,
    pub cancel: &'a Cancel,
    pub meter: &'a Meter,
}

#[derive(Debug, thiserror::Error)]
pub enum TapeError {
    #[error(transparent)]
    Device(#[from] entail_device::Error),
    /// The drive was content, but what it gave is not what was written.
    #[error("block {position}: {problem}")]
    Block { position: u64, problem: String },
    #[error(transparent)]
    Other(#[from] Failure),
}

impl TapeError {
    /// Passes an error that leaves the rest of the cartridge worth trying.
    pub(crate) fn spoils_only_blocks(self) -> Result<Self, Self> {
        use Fault::{BlockCrc, Medium, NoEndOfData, PastEndOfData};
        match &self {
            Self::Block { .. } => Ok(self),
            Self::Device(error)
                if matches!(error.fault(), Medium | BlockCrc | NoEndOfData | PastEndOfData) =>
            {
                Ok(self)
            }
            _ => Err(self),
        }
    }
}

/// A label, an index or a fragment, where it lies.
#[derive(Clone, Copy)]
pub(crate) struct Stored {
    pub carries: Carries,
    pub block: u64,
    pub bytes: u32,
    pub block_size: BlockSize,
}

impl Stored {
    pub fn fragment(fragment: &Fragment, block_size: BlockSize) -> Self {
        let carries = Carries::Fragment { stripe: fragment.stripe, member: fragment.member };
        Self { carries, block: fragment.block, bytes: fragment.bytes, block_size }
    }

    pub fn blocks(&self) -> u32 {
        self.block_size.blocks(self.bytes)
    }

    pub fn span(&self, index: u32) -> Range<u32> {
        self.block_size.span(index, self.bytes)
    }

    pub fn trailer(&self, label: LabelId, index: u32) -> Trailer {
        let position = self.block + u64::from(index);
        Trailer { label, carries: self.carries, position, index, total_bytes: self.bytes }
    }
}

impl Tape<'_> {
    /// Reads whatever is at `position`, and counts it.
    pub(crate) fn read_at(
        &mut self,
        position: u64,
        buffer: &mut [u8],
        record_bytes: usize,
    ) -> Result<Read, TapeError> {
        self.cancel.check()?;
        if self.drive.known_position() != Some(position) {
            self.turn_to(Activity::Positioning);
        }
        self.drive.locate(position)?;
        self.turn_to(Activity::Reading);
        let read = self.drive.read(buffer, record_bytes)?;
        if let Read::Record { length, .. } = read {
            self.usage.read_bytes += length as u64;
            self.meter.moved(length, self.drive.now());
        }
        Ok(read)
    }

    pub(crate) fn turn_to(&self, activity: Activity) {
        self.meter.turn_to(activity, self.drive.now());
    }

    /// Reads a block to the start of `buffer`, and returns its payload.
    pub(crate) fn read<'b>(
        &mut self,
        stored: &Stored,
        index: u32,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], TapeError> {
        let (expected, payload_bytes) =
            (stored.trailer(self.label, index), stored.span(index).len());
        let record_bytes = block::record_bytes(payload_bytes);
        let problem = match self.read_at(expected.position, buffer, record_bytes)? {
            Read::Record { length, crc32c } => match Trailer::parse(&buffer[..length], crc32c) {
                Ok(found) if found == expected && length == record_bytes => {
                    return Ok(&buffer[..payload_bytes]);
                }
                Ok(found) => format!("it belongs elsewhere, at block {}", found.position),
                Err(error) => error.to_string(),
            },
            Read::TooLong => "it is too long".to_owned(),
            Read::Filemark => "it is a filemark".to_owned(),
            Read::EndOfData => "the data ends before it".to_owned(),
        };
        Err(TapeError::Block { position: expected.position, problem })
    }

    /// Writes the finished record that `buffer` starts with.
    pub(crate) fn write(&mut self, buffer: &mut [u8], length: usize) -> Result<Written, TapeError> {
        self.write_with_crc(buffer, length, SOUND_RECORD_CRC)
    }

    pub(crate) fn write_with_crc(
        &mut self,
        buffer: &mut [u8],
        length: usize,
        crc32c: u32,
    ) -> Result<Written, TapeError> {
        self.cancel.check()?;
        self.turn_to(Activity::Writing);
        let written = self.drive.write(buffer, length, crc32c)?;
        self.meter.moved(length, self.drive.now());
        self.usage.written_bytes += length as u64;
        Ok(written)
    }
}
