//! What an object is called, and what a wrapper says of its binary.

use std::{fmt, path::Path, str::FromStr};

use anyhow::{Context, Error, Result};
use entail_codec::entry::EntryPath;
use serde::{Deserialize, Serialize};

pub const FOLDER: &str = "bin";

/// `bin/<first two digits>/<sha256><extension>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Key {
    pub sha256: [u8; 32],
    /// With its dot, or empty.
    extension: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Object {
    pub key: Key,
    pub bytes: u64,
}

/// The two are the same unless the binary was optimised.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pointer {
    pub working: Object,
    /// The publisher's own bytes.
    pub source: Object,
}

fn is_extension(text: &str) -> bool {
    (1..=16).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// In lower case and with its dot. Anything but a few letters and digits counts as none.
pub fn extension(path: &Path) -> String {
    let text = path.extension().and_then(|text| text.to_str()).filter(|text| is_extension(text));
    text.map(|text| format!(".{}", text.to_ascii_lowercase())).unwrap_or_default()
}

pub fn parse_sha256(text: &str) -> Option<[u8; 32]> {
    let mut sha256 = [0; 32];
    hex::decode_to_slice(text, &mut sha256).ok().map(|()| sha256)
}

impl Key {
    /// For content that was found under the name `path`.
    pub fn new(sha256: [u8; 32], path: &Path) -> Self {
        Self { sha256, extension: extension(path) }
    }

    /// For other content of the same kind.
    pub fn with(&self, sha256: [u8; 32]) -> Self {
        Self { sha256, extension: self.extension.clone() }
    }

    pub(crate) fn suits(&self, binary: &Path) -> bool {
        self.extension.eq_ignore_ascii_case(&extension(binary))
    }

    pub(crate) fn path(&self) -> EntryPath {
        EntryPath(self.to_string().into())
    }

    pub(crate) fn below(&self, folder: &Path) -> std::path::PathBuf {
        folder.join(self.to_string())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = hex::encode(self.sha256);
        write!(f, "{FOLDER}/{}/{digits}{}", &digits[..2], self.extension)
    }
}

impl FromStr for Key {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (digits, extension) = text.rsplit('/').next()?.split_at_checked(64)?;
            let sound =
                extension.is_empty() || extension.strip_prefix('.').is_some_and(is_extension);
            let key = Self { sha256: parse_sha256(digits)?, extension: extension.into() };
            (sound && key.to_string() == text).then_some(key)
        };
        parse().with_context(|| format!("{text:.100?} is not of the form bin/<ab>/<sha256><ext>"))
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.to_string()
    }
}

impl TryFrom<String> for Key {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl Pointer {
    pub fn is_optimised(&self) -> bool {
        self.working != self.source
    }

    /// Each once.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        std::iter::once(&self.working).chain(self.is_optimised().then_some(&self.source))
    }
}
