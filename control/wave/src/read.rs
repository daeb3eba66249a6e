//! A wave that reads chunks from tape and streams them to a client.

use std::ops::Range;

use entail_codec::{
    SealId, StripeId, block::BlockSize, chunk::Chunks, keys::Secret, stripe::Coefficient,
};
use serde::{Deserialize, Serialize};

use crate::{Failure, Tile, Volume};

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadWave {
    pub block_size: BlockSize,
    /// Deliver strictly in the order of `targets`, and nothing after a gap. Otherwise chunks come
    /// in the order in which the drives meet them.
    pub ordered: bool,
    pub volumes: Vec<Volume>,
    /// If the stage cannot hold all that might have to wait, the node defers those at the end.
    pub targets: Vec<Target>,
}

/// Chunks of one xorb, and how to get that xorb.
#[derive(Debug, Serialize, Deserialize)]
pub struct Target {
    /// Which client stream gets them.
    pub stream: usize,
    /// The xorb is their sum. A healthy read has one, with coefficient 1.
    pub terms: Vec<Term>,
    /// Ascending, and not overlapping.
    pub pieces: Vec<Piece>,
    /// In place of pieces: bytes, from the start of a block, to be left in the stage as they are.
    pub bytes: Option<Range<u32>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Term {
    pub fragment: Fragment,
    pub coefficient: Coefficient,
}

/// Where a fragment lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fragment {
    /// An index into the wave's volumes.
    pub volume: usize,
    pub block: u64,
    pub bytes: u32,
    pub stripe: StripeId,
    pub member: u8,
}

/// Consecutive chunks of one object, with the lease of its key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    /// Of the first chunk, in the xorb.
    pub start: u32,
    pub chunks: Chunks,
    pub object: SealId,
    pub key: Secret,
    /// Handed back with the plaintext: the client's name for what it belongs to, and where in that
    /// the first chunk goes.
    pub tag: u32,
    pub offset: u64,
    /// Only plaintext at these offsets is sent, and it is counted from their start.
    pub window: Range<u64>,
}

impl Piece {
    pub fn end(&self) -> u32 {
        self.start + self.chunks.sealed_bytes() as u32
    }

    /// Takes from the front every chunk that ends within `sealed_bytes`.
    pub fn take_within(&mut self, sealed_bytes: u64) -> Self {
        let front = self.chunks.take_within(sealed_bytes);
        self.advance(front)
    }

    /// Takes from the front every chunk that starts within `sealed_bytes`.
    pub fn take_touching(&mut self, sealed_bytes: u64) -> Self {
        let mut start = 0;
        let touches = |bytes: &u64| {
            start += bytes;
            start - bytes < sealed_bytes
        };
        let sizes = self.chunks.iter().map(|chunk| chunk.sealed_bytes() as u64);
        let count = sizes.take_while(touches).count();
        let front = self.chunks.take(count as u32);
        self.advance(front)
    }

    fn advance(&mut self, chunks: Chunks) -> Self {
        let front = Self { chunks, key: self.key.clone(), window: self.window.clone(), ..*self };
        self.start = front.end();
        self.offset += front.chunks.plain_bytes();
        front
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ReadReport {
    /// Every chunk that touches none of these was delivered, once. No other was.
    pub missed: Vec<Missed>,
    /// By target. The planner releases them.
    pub staged: Vec<(usize, Tile)>,
    pub damage: Vec<Damage>,
    /// The volumes that could not be read to the end.
    pub failures: Vec<(usize, Failure)>,
    /// The volumes that were read, but should not be trusted with more.
    pub suspects: Vec<(usize, Failure)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Missed {
    pub target: usize,
    /// In the xorb.
    pub range: Range<u32>,
    /// The blocks were sound, but this chunk failed authentication.
    pub rejected: bool,
}

/// Bytes of a fragment that no drive could read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Damage {
    pub fragment: Fragment,
    pub range: Range<u32>,
    pub message: String,
}
