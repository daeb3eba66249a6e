//! How types of other crates look in JSON, for the OpenAPI description.
#![expect(dead_code, reason = "they are described, and never made")]

use entail_codec::{SealId, StrandId, StripeId};
use utoipa::ToSchema;

use crate::{Failure, Pass};

/// The length of a tape record: 131072, 262144, 524288 or 1048576.
#[derive(ToSchema)]
pub struct BlockSize(u32);

/// From `start` up to, but without, `end`.
#[derive(ToSchema)]
pub struct Bounds {
    start: u64,
    end: u64,
}

/// A key or a BLAKE3 digest, as 32 numbers.
#[derive(ToSchema)]
pub struct Bytes32(Vec<u16>);

/// Consecutive chunks of one object.
#[derive(ToSchema)]
pub struct Chunks {
    object_bytes: u32,
    range: Bounds,
    /// Each chunk's compressed length, or 0 if it is raw. Empty when all are raw.
    packed: Vec<u16>,
}

/// Chunks of an object, and where they lie in a strand.
#[derive(ToSchema)]
pub struct Part {
    leaf: String,
    object: SealId,
    strand: StrandId,
    offset: u64,
    chunks: Chunks,
}

#[derive(ToSchema)]
pub struct StrandRange {
    strand: StrandId,
    range: Bounds,
}

#[derive(ToSchema)]
pub struct Stripe {
    id: StripeId,
    /// k and m.
    code: (u16, u16),
    xorbs: Vec<Vec<StrandRange>>,
    digests: Vec<Bytes32>,
    anchors: Vec<Part>,
}

#[derive(ToSchema)]
pub enum Tried {
    Ok(Pass),
    Err(Failure),
}

#[derive(ToSchema)]
pub enum Compression {
    Off,
    Zstd { level: u8 },
}

/// A subtree of unused leaves, which are spent in order from `first`.
#[derive(ToSchema)]
pub struct Lease {
    tree: KeyTree,
    first: String,
    spent: u32,
}

#[derive(ToSchema)]
pub struct KeyTree {
    archive: entail_codec::ArchiveId,
    nodes: Vec<Subtree>,
}

#[derive(ToSchema)]
pub struct Subtree {
    depth: u8,
    first: String,
    secret: Bytes32,
}
