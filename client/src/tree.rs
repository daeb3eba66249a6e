//! Reaches folders below a root without ever following a link, however long their paths.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    sync::Arc,
};

use entail_codec::entry::EntryPath;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat, openat2};

/// What one system call takes, less the NUL.
const MAX_PATH_BYTES: usize = 4095;

pub struct Tree {
    root: Arc<OwnedFd>,
    /// The folder last asked for.
    open: Option<(Vec<u8>, OwnedFd)>,
}

impl Clone for Tree {
    fn clone(&self) -> Self {
        Self { root: self.root.clone(), open: None }
    }
}

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

impl Tree {
    /// The root is the user's own choice, and may be a link.
    pub fn open(root: &Path) -> io::Result<Self> {
        Ok(Self { root: Arc::new(rustix::fs::open(root, FOLDER, Mode::empty())?), open: None })
    }

    pub fn folder(&mut self, path: &[u8]) -> io::Result<BorrowedFd<'_>> {
        if path.is_empty() {
            return Ok(self.root.as_fd());
        }
        let open = match self.open.take() {
            Some(open) if open.0 == path => open,
            _ => (path.to_vec(), descend(self.root.as_fd(), path)?),
        };
        Ok(self.open.insert(open).1.as_fd())
    }

    /// The folder that holds `path`, and its name there.
    pub fn parent<'p>(&mut self, path: &'p EntryPath) -> io::Result<(BorrowedFd<'_>, &'p [u8])> {
        let (folder, name) = path.split();
        Ok((self.folder(folder)?, if name.is_empty() { b"." } else { name }))
    }

    /// Opens for reading. It does not wait if a pipe has taken the place of a file.
    pub fn read(&mut self, path: &EntryPath) -> io::Result<std::fs::File> {
        let (folder, name) = self.parent(path)?;
        let flags =
            OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(openat(folder, name, flags, Mode::empty())?.into())
    }
}

fn descend(from: BorrowedFd<'_>, path: &[u8]) -> io::Result<OwnedFd> {
    let step = |path| {
        openat2(
            from,
            path,
            FOLDER,
            Mode::empty(),
            ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
        )
    };
    match path.get(..=MAX_PATH_BYTES).and_then(|head| head.iter().rposition(|&byte| byte == b'/')) {
        Some(slash) => descend(step(&path[..slash])?.as_fd(), &path[slash + 1..]),
        None => Ok(step(path)?),
    }
}
