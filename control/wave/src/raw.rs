//! A wave of plain records and filemarks, for cartridges in other people's formats.
//!
//! Nothing in it is sealed, so nothing of it waits in the stage: the drive goes at its client's pace.

use std::ops::Range;

use entail_codec::LabelId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Barcode, Cancel, Download, Inlet, TILE_BYTES, Ticket, schema};

pub const MAX_RAW_RECORD_BYTES: usize = TILE_BYTES;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RawWave {
    pub barcode: Barcode,
    pub job: RawJob,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RawJob {
    /// Says what the cartridge is. With `overwrite`, it fails wherever such a write would be refused.
    Probe {
        overwrite: Option<Overwrite>,
    },
    /// Finds up to this many of a partition's last filemarks.
    Tail {
        partition: u8,
        filemarks: u8,
    },
    /// Sends each record as a frame, in the quickest order. Its tag is its extent's index, and its
    /// offset is `record_bytes` for each block before it in that extent.
    Read {
        partition: u8,
        record_bytes: u32,
        #[schema(value_type = Vec<schema::Bounds>)]
        extents: Vec<Range<u64>>,
    },
    /// Formats the cartridge with a small partition and a large one, and then takes the steps.
    Write {
        overwrite: Overwrite,
        steps: Vec<RawStep>,
    },
    Dismount,
}

/// A blank cartridge is always written. As in a labelling, any other needs `erase`, and one with this
/// archive's fragments must also bear the label `spare`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Overwrite {
    pub erase: bool,
    pub spare: Option<LabelId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RawStep {
    Locate {
        partition: u8,
        block: u64,
    },
    /// Each is the next put of the wave's stream.
    Records(u64),
    /// Also flushes.
    Filemarks(u8),
    /// For the cartridge's memory, where the drive and the cartridge will have it.
    Attribute {
        id: u16,
        format: u8,
        #[schema(value_type = Vec<u16>)]
        value: Vec<u8>,
    },
    /// A partition's volume coherency information, to which the node adds the drive's count of changes.
    Coherency {
        partition: u8,
        count: u64,
        set: u64,
        #[schema(value_type = Vec<u16>)]
        client: Vec<u8>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RawReport {
    Done,
    Medium(RawMedium),
    /// This many bytes are on tape.
    Written(u64),
    /// Their blocks, the last first. `end_block` is `None` if there is no end-of-data mark.
    Tail {
        end_block: Option<u64>,
        filemarks: Vec<u64>,
    },
    /// Every record that could be read was sent, but some could not.
    Damaged(String),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RawMedium {
    pub holds: Holds,
    /// The same in words.
    pub description: String,
    /// Such as LTO-9.
    pub media: String,
    pub capacity_bytes: u64,
    /// What the large partition can be relied on to take.
    pub room_bytes: u64,
    pub max_record_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Holds {
    Nothing,
    /// Of any archive.
    Entail,
    Ltfs,
    Other,
}

/// The client's side of a raw wave.
pub enum RawEnd {
    None,
    Reader(Download),
    /// It is given the stream once the node is ready, and must not block.
    Writer(Box<dyn Fn(Inlet) + Send + Sync>),
}

impl RawEnd {
    /// For a client in another process, to which `relay` takes the ticket.
    pub fn elsewhere(
        job: &RawJob,
        relay: impl Fn(Ticket) + Send + Sync + 'static,
        closed: Cancel,
    ) -> Self {
        match job {
            RawJob::Read { .. } => Self::Reader(Download::elsewhere(relay, closed)),
            RawJob::Write { .. } => Self::Writer(Box::new(move |inlet| {
                if let Inlet::There(ticket) = inlet {
                    relay(ticket);
                }
            })),
            _ => Self::None,
        }
    }

    pub fn invite(&self, ticket: Ticket) {
        match self {
            Self::None => {}
            Self::Reader(download) => download.pull(ticket),
            Self::Writer(take) => take(Inlet::There(ticket)),
        }
    }

    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Reader(download) if download.is_closed())
    }
}
