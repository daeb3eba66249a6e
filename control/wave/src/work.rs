//! What a planner and a node in another process say to each other.

use entail_codec::{
    ArchiveId, Digest, LabelId, SealId, block::BlockSize, chunk::Compression, keys::Lease,
    order::Hash,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Barcode, Contents, Failure, RawReport, RawWave, ReadReport, ReadWave, ScrubMount, Scrubbed,
    Shelved, Summands, Ticket, Tile, Usage, Volume, Witness, WriteReport, WriteWave, schema,
};

/// The header in which a planner gives its epoch.
pub const EPOCH_HEADER: &str = "entail-epoch";

/// What a node posts to each planner's `/v1/nodes`, every few seconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Announcement {
    /// The one in its certificate.
    pub name: String,
    pub site: String,
    /// `HOST:PORT` of its control plane.
    pub address: String,
}

/// The planner's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Welcome {
    pub archive: ArchiveId,
    #[schema(value_type = u32)]
    pub block_size: BlockSize,
}

/// A wave of any kind.
#[derive(Serialize, Deserialize, ToSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Work {
    /// Gives a ticket for a stream that seals objects, and then each tile as it is staged.
    Ingest {
        #[schema(value_type = schema::Lease)]
        lease: Lease,
        #[schema(value_type = schema::Compression)]
        compression: Compression,
    },
    /// Gives tickets as there is data for them, and a report for each of the `streams`.
    Read {
        wave: ReadWave,
        streams: usize,
        #[serde(default)]
        summands: Vec<Summands>,
    },
    Write(WriteWave),
    /// Checks a write's sources and works out its digests, so that other nodes need only their own members.
    Digest(WriteWave),
    /// Gives a ticket for a stream of these tiles.
    Offer(Vec<Tile>),
    /// Copies the tiles of another node's offer into the stage, and gives each copy, in order.
    Fetch {
        ticket: Ticket,
        tiles: Vec<Tile>,
    },
    /// Copies tiles to their offsets in a file of the shelf. With `sync`, all of the file is then on disk.
    Shelve {
        to: Shelved,
        tiles: Vec<Tile>,
        sync: bool,
    },
    /// Deletes every file of the shelf but these.
    SweepShelf(Vec<SealId>),
    Witness(Hash),
    Scrub(Vec<ScrubMount>),
    Contents(Vec<Barcode>),
    Import(Vec<Barcode>),
    Export(Barcode),
    Label {
        volume: Volume,
        spare: Option<LabelId>,
        erase: bool,
    },
    Dismount(Barcode),
    Park,
    /// Gives a ticket, if it reads or writes records.
    Raw(RawWave),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Ticket { stream: usize, ticket: Ticket },
    Staged(Tile),
    DrivesFree,
    Report { stream: usize, report: ReadReport },
}

impl Event {
    /// Those that it hands to the planner, to be released.
    pub fn tiles(&self) -> Vec<Tile> {
        match self {
            Self::Staged(tile) => vec![*tile],
            Self::Report { report, .. } => report.staged.iter().map(|&(_, tile)| tile).collect(),
            Self::Ticket { .. } | Self::DrivesFree => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    Failed(Failure),
    Written(WriteReport),
    /// For each stripe.
    #[schema(value_type = Vec<Option<Vec<schema::Bytes32>>>)]
    Digests(Vec<Option<Vec<Digest>>>),
    Scrubbed(Vec<Scrubbed>),
    #[schema(value_type = Vec<Object>)]
    Contents(Vec<Result<Option<Contents>, Failure>>),
    Imported(Vec<Barcode>),
    Parked(Usage),
    Raw(RawReport),
    Witnessed(Witness),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WaveState {
    pub id: String,
    pub kind: String,
    /// How long it may go on without another renewal. 0 once it has ended or been cancelled.
    pub lease_ms: u64,
    /// Those after the ones acknowledged.
    pub events: Vec<Event>,
    /// How many there have been, with these: the next call's `after`.
    pub next: u64,
    /// Set once it has ended.
    pub outcome: Option<Outcome>,
}
