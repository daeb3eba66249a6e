//! A file's content: where its bytes are, and the digests by which they are known again.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::chunk::{CHUNK_BYTES, Part};

/// Longer content has longer blocks, so that its entry stays short.
const MAX_BYTES_IN_SMALL_BLOCKS: u64 = 64 << 30;

/// The first half of a block's BLAKE3.
pub type BlockDigest = [u8; 16];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub size: u64,
    /// Of all `size` bytes, holes read as zeros.
    pub sha256: [u8; 32],
    /// Ascending and apart. They are not stored.
    pub holes: Vec<Range<u64>>,
    /// End to end, they have the bytes outside the holes, from `lead_bytes` on.
    pub parts: Vec<Part>,
    /// Only a span of a file has any.
    pub lead_bytes: u32,
    /// Of each block of the bytes outside the holes, if there is more than one.
    pub blocks: Vec<BlockDigest>,
}

/// What identical content has in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Probe(pub u64);

impl Probe {
    /// `digest` is the content's SHA-256, or that of its first block, which is known sooner.
    pub fn new(size: u64, digest: &[u8], unit: Option<&str>) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&size.to_le_bytes()).update(digest).update(unit.unwrap_or("\0").as_bytes());
        Self(u64::from_le_bytes(*hasher.finalize().as_bytes().first_chunk().expect("it has 32")))
    }
}

impl Content {
    pub fn block_bytes(size: u64) -> u64 {
        if size <= MAX_BYTES_IN_SMALL_BLOCKS { 1 << 20 } else { 16 << 20 }
    }

    /// How many of its bytes lie outside the holes.
    pub fn data_bytes(&self) -> u64 {
        self.size - self.holes.iter().map(|hole| hole.end - hole.start).sum::<u64>()
    }

    /// The bytes of all its parts.
    pub fn stored_bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.chunks.plain_bytes()).sum()
    }

    pub fn is_sound(&self) -> bool {
        let edges = self.holes.iter().flat_map(|hole| [hole.start, hole.end]).chain([self.size]);
        edges.is_sorted() && self.size < 1 << 63 && self.parts.iter().all(Part::is_sound)
    }

    /// By its SHA-256, and by its first block. It has none if nothing of it is stored.
    pub fn probes(&self, unit: Option<&str>) -> impl Iterator<Item = Probe> {
        let digests =
            [&self.sha256[..]].into_iter().chain(self.blocks.first().map(|first| &first[..]));
        digests
            .filter(|_| !self.parts.is_empty())
            .map(move |digest| Probe::new(self.size, digest, unit))
    }

    /// Some of its bytes, as content of their own, which has no digests yet.
    pub fn span(&self, bytes: Range<u64>) -> Self {
        let clip = |at: u64| at.clamp(bytes.start, bytes.end) - bytes.start;
        let holes = self.holes.iter().map(|hole| clip(hole.start)..clip(hole.end));
        let stored = |at: u64| {
            at - self.holes.iter().map(|hole| hole.end.min(at) - hole.start.min(at)).sum::<u64>()
        };
        let (parts, lead_bytes) = self.parts_for(stored(bytes.start)..stored(bytes.end));
        let holes = holes.filter(|hole| !hole.is_empty()).collect();
        Self { size: bytes.end - bytes.start, holes, parts, lead_bytes, ..Self::default() }
    }

    /// The chunks that touch some of its stored bytes, and how far into the first of them those start.
    pub fn parts_for(&self, stored: Range<u64>) -> (Vec<Part>, u32) {
        let (mut parts, mut lead_bytes, mut start) = (Vec::new(), None, 0);
        for part in &self.parts {
            let end = start + part.chunks.plain_bytes();
            let [from, to] = [stored.start, stored.end].map(|at| at.clamp(start, end) - start);
            if from < to {
                lead_bytes.get_or_insert((from % CHUNK_BYTES as u64) as u32);
                parts.push(part.touching(from..to));
            }
            start = end;
        }
        (parts, lead_bytes.unwrap_or(0))
    }
}
