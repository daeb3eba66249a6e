//! A version's root: a short list of the runs that make it. Stored on tape as an ordinary object.

use serde::{Deserialize, Serialize};

use crate::{
    CollectionId, RunId, Time, VersionId,
    chunk::{Compression, Part},
};

/// An object that an index points to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Anchor {
    Root(Root),
    /// The parts hold a JSON array of what is not in any version: policies, tags, extracts, orders.
    Records {
        collection: String,
        parts: Vec<Part>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Root {
    pub id: VersionId,
    /// The version that it was built on, and that one's number.
    pub parent: Option<(VersionId, u64)>,
    /// The version whose changes it brings in from another branch.
    pub merged: Option<u64>,
    pub collection: CollectionId,
    pub name: String,
    pub branch: String,
    /// Counted across all of the collection's branches.
    pub number: u64,
    pub time: Time,
    pub note: String,
    pub compression: Compression,
    /// The first ordinal that no path has had.
    pub next_ordinal: u64,
    /// Regular files in the version, and their sizes added up.
    pub files: u64,
    pub bytes: u64,
    /// Oldest first. A path's entry is the one in the last run that has it.
    pub runs: Vec<Run>,
    /// Whether it differs from its parent. If so, its last run is just what differs.
    pub changed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub entries: u64,
    /// End to end, they are the run's sealed entries.
    pub parts: Vec<Part>,
}
