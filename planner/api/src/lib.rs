//! What a client asks of a planner, and what it is told. Content never passes through these calls:
//! they only open streams to a node.

mod select;

use entail_codec::{
    chunk::{Compression, Part},
    entry::{Entry, EntryPath},
};
use entail_wave::{Cancel, Cause, Download, Failure, Upload};
use jiff::Timestamp;
pub use select::{CollectionName, Selector, VersionRef, parse_path};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Failed(String),
    #[error("interrupted")]
    Cancelled,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub fn failed(message: impl std::fmt::Display) -> Error {
    Error::Failed(message.to_string())
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        if failure.cause == Cause::Cancelled { Self::Cancelled } else { failed(failure) }
    }
}

/// Items in path order.
pub type Sorted<T> = Box<dyn Iterator<Item = Result<T>> + Send>;

pub trait Planner: Send + Sync {
    fn entries(
        &self,
        version: &VersionRef,
        selector: &Selector,
    ) -> Result<(Version, Sorted<Entry>)>;

    /// All that a commit could build on, at `under` and below. The collection need not exist.
    fn known(&self, collection: &CollectionName, under: &EntryPath) -> Result<Sorted<Known>>;

    /// Starts on the next version, once any other commit to the collection has ended.
    fn begin(&self, collection: &CollectionName, options: CommitOptions)
    -> Result<Box<dyn Commit>>;

    fn recall(&self, urgency: Urgency) -> Result<Box<dyn Recall>>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub collection: String,
    pub version: u64,
    /// False until all its fragments have been read back from tape.
    pub committed: bool,
    pub time: Timestamp,
    pub files: u64,
    pub bytes: u64,
    pub compression: Compression,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Urgency {
    Urgent,
    /// At once, on any free drive.
    #[default]
    Prompt,
    /// It may wait for company, so long as it is done by then.
    By(Timestamp),
}

#[derive(Clone, Debug, Default)]
pub struct CommitOptions {
    /// Ends the waits for the collection and for the last pass.
    pub cancel: Cancel,
    /// From this version on. `None` keeps the collection's.
    pub compression: Option<Compression>,
    /// Commits under way at once with the same hint are placed together, as if they were one.
    pub group: Option<String>,
    /// Put every entry on tape again, so that the version needs no older run.
    pub rewrite: bool,
    pub urgency: Urgency,
}

/// What the planner has for one path.
#[derive(Debug, Default)]
pub struct Known {
    pub path: EntryPath,
    /// In the newest committed version, where it may be a deletion, with its ordinal.
    pub committed: Option<(u64, Entry)>,
    /// From a commit that was cut short, with all its content verified on tape.
    pub drafted: Option<Entry>,
    /// Likewise, the first parts of a file, one in each. Size and digest are of the file so far.
    pub checkpoints: Vec<Entry>,
}

impl Known {
    pub fn replaced(&self) -> Option<Replaced> {
        let (ordinal, entry) = self.committed.as_ref()?;
        Some(Replaced {
            ordinal: *ordinal,
            file_bytes: entry.content().map(|content| content.size),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Replaced {
    pub ordinal: u64,
    /// Its size, if it was a file.
    pub file_bytes: Option<u64>,
}

/// A version being made. If it is dropped, the next commit can use the passes that verified.
pub trait Commit: Send + Sync {
    /// Files are to be cut into objects of this size, so that an interruption loses little.
    fn object_bytes(&self) -> u32;

    fn upload(&self) -> Result<Upload>;

    /// Batches may come in any order. By number, and within each, they are in path order.
    fn record(&self, batch: u64, changes: Vec<(Entry, Option<Replaced>)>) -> Result<()>;

    /// Notes the `number`th part of the one file in a batch; see [`Known::checkpoints`].
    fn checkpoint(&self, batch: u64, number: u32, entry: &Entry) -> Result<()>;

    /// Why uploads were cut off, if they were.
    fn failure(&self) -> Option<Error>;

    /// Waits until the version is verified on tape. Every upload must have been closed.
    /// Returns the newest version, which is the old one if nothing changed.
    fn finish(self: Box<Self>) -> Result<Option<Version>>;
}

/// Content to fetch. Its frames carry `tag`, and offsets into its parts laid end to end.
pub struct Want {
    pub tag: u32,
    pub parts: Vec<Part>,
}

/// Content that could not be delivered whole.
#[derive(Clone, Debug)]
pub struct Lost {
    pub tag: u32,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub mounts: usize,
    pub seconds: f64,
    pub drive_seconds: f64,
}

/// How the bytes of a recall were got.
#[derive(Clone, Debug, Default)]
pub struct Fetched {
    pub lost: Vec<Lost>,
    /// Plaintext that came through Reed-Solomon decode.
    pub decoded_bytes: u64,
}

/// A recall of any number of rounds. Its cartridges stay mounted between them.
pub trait Recall: Send {
    /// Streams the content to `download`, and returns when all has been sent. If `ordered`, it comes
    /// in the order given, and stops at the first that is lost.
    fn fetch(
        &mut self,
        wants: &mut dyn Iterator<Item = Want>,
        ordered: bool,
        download: Download,
    ) -> Result<Fetched>;

    /// From now on, counts a fragment as lost if any damage to it is on record.
    fn shun_damage(&mut self);

    /// Says which could not be fetched with the cartridges at hand. It moves nothing.
    fn foresee(&mut self, wants: &mut dyn Iterator<Item = Want>) -> Result<Vec<Lost>>;

    /// What it would take to fetch all that has been foreseen.
    fn estimate(&self) -> Estimate;
}
