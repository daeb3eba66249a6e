//! A wave that reads chunks from tape and streams them to a client.

use std::ops::Range;

use entail_codec::{
    SealId, StripeId,
    block::BlockSize,
    chunk::Chunks,
    keys::Secret,
    stripe::{Coefficient, LANE_BYTES},
};
use serde::{Deserialize, Serialize};

use crate::{Failure, Shelved, TILE_BYTES, Tile, Volume, schema};

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ReadWave {
    #[schema(value_type = schema::BlockSize)]
    pub block_size: BlockSize,
    /// Deliver strictly in the order of `targets`, and nothing after a gap. Otherwise chunks come
    /// in the order in which the drives meet them.
    pub ordered: bool,
    pub volumes: Vec<Volume>,
    /// If the stage cannot hold all that might have to wait, the node defers those at the end.
    pub targets: Vec<Target>,
}

/// Chunks of one xorb, and how to get that xorb.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Target {
    /// Which client stream gets them.
    pub stream: usize,
    /// The xorb is their sum. A healthy read has one, with coefficient 1.
    pub terms: Vec<Term>,
    /// Ascending, and not overlapping.
    pub pieces: Vec<Piece>,
    /// In place of pieces: bytes, from the start of a block, to be left in the stage as they are.
    #[schema(value_type = Option<schema::Bounds>)]
    pub bytes: Option<Range<u32>>,
    /// With `bytes`, they are left there and not in the stage. With no terms, the pieces are read from there.
    #[serde(default)]
    pub shelf: Option<Shelved>,
}

impl Target {
    /// The place that it is read from, if that is no cartridge.
    pub fn shelved(&self) -> Option<&Shelved> {
        self.shelf.as_ref().filter(|_| self.terms.is_empty() && self.bytes.is_none())
    }

    /// What is read for it: up to a tile each, from the start of a block, in whole lanes. Every member
    /// of a stripe is cut at the same offsets, so the terms of a decode line up, even on several nodes.
    pub fn windows(&self, block_size: BlockSize) -> Vec<Range<u32>> {
        let payload_bytes = block_size.payload_bytes();
        let window_bytes = payload_bytes * window_blocks(block_size);
        let mut windows: Vec<Range<u32>> = Vec::new();
        for piece in self.pieces.iter().map(|p| p.start..p.end()).chain(self.bytes.clone()) {
            let mut start = piece.start - piece.start % payload_bytes;
            let piece_end = piece.end.next_multiple_of(LANE_BYTES as u32);
            while start < piece_end {
                let cell = start / window_bytes;
                let end = piece_end.min((cell + 1) * window_bytes);
                match windows.last_mut() {
                    Some(last) if last.start / window_bytes > cell => {}
                    Some(last) if last.start / window_bytes == cell => last.end = last.end.max(end),
                    _ => windows.push(start..end),
                }
                start = end;
            }
        }
        windows
    }
}

/// How many blocks a whole window has.
pub fn window_blocks(block_size: BlockSize) -> u32 {
    (TILE_BYTES / block_size.record_bytes()) as u32
}

/// The part of a target's sum that other nodes have read, and that is now in this one's stage.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Summands {
    pub target: usize,
    /// The tiles to add to the window that starts at each offset. Other windows are deferred.
    pub windows: Vec<(u32, Vec<Tile>)>,
}

pub enum ReadStep {
    DrivesFree,
    /// What it says of targets is of this stream's only. What it says of volumes, every stream hears.
    Report {
        stream: usize,
        report: ReadReport,
    },
}

pub type OnStep<'a> = &'a (dyn Fn(ReadStep) + Sync);

#[derive(Clone, Copy, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Term {
    pub fragment: Fragment,
    #[schema(value_type = u16, maximum = 65535)]
    pub coefficient: Coefficient,
}

/// Where a fragment lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Fragment {
    /// An index into the wave's volumes.
    pub volume: usize,
    pub block: u64,
    pub bytes: u32,
    pub stripe: StripeId,
    pub member: u8,
}

/// Consecutive chunks of one object, with the lease of its key.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Piece {
    /// Of the first chunk, in the xorb.
    pub start: u32,
    #[schema(value_type = schema::Chunks)]
    pub chunks: Chunks,
    pub object: SealId,
    #[schema(value_type = schema::Bytes32)]
    pub key: Secret,
    /// Handed back with the plaintext: the client's name for what it belongs to, and where in that
    /// the first chunk goes.
    pub tag: u32,
    pub offset: u64,
    /// Only plaintext at these offsets is sent, and it is counted from their start.
    #[schema(value_type = schema::Bounds)]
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

#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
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
    /// For each volume, how long its drive took to mount and read it.
    #[serde(default)]
    pub drive_seconds: Vec<(usize, f64)>,
}

impl ReadReport {
    /// Takes in the report of another stream, or of another node.
    pub fn absorb(&mut self, other: Self) {
        fn unite<T: PartialEq>(all: &mut Vec<T>, mut more: Vec<T>) {
            if *all != more {
                more.retain(|item| !all.contains(item));
                all.extend(more);
            }
        }
        self.missed.extend(other.missed);
        self.staged.extend(other.staged);
        unite(&mut self.damage, other.damage);
        unite(&mut self.failures, other.failures);
        unite(&mut self.suspects, other.suspects);
        unite(&mut self.drive_seconds, other.drive_seconds);
    }

    /// Says that a window was not delivered. Those of a target must come in order.
    pub fn miss(&mut self, target: usize, window: Range<u32>) {
        match self.missed.last_mut() {
            Some(last)
                if !last.rejected && (last.target, last.range.end) == (target, window.start) =>
            {
                last.range.end = window.end;
            }
            _ => self.missed.push(Missed { target, range: window, rejected: false }),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Missed {
    pub target: usize,
    /// In the xorb.
    #[schema(value_type = schema::Bounds)]
    pub range: Range<u32>,
    /// The blocks were sound, but this chunk failed authentication.
    pub rejected: bool,
}

/// Bytes of a fragment that no drive could read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Damage {
    pub fragment: Fragment,
    #[schema(value_type = schema::Bounds)]
    pub range: Range<u32>,
    pub message: String,
}
