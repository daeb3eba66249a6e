//! The machine's copies of objects. Nothing enters before it is verified on tape, so any of it can go.

use std::{
    collections::HashSet,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use entail_api::Result;
use entail_wave::Cancel;
use tempfile::TempDir;

use crate::{Key, Object, at, key};

pub struct Cache {
    folder: PathBuf,
    pub budget_bytes: u64,
}

/// A folder on the cache's file system, for one process. It is locked, so that others can tell whether
/// that process lives.
pub struct Workspace {
    folder: TempDir,
    _lock: File,
}

impl Workspace {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn listing(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Moves a file to its key's place below `folder`.
pub fn place(file: &Path, key: &Key, folder: &Path) -> io::Result<()> {
    let target = key.below(folder);
    fs::set_permissions(file, Permissions::from_mode(0o444))?;
    fs::create_dir_all(target.with_file_name(""))?;
    fs::rename(file, target)
}

impl Cache {
    /// By default it is `entail` in the user's XDG cache. It is made when something first goes in.
    pub fn new(folder: Option<&Path>, budget_bytes: u64) -> Result<Self> {
        let xdg = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let xdg = xdg.filter(|path| path.is_absolute());
        let default = xdg.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let folder = folder.map(PathBuf::from).or(default.map(|cache| cache.join("entail")));
        let folder =
            folder.ok_or_else(|| entail_api::failed("give --cache, or set XDG_CACHE_HOME"))?;
        Ok(Self { folder: std::path::absolute(&folder).map_err(at(&folder))?, budget_bytes })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn path(&self, key: &Key) -> PathBuf {
        key.below(&self.folder)
    }

    /// Only its owner can enter, since it holds in clear what the archive seals.
    pub(crate) fn subfolder(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.folder.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map(|()| folder)
    }

    /// By its size alone.
    pub(crate) fn has(&self, object: &Object) -> bool {
        self.path(&object.key).metadata().is_ok_and(|found| found.len() == object.bytes)
    }

    /// Whether it has the very bytes. If so they count as newly used.
    pub(crate) fn vouch(&self, object: &Object, cancel: &Cancel) -> bool {
        let intact = |file: &File| {
            entail_client::sha256(file, cancel).is_ok_and(|sha256| sha256 == object.key.sha256)
        };
        let file = File::open(self.path(&object.key)).ok().filter(|_| self.has(object));
        file.filter(intact).map(|file| file.set_modified(SystemTime::now())).is_some()
    }

    /// Also clears away the workspaces of processes that were killed.
    pub(crate) fn workspace(&self) -> Result<Workspace> {
        let make = || {
            let parent = self.subfolder("bin-work")?;
            let turn = File::open(&parent)?;
            turn.lock()?;
            for left in listing(&parent) {
                if File::open(&left).is_ok_and(|folder| folder.try_lock().is_ok()) {
                    fs::remove_dir_all(left).ok();
                }
            }
            let folder = tempfile::tempdir_in(parent)?;
            let lock = File::open(&folder)?;
            lock.lock().map(|()| Workspace { folder, _lock: lock })
        };
        make().map_err(at(&self.folder))
    }

    /// Takes an object from its key's place below `from`, if it is there.
    pub(crate) fn admit(&self, key: &Key, from: &Path) -> io::Result<bool> {
        let file = key.below(from);
        match File::open(&file) {
            Err(absent) if absent.kind() == ErrorKind::NotFound => return Ok(false),
            opened => opened?.set_modified(SystemTime::now())?,
        }
        self.subfolder(key::FOLDER)?;
        place(&file, key, &self.folder).map(|()| true)
    }

    /// Each object with when it was last used.
    fn objects(&self) -> Vec<(SystemTime, Object)> {
        let object = |path: PathBuf| {
            let key = path.strip_prefix(&self.folder).ok()?.to_str()?.parse().ok()?;
            let found = path.symlink_metadata().ok()?;
            Some((found.modified().ok()?, Object { key, bytes: found.len() }))
        };
        let folders = listing(&self.folder.join(key::FOLDER));
        folders.flat_map(|folder| listing(&folder)).filter_map(object).collect()
    }

    pub fn used_bytes(&self) -> u64 {
        self.objects().iter().map(|(_, object)| object.bytes).sum()
    }

    /// Drops what has gone longest unused until it is within its budget, or has only `spared` left.
    /// Returns how many bytes it then holds.
    pub(crate) fn trim(&self, spared: &HashSet<&Key>) -> u64 {
        let mut objects = self.objects();
        let mut used_bytes: u64 = objects.iter().map(|(_, object)| object.bytes).sum();
        objects.sort();
        for (_, Object { key, bytes }) in objects {
            if used_bytes > self.budget_bytes
                && !spared.contains(&key)
                && fs::remove_file(self.path(&key)).is_ok()
            {
                used_bytes -= bytes;
            }
        }
        used_bytes
    }
}
