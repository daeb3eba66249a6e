//! Entries: one path in one version, sealed under a key of its own. A run is entries in path order.

use std::{cmp::Ordering, fmt, ops::Range};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Error, SealId, Time,
    chunk::{Cipher, Part, TAG_BYTES},
    keys::{Leaf, Secret},
};

/// A relative path as bytes, with `/` between components. The empty path is the top folder.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EntryPath(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl EntryPath {
    pub fn join(&self, name: &[u8]) -> Self {
        let separator: &[u8] = if self.0.is_empty() || name.is_empty() { b"" } else { b"/" };
        Self([&self.0, separator, name].concat())
    }

    /// The folder and the last component.
    pub fn split(&self) -> (&[u8], &[u8]) {
        match self.0.iter().rposition(|&byte| byte == b'/') {
            Some(slash) => (&self.0[..slash], &self.0[slash + 1..]),
            None => (&[], &self.0),
        }
    }

    /// Whether this is `folder` or lies below it.
    pub fn is_within(&self, folder: &Self) -> bool {
        let rest = self.0.strip_prefix(folder.0.as_slice());
        folder.0.is_empty() || matches!(rest, Some([] | [b'/', ..]))
    }

    /// Whether every component is a real name, so that the path cannot lead out of its folder.
    pub fn is_plain(&self) -> bool {
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        self.0.is_empty() || self.0.split(|&byte| byte == b'/').all(is_name)
    }
}

/// Component by component, which is the order of a depth-first walk.
impl Ord for EntryPath {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |byte: &u8| if *byte == b'/' { 0 } else { *byte };
        let same = self.0.iter().zip(&other.0).take_while(|(a, b)| a == b).count();
        self.0.get(same).map(rank).cmp(&other.0.get(same).map(rank))
    }
}

impl PartialOrd for EntryPath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for EntryPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(if self.0.is_empty() { b"." } else { &self.0 }).fmt(f)
    }
}

impl fmt::Debug for EntryPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Shows any bytes as one line of text that cannot steer a terminal, and loses none of them.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for piece in self.0.utf8_chunks() {
            for c in piece.valid().chars() {
                if c.is_control() || c == '\\' {
                    write!(f, "{}", c.escape_default())?;
                } else {
                    fmt::Write::write_char(f, c)?;
                }
            }
            write!(f, "{}", piece.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub path: EntryPath,
    pub attributes: Attributes,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The path is not in this version, whatever older runs say.
    Deleted,
    Directory,
    Symlink(#[serde(with = "serde_bytes")] Vec<u8>),
    File(Content),
}

impl Entry {
    pub fn content(&self) -> Option<&Content> {
        match &self.kind {
            Kind::File(content) => Some(content),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    /// The permission bits, with set-id and sticky.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime: Time,
    /// Present only if any later change to the source must have given it another.
    pub ctime: Option<Time>,
    /// Renaming a folder changes no ctime below it, so only this tells a file from one swapped in.
    pub inode: u64,
    /// Present for a file with several names.
    pub device: Option<u64>,
    /// Sorted by name.
    pub xattrs: Vec<Xattr>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Xattr {
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub value: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub size: u64,
    /// Of all `size` bytes, holes read as zeros.
    pub sha256: [u8; 32],
    /// Ascending and apart. They are not stored.
    pub holes: Vec<Range<u64>>,
    /// End to end, they are the bytes outside the holes.
    pub parts: Vec<Part>,
}

impl Content {
    pub fn data_bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.chunks.plain_bytes()).sum()
    }
}

/// An entry as a run holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedEntry<'a> {
    pub leaf: Leaf,
    pub id: SealId,
    /// The same for a path in every version, so that it still hides older entries once its key is
    /// gone.
    pub ordinal: u64,
    #[serde(with = "serde_bytes")]
    pub sealed: &'a [u8],
}

const ENTRY_FLAGS: u8 = 0x80;

impl SealedEntry<'_> {
    /// The record for a run. `salt` hides the entry in commitments that outlive its key. The
    /// catalogue seals its other private records in the same way.
    pub fn seal(
        entry: &impl Serialize,
        salt: [u8; 16],
        ordinal: u64,
        (leaf, id, key): (Leaf, SealId, &Secret),
    ) -> Vec<u8> {
        let mut sealed = crate::encode(&(salt, entry, [0u8; TAG_BYTES]));
        Cipher::new(key, id).seal_message(ordinal, ENTRY_FLAGS, &mut sealed);
        crate::encode(&SealedEntry { leaf, id, ordinal, sealed: &sealed })
    }

    pub fn open_as<T: DeserializeOwned>(&self, key: &Secret) -> Result<T, Error> {
        let mut message = self.sealed.to_vec();
        let cipher = Cipher::new(key, self.id);
        let plain = cipher.open_message(self.ordinal, ENTRY_FLAGS, &mut message)?;
        crate::decode(plain.get(16..).ok_or(Error::Malformed)?)
    }

    pub fn open(&self, key: &Secret) -> Result<Entry, Error> {
        let entry: Entry = self.open_as(key)?;
        entry.path.is_plain().then_some(entry).ok_or(Error::Malformed)
    }
}
