//! Waves that look at cartridges and need no key: a scrub, and the reading of indexes.

use entail_codec::{
    Digest,
    possession::Possession,
    volume::{Index, Label},
};
use serde::{Deserialize, Serialize};

use crate::{Failure, Fragment, Volume, schema};

/// Fragments of one cartridge, to be read against their digests.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ScrubMount {
    pub volume: Volume,
    #[schema(value_type = Vec<(Fragment, schema::Bytes32)>)]
    pub fragments: Vec<(Fragment, Digest)>,
    /// For each of the first fragments, a byte whose possession is to be proved.
    #[serde(default)]
    pub challenges: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Scrubbed {
    /// For each fragment: sound, or what is wrong with it, or `None` if it was not reached.
    #[schema(value_type = Vec<Option<Object>>)]
    pub verdicts: Vec<Option<Result<(), String>>>,
    pub failure: Option<Failure>,
    /// For each challenge, unless its fragment could not be read.
    #[serde(default)]
    pub proofs: Vec<Option<Possession>>,
}

impl Scrubbed {
    /// With nothing reached.
    pub fn nothing(mount: &ScrubMount, failure: Option<Failure>) -> Self {
        let proofs = vec![None; mount.challenges.len()];
        Self { verdicts: vec![None; mount.fragments.len()], failure, proofs }
    }
}

/// What a cartridge of this archive says about itself.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Contents {
    #[schema(value_type = Object)]
    pub label: Label,
    /// `None` if it has no end-of-data mark.
    pub end_block: Option<u64>,
    /// Newest first, each with its first block.
    #[schema(value_type = Vec<(u64, Object)>)]
    pub indexes: Vec<(u64, Index)>,
}
