//! How collections, versions and entries are named.

use std::{ffi::OsStr, fmt, os::unix::ffi::OsStrExt, str::FromStr};

use entail_codec::entry::EntryPath;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, failed};

const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CollectionName(String);

impl CollectionName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for CollectionName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let sound = (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.trim() == name
            && !name.contains(|c: char| c == '@' || c.is_control());
        sound.then(|| Self(name.to_owned())).ok_or_else(|| {
            failed("a collection's name is 1 to 255 bytes, with no @, no control character and no space at either end")
        })
    }
}

impl fmt::Display for CollectionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// `COLLECTION` for the newest committed version, or `COLLECTION@3`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionRef {
    pub collection: CollectionName,
    pub number: Option<u32>,
}

impl FromStr for VersionRef {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((name, number)) = text.split_once('@') else {
            return Ok(Self { collection: text.parse()?, number: None });
        };
        let number = number.trim_start_matches(['v', 'V']).parse();
        let number = number.map_err(|_| failed("a version is a number, as in photos@3"))?;
        Ok(Self { collection: name.parse()?, number: Some(number) })
    }
}

/// A path within a collection as people type it: `./a//b/` and `/a/b` are both `a/b`.
pub fn parse_path(text: &[u8]) -> Result<EntryPath> {
    let names = text.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    let path = names.fold(EntryPath::default(), |path, name| path.join(name));
    if path.is_plain() {
        Ok(path)
    } else {
        Err(failed(format!("{path}: a path may not hold '..'")))
    }
}

/// Some of a version's entries.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    /// A file, or a folder and all below it.
    pub prefix: EntryPath,
    globs: GlobSet,
}

impl Selector {
    /// An entry must lie within `prefix`, and match one of `globs` if there are any. `*` stops at a
    /// `/` and `**` does not. A glob with no `/` matches a name at any depth, and one that matches a
    /// folder takes all below it.
    pub fn new(prefix: EntryPath, globs: &[String]) -> Result<Self> {
        let mut set = GlobSetBuilder::new();
        for glob in globs {
            let trimmed = glob.trim_end_matches('/');
            let depth = if trimmed.contains('/') { "" } else { "**/" };
            let trimmed = trimmed.trim_start_matches("./").trim_start_matches('/');
            for below in ["", "/**"] {
                let built = GlobBuilder::new(&format!("{depth}{trimmed}{below}"))
                    .literal_separator(true)
                    .build();
                set.add(built.map_err(|error| failed(format!("glob {glob:?}: {}", error.kind())))?);
            }
        }
        Ok(Self { prefix, globs: set.build().map_err(failed)? })
    }

    pub fn within(prefix: EntryPath) -> Self {
        Self { prefix, ..Self::default() }
    }

    pub fn is_everything(&self) -> bool {
        self.prefix.0.is_empty() && self.globs.is_empty()
    }

    pub fn matches(&self, path: &EntryPath) -> bool {
        path.is_within(&self.prefix)
            && (self.globs.is_empty() || self.globs.is_match(OsStr::from_bytes(&path.0)))
    }
}
