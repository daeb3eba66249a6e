//! Walks folders that a program writes to. It may be swapping a folder for a link at that very moment, so
//! every step is taken from an open folder, and no link is ever followed.

use std::{
    ffi::OsStr,
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, Read},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::error::{At, Error};

pub const DEPTH_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFile {
    /// Below the output folder, with `/` between its parts.
    pub path: String,
    pub bytes: u64,
}

/// A path to whatever `handle` is open on, wherever that has been moved.
pub fn path_of(handle: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

/// Something in a folder, held so that it cannot be replaced.
pub struct Found<'a> {
    pub path: &'a Path,
    pub metadata: &'a Metadata,
    handle: &'a File,
}

pub enum Stop {
    TooDeep(PathBuf),
    Unreadable(PathBuf, io::Error),
    /// The visitor has seen enough.
    Enough,
}

/// Visits everything below `root`, each folder before what it holds.
pub fn walk(root: &Path, visit: &mut dyn FnMut(Found) -> Result<(), Stop>) -> Result<(), Stop> {
    descend(root, &mut PathBuf::new(), 1, visit)
}

fn descend(
    folder: &Path,
    path: &mut PathBuf,
    depth: usize,
    visit: &mut dyn FnMut(Found) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let unreadable = |path: &Path, cause| Stop::Unreadable(path.into(), cause);
    let hold = |name: &OsStr| -> io::Result<(File, Metadata)> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle: OwnedFd = rustix::fs::open(folder.join(name), flags, Mode::empty())?;
        let handle = File::from(handle);
        handle.metadata().map(|metadata| (handle, metadata))
    };
    for entry in fs::read_dir(folder).map_err(|cause| unreadable(path, cause))? {
        let found = entry.and_then(|entry| Ok((hold(&entry.file_name())?, entry.file_name())));
        let ((handle, metadata), name) = match found {
            Err(gone) if gone.kind() == ErrorKind::NotFound => continue,
            found => found.map_err(|cause| unreadable(path, cause))?,
        };
        path.push(name);
        if depth > DEPTH_MAX {
            return Err(Stop::TooDeep(path.clone()));
        }
        visit(Found { path, metadata: &metadata, handle: &handle })?;
        if metadata.is_dir() {
            descend(&path_of(&handle), path, depth + 1, visit)?;
        }
        path.pop();
    }
    Ok(())
}

impl Found<'_> {
    /// Gives a file or a folder ordinary permissions: readable, and not set-user-id.
    pub fn tame(&self) -> Result<(), Stop> {
        let executable = self.metadata.is_dir() || self.metadata.mode() & 0o100 != 0;
        let mode = if executable { 0o755 } else { 0o644 };
        if self.metadata.is_symlink() || self.metadata.mode() & 0o7777 == mode {
            return Ok(());
        }
        fs::set_permissions(path_of(self.handle), Permissions::from_mode(mode))
            .map_err(|cause| Stop::Unreadable(self.path.into(), cause))
    }

    fn copy_to(&self, target: &Path) -> io::Result<()> {
        let modified = self.metadata.modified()?;
        let mut copy = File::create_new(target)?;
        io::copy(&mut File::open(path_of(self.handle))?.take(self.metadata.len()), &mut copy)?;
        copy.set_permissions(Permissions::from_mode(0o644 | self.metadata.mode() & 0o111))?;
        copy.set_modified(modified)
    }
}

/// Copies the regular files and folders of `scratch`, with their times, to the new folder `copy`.
///
/// This is the only safe way to read the scratch of a running program, which could otherwise lead the
/// reader through a link to any file of the host.
pub fn snapshot(scratch: &Path, copy: &Path) -> Result<(), Error> {
    fs::create_dir(copy).at("create", copy)?;
    let walked = walk(scratch, &mut |found| {
        let target = copy.join(found.path);
        let copied = match found.metadata {
            kind if kind.is_dir() => fs::create_dir(target),
            kind if kind.is_file() => found.copy_to(&target),
            _ => Ok(()),
        };
        match copied {
            // A name that is made again during the walk can be listed twice.
            Err(twice) if twice.kind() == ErrorKind::AlreadyExists => Ok(()),
            copied => copied.map_err(|cause| Stop::Unreadable(found.path.into(), cause)),
        }
    });
    match walked {
        Ok(()) | Err(Stop::Enough) => Ok(()),
        Err(Stop::Unreadable(path, cause)) => Err(cause).at("copy", scratch.join(path)),
        Err(Stop::TooDeep(path)) => {
            Err(Error::Invalid(format!("{} is over {DEPTH_MAX} folders deep", path.display())))
        }
    }
}
