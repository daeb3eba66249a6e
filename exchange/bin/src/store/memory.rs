//! The digests of a corpus's binaries as they were last read, so that an untouched one is not read again.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs, io,
    path::Path,
    sync::{Mutex, PoisonError},
};

use entail_client::Stamp;

use crate::{Cache, durable};

const FOLDER: &str = "bin-digests";

type Digests = HashMap<OsString, (Stamp, [u8; 32])>;

pub struct Memory {
    name: String,
    old: Digests,
    new: Mutex<Digests>,
}

impl Memory {
    /// Empty, if it cannot be read.
    pub fn load(cache: &Cache, root: &Path) -> Self {
        let name = durable::tag(root);
        let stored = fs::read(cache.folder().join(FOLDER).join(&name)).unwrap_or_default();
        Self { name, old: entail_codec::decode(&stored).unwrap_or_default(), new: Mutex::default() }
    }

    pub fn recall(&self, path: &Path, stamp: &Stamp) -> Option<[u8; 32]> {
        let look = |digests: &Digests| {
            digests
                .get(path.as_os_str())
                .filter(|(then, _)| then == stamp)
                .map(|(_, sha256)| *sha256)
        };
        look(&self.old).or_else(|| look(&self.new.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    pub fn note(&self, path: &Path, stamp: Stamp, sha256: [u8; 32]) {
        self.new
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(path.into(), (stamp, sha256));
    }

    pub fn save(self, cache: &Cache) -> io::Result<()> {
        let Self { name, mut old, new } = self;
        let new = new.into_inner().unwrap_or_else(PoisonError::into_inner);
        if new.is_empty() {
            return Ok(());
        }
        old.extend(new);
        durable::replace(&cache.subfolder(FOLDER)?.join(name), &entail_codec::encode(&old))
    }
}
