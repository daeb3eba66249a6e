//! A wave that puts staged tiles on tape.

use entail_codec::{
    Digest, StrandId, StripeId,
    block::BlockSize,
    chunk::Part,
    stripe::{Code, StrandRange, Stripe},
};
use serde::{Deserialize, Serialize};

use crate::{Failure, Volume};

/// The most that a tile holds, and the room that each takes in the stage.
pub const TILE_BYTES: usize = 1 << 20;

/// Ciphertext waiting in a node's stage: whole sealed chunks of a strand, or part of a rebuilt
/// fragment, whose strand is then all zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tile {
    pub strand: StrandId,
    pub offset: u64,
    pub bytes: u32,
    /// Where the node put it.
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteWave {
    pub block_size: BlockSize,
    pub stripes: Vec<StripePlan>,
    pub mounts: Vec<WriteMount>,
    /// Rebuilt fragments that the stripes' tiles are cut from. Unless each has its digest, nothing
    /// is written.
    pub sources: Vec<(Vec<Tile>, Digest)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StripePlan {
    /// It has digests only if an earlier wave wrote some of the members.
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
}

/// One pass on one cartridge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteMount {
    pub volume: Volume,
    /// The data reaches at least this far. If 0, the cartridge may be blank, and is then labelled.
    pub end_block: u64,
    pub last_index: Option<u64>,
    /// In writing order.
    pub fragments: Vec<Member>,
}

/// A member of one of the wave's stripes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    pub stripe: usize,
    pub member: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteReport {
    /// One for each of the wave's mounts.
    pub passes: Vec<Result<Pass, Failure>>,
    /// For each of the wave's stripes; known for every one that has a member in a pass.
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
