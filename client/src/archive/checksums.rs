//! The digests that a source came with.

use std::{
    collections::{HashMap, HashSet},
    fmt, io,
};

use entail_codec::entry::EntryPath;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Checksum {
    Sha256([u8; 32]),
    Md5([u8; 16]),
    Adler32(u32),
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sha256(sum) => write!(f, "SHA-256 {}", hex::encode(sum)),
            Self::Md5(sum) => write!(f, "MD5 {}", hex::encode(sum)),
            Self::Adler32(sum) => write!(f, "Adler-32 {sum:08x}"),
        }
    }
}

/// A digest that is taken beside the SHA-256.
pub enum Also {
    Md5(Md5),
    Adler32(simd_adler32::Adler32),
}

impl Also {
    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Md5(md5) => md5.update(bytes),
            Self::Adler32(adler32) => adler32.write(bytes),
        }
    }
}

impl Checksum {
    pub(crate) fn hasher(&self) -> Option<Also> {
        match self {
            Self::Sha256(_) => None,
            Self::Md5(_) => Some(Also::Md5(Md5::new())),
            Self::Adler32(_) => Some(Also::Adler32(Default::default())),
        }
    }

    pub(crate) fn check(&self, sha256: &[u8; 32], also: Option<Also>) -> io::Result<()> {
        let found = match also {
            None => Self::Sha256(*sha256),
            Some(Also::Md5(md5)) => Self::Md5(md5.finalize().into()),
            Some(Also::Adler32(adler32)) => Self::Adler32(adler32.finish()),
        };
        if found == *self {
            Ok(())
        } else {
            Err(io::Error::other(format!("it has {found}, but the manifest says {self}")))
        }
    }
}

/// By path relative to the source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksums(pub HashMap<EntryPath, Checksum>);

impl Checksums {
    pub(crate) fn get(&self, path: &EntryPath) -> Option<&Checksum> {
        self.0.get(path)
    }

    pub(crate) fn paths(&self) -> HashSet<&EntryPath> {
        self.0.keys().collect()
    }
}
