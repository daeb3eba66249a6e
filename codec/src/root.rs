//! A version's root: a short list of the runs that make it. Stored on tape as an ordinary object.

use serde::{Deserialize, Serialize};

use crate::{
    CollectionId, RunId, Time, VersionId,
    chunk::{Compression, Part},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Root {
    pub id: VersionId,
    pub parent: Option<VersionId>,
    pub collection: CollectionId,
    pub name: String,
    pub number: u64,
    pub time: Time,
    pub compression: Compression,
    /// The first ordinal that no path has had.
    pub next_ordinal: u64,
    /// Regular files in the version, and their sizes added up.
    pub files: u64,
    pub bytes: u64,
    /// Oldest first. A path's entry is the one in the last run that has it.
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub entries: u64,
    /// End to end, they are the run's sealed entries.
    pub parts: Vec<Part>,
}
