//! A wave that puts staged tiles on tape.

use entail_codec::{
    Digest, StrandId, StripeId,
    block::BlockSize,
    chunk::Part,
    stripe::{Code, StrandRange, Stripe},
};
use serde::{Deserialize, Serialize};

use crate::{Failure, Volume, schema};

/// The most that a tile holds, and the room that each takes in the stage.
pub const TILE_BYTES: usize = 1 << 20;

/// Ciphertext waiting in a node's stage: whole sealed chunks of a strand, or part of a rebuilt
/// fragment, whose strand is then all zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Tile {
    pub strand: StrandId,
    pub offset: u64,
    pub bytes: u32,
    /// The node's name for the slot that holds it, which is never used again.
    pub slot: u64,
    /// It is the part from `skipped_bytes` on of what the slot holds.
    pub skipped_bytes: u32,
    pub slot_bytes: u32,
    pub crc32c: u32,
}

impl Tile {
    pub fn new(strand: StrandId, offset: u64, bytes: u32, crc32c: u32, slot: u64) -> Self {
        Self { strand, offset, bytes, slot, skipped_bytes: 0, slot_bytes: bytes, crc32c }
    }

    /// Some of its bytes, under another name. Only the whole tile is released.
    pub fn slice(self, range: std::ops::Range<u32>, strand: StrandId, offset: u64) -> Self {
        let skipped_bytes = self.skipped_bytes + range.start;
        Self { strand, offset, bytes: range.len() as u32, skipped_bytes, ..self }
    }
}

/// Is told of each tile of a strand, in order, and says whether it is still wanted. It must not block.
pub type OnStaged = Box<dyn FnMut(Tile) -> bool + Send>;

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct WriteWave {
    #[schema(value_type = schema::BlockSize)]
    pub block_size: BlockSize,
    pub stripes: Vec<StripePlan>,
    pub mounts: Vec<WriteMount>,
    /// Rebuilt fragments that the stripes' tiles are cut from. Unless each has its digest, nothing
    /// is written.
    #[schema(value_type = Vec<(Vec<Tile>, schema::Bytes32)>)]
    pub sources: Vec<(Vec<Tile>, Digest)>,
}

impl WriteWave {
    pub fn tiles(&self) -> impl Iterator<Item = &Tile> {
        let members = self.stripes.iter().flat_map(|plan| &plan.tiles);
        members.chain(self.sources.iter().map(|(tiles, _)| tiles)).flatten()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct StripePlan {
    /// It has digests only if an earlier wave wrote some of the members.
    #[schema(value_type = schema::Stripe)]
    pub stripe: Stripe,
    /// By member. A parity with none is encoded from those of the xorbs.
    pub tiles: Vec<Vec<Tile>>,
}

impl StripePlan {
    pub fn new(id: StripeId, code: Code, mut xorbs: Vec<Vec<Tile>>, anchors: Vec<Part>) -> Self {
        let table = |tiles: &Vec<Tile>| {
            let mut table: Vec<StrandRange> = Vec::new();
            for tile in tiles {
                let range = tile.offset..tile.offset + u64::from(tile.bytes);
                match table.last_mut() {
                    Some(last) if last.strand == tile.strand && last.range.end == range.start => {
                        last.range.end = range.end;
                    }
                    _ => table.push(StrandRange { strand: tile.strand, range }),
                }
            }
            table
        };
        let stripe = Stripe {
            id,
            code,
            xorbs: xorbs.iter().map(table).collect(),
            digests: Vec::new(),
            anchors,
        };
        xorbs.resize(code.width(), Vec::new());
        Self { stripe, tiles: xorbs }
    }

    /// The members whose tiles make one: itself, or every xorb.
    pub fn made_of(&self, member: usize) -> std::ops::Range<usize> {
        let k = self.stripe.code.k();
        if member < k || !self.tiles[member].is_empty() { member..member + 1 } else { 0..k }
    }
}

/// One pass on one cartridge.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct WriteMount {
    pub volume: Volume,
    /// The data reaches at least this far. If 0, the cartridge may be blank, and is then labelled.
    pub end_block: u64,
    pub last_index: Option<u64>,
    /// In writing order.
    pub fragments: Vec<Member>,
}

/// A member of one of the wave's stripes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Member {
    pub stripe: usize,
    pub member: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct WriteReport {
    /// One for each of the wave's mounts.
    #[schema(value_type = Vec<schema::Tried>)]
    pub passes: Vec<Result<Pass, Failure>>,
    /// For each of the wave's stripes; known for every one that has a member in a pass.
    #[schema(value_type = Vec<Option<Vec<schema::Bytes32>>>)]
    pub digests: Vec<Option<Vec<Digest>>>,
}

impl WriteReport {
    /// Of a wave that could not start.
    pub fn failed(wave: &WriteWave, failure: &Failure) -> Self {
        let passes = vec![Err(failure.clone()); wave.mounts.len()];
        Self { passes, digests: vec![None; wave.stripes.len()] }
    }
}

/// Fragments that were flushed and read back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Pass {
    /// Where each starts. Fewer than were asked for if the cartridge filled.
    pub blocks: Vec<u64>,
    pub index: Option<u64>,
    pub end_block: u64,
    /// With trailers, the index and any void fragment.
    pub written_bytes: u64,
    /// The serial number of the drive that wrote them.
    pub drive: String,
    /// Why the cartridge should take no further pass.
    pub closed: Option<Failure>,
}
