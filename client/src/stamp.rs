//! A file's digest, and how to tell later that it still holds.

use std::{fs::File, io};

use entail_codec::Time;
use entail_wave::Cancel;
use serde::{Deserialize, Serialize};

use crate::{
    Stat,
    content::{Hasher, Layout},
};

/// While a file has the same stamp, it has the same content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    inode: u64,
    times: [Time; 2],
}

impl From<Stat> for Stamp {
    fn from(stat: Stat) -> Self {
        Self { size: stat.size, inode: stat.identity.1, times: [stat.mtime, stat.ctime] }
    }
}

impl Stamp {
    pub fn of(file: &File) -> io::Result<Self> {
        Stat::of(file).map(Self::from)
    }

    /// Calls `read`, and gives the stamp of what it read. An error if the file changed meanwhile.
    pub fn around<T>(
        file: &File,
        read: impl FnOnce(&File) -> io::Result<T>,
    ) -> io::Result<(Self, T)> {
        let stat = Stat::of(file)?;
        std::thread::sleep(stat.unsettled_for().unwrap_or_default());
        let result = read(file)?;
        if Self::of(file)? != stat.into() {
            return Err(io::Error::other("it changed while it was being read"));
        }
        Ok((stat.into(), result))
    }
}

pub fn sha256(file: &File, cancel: &Cancel) -> io::Result<[u8; 32]> {
    let (size, mut hasher) = (file.metadata()?.len(), Hasher::default());
    hasher.read(file, &Layout::new(size, &[]), 0..size, cancel)?;
    hasher.sha256(size, cancel)
}
