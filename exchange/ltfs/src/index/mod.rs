//! An index: the whole tree of a volume, and where each file's bytes lie.

mod parse;
mod render;

use entail_codec::{Time, entry::EntryPath};
pub use render::{head, tree};

/// About six million files.
pub const MAX_BYTES: u64 = 4 << 30;
pub const MAX_DEPTH: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Location {
    pub partition: char,
    pub block: u64,
}

#[derive(Debug, Default)]
pub struct Index {
    pub version: String,
    pub creator: String,
    pub uuid: String,
    pub generation: u64,
    pub location: Location,
    /// Of the index before it in the data partition, or of its copy there.
    pub previous: Option<Location>,
    /// The volume's.
    pub name: String,
    /// In path order, without the top folder.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub path: EntryPath,
    pub kind: Kind,
    pub bytes: u64,
    /// In the file's order, and not overlapping. What lies between them is zeros.
    pub extents: Vec<Extent>,
    pub modified: Time,
    pub read_only: bool,
    pub has_attributes: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Folder,
    File,
    Symlink(Vec<u8>),
}

/// Bytes of a file that lie in consecutive blocks, each whole but the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub file_offset: u64,
    pub start: Location,
    /// In the first block.
    pub byte_offset: u32,
    pub bytes: u64,
}
