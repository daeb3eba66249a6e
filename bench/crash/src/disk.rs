//! A disk that keeps only what was synced.
//!
//! This program's own `fsync` and `fdatasync` take the place of the C library's, for SQLite and for
//! Rust alike. A file's content counts as durable once it has been synced, and its name once its folder
//! has. After a crash, that is all there is.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::c_int,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use entail_wave::Cancel;
use parking_lot::Mutex;

/// The simulated library has faults of its own, and the stage is never trusted after a start.
pub const NOT_MODELLED: [&str; 2] = ["library", "stage"];

/// What is to go wrong at a durable step: a sync, or a command that changes a tape or moves one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blow {
    /// The step does not take effect.
    CrashBefore,
    CrashAfter,
    /// Syncs fail from then on, until the disk is mended.
    DiskFull,
}

#[derive(Default)]
pub struct Disk {
    root: PathBuf,
    ignored: Option<String>,
    /// The inode of each durable name. It is kept open, so that its number is not used again.
    names: BTreeMap<PathBuf, (u64, Arc<File>)>,
    contents: HashMap<u64, Vec<u8>>,
    pub blow: Option<(u64, Blow)>,
    pub steps: u64,
    pub full: bool,
    /// Set at the crash.
    pub dead: Cancel,
}

pub static DISK: Mutex<Option<Disk>> = Mutex::new(None);

pub fn with<T>(look: impl FnOnce(&mut Disk) -> T) -> T {
    look(DISK.lock().get_or_insert_default())
}

impl Disk {
    /// All that is below `root` now is durable.
    pub fn watch(root: &Path, ignored: Option<String>) -> io::Result<Self> {
        let mut disk = Self { root: root.to_owned(), ignored, ..Self::default() };
        let mut folders = vec![root.to_owned()];
        while let Some(folder) = folders.pop() {
            folders.extend(disk.list(&folder)?);
        }
        for (path, (inode, _)) in &disk.names {
            disk.contents.insert(*inode, fs::read(path)?);
        }
        Ok(disk)
    }

    /// Makes a folder's names durable, and returns the folders in it.
    fn list(&mut self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.names.retain(|path, _| path.parent() != Some(folder));
        let mut folders = Vec::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.is_dir() {
                folders.extend(
                    (!NOT_MODELLED.iter().any(|name| path.ends_with(name))).then_some(path),
                );
            } else if let Ok(file) = File::open(&path) {
                self.names.insert(path, (file.metadata()?.ino(), Arc::new(file)));
            }
        }
        Ok(folders)
    }

    /// Counts a durable step, and says whether it is to take effect.
    pub fn step(&mut self) -> bool {
        if self.dead.is_set() {
            return false;
        }
        self.steps += 1;
        match self.blow.take_if(|(at, _)| *at <= self.steps).map(|(_, blow)| blow) {
            Some(Blow::DiskFull) => self.full = true,
            Some(blow) => {
                self.dead.set();
                return blow == Blow::CrashAfter;
            }
            None => {}
        }
        true
    }

    fn sync(&mut self, descriptor: c_int) -> io::Result<()> {
        let open = PathBuf::from(format!("/proc/self/fd/{descriptor}"));
        let path = fs::read_link(&open)?;
        let is_watched = path.starts_with(&self.root)
            && !path.iter().any(|name| NOT_MODELLED.iter().any(|other| name == *other));
        if !is_watched
            || !self.step()
            || self.ignored.as_ref().is_some_and(|text| path.to_string_lossy().contains(text))
        {
            return Ok(());
        } else if self.full {
            return Err(io::ErrorKind::StorageFull.into());
        } else if open.is_dir() {
            return self.list(&path).map(drop);
        }
        self.contents.insert(open.metadata()?.ino(), fs::read(&open)?);
        Ok(())
    }

    /// Writes what is durable below another root.
    pub fn recover(&self, root: &Path) -> io::Result<()> {
        for (path, (inode, _)) in &self.names {
            let path = root.join(path.strip_prefix(&self.root).map_err(io::Error::other)?);
            fs::create_dir_all(path.with_file_name(""))?;
            fs::write(path, self.contents.get(inode).map_or(&[][..], Vec::as_slice))?;
        }
        Ok(())
    }
}

// SAFETY: it has the signature and the contract of the function that it replaces.
#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    let Err(error) = DISK.lock().as_mut().map_or(Ok(()), |disk| disk.sync(descriptor)) else {
        return 0;
    };
    // SAFETY: the C library gives each thread a place for errno that lives as long as the thread.
    unsafe { *libc::__errno_location() = error.raw_os_error().unwrap_or(libc::ENOSPC) };
    -1
}

// SAFETY: likewise.
#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    fsync(descriptor)
}
