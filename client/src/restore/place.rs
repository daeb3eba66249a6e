//! Gives things their names in the destination. Nothing here follows a link, and nothing replaces
//! what is there unless told to.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::fd::{AsFd, BorrowedFd},
};

use entail_codec::entry::{Entry, EntryPath, Kind};
use entail_wave::Cancel;
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags},
    io::Errno,
};
use sha2::{Digest, Sha256};

use crate::{
    attributes::{Handle, Stat},
    content::Hasher,
    tree::Tree,
};

const DRAFT_PREFIX: &str = ".entail-";

#[derive(Clone)]
pub struct Destination {
    pub tree: Tree,
    pub overwrite: bool,
}

fn in_the_way() -> io::Error {
    io::Error::other("something else has its name; move that away, or add --overwrite")
}

/// The name under which something is made. A later run arrives at the same one, and so clears away
/// what a killed run left.
fn draft_name(name: &[u8]) -> String {
    format!("{DRAFT_PREFIX}{}.part", hex::encode(&Sha256::digest(name)[..12]))
}

pub fn is_draft(name: &[u8]) -> bool {
    name.starts_with(DRAFT_PREFIX.as_bytes())
}

/// Makes something under its draft name, in place of any leftover.
fn draft<T>(
    folder: BorrowedFd<'_>,
    name: &[u8],
    make: impl Fn(&str) -> rustix::io::Result<T>,
) -> io::Result<T> {
    let draft = draft_name(name);
    Ok(match make(&draft) {
        Err(Errno::EXIST) => {
            fs::unlinkat(folder, &draft, AtFlags::empty()).and_then(|()| make(&draft))
        }
        made => made,
    }?)
}

impl Destination {
    /// Returns whether the folder is new. Until its own mode is applied, it is private and writable.
    pub fn make_folder(&mut self, path: &EntryPath, mode: u32) -> io::Result<bool> {
        let (overwrite, (folder, name)) = (self.overwrite, self.parent(path)?);
        let make = || fs::mkdirat(folder, name, Mode::from_raw_mode(mode));
        match make() {
            Err(Errno::EXIST) => {}
            made => return Ok(made.map(|()| true)?),
        }
        let there = Stat::at(folder, name)?;
        if there.kind == FileType::Directory {
            if there.mode & 0o300 != 0o300 {
                fs::fchmod(self.tree.read(path)?, Mode::from_raw_mode(there.mode | 0o700)).ok();
            }
            return Ok(false);
        }
        if !overwrite {
            return Err(in_the_way());
        }
        fs::unlinkat(folder, name, AtFlags::empty())?;
        Ok(make().map(|()| true)?)
    }

    /// Makes the folders above a path that have no entries of their own, if they are missing.
    fn parent<'p>(&mut self, path: &'p EntryPath) -> io::Result<(BorrowedFd<'_>, &'p [u8])> {
        if self.tree.parent(path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            let mut above = EntryPath::default();
            for name in path.split().0.split(|&byte| byte == b'/') {
                match fs::mkdirat(self.tree.folder(&above.0)?, name, Mode::from_raw_mode(0o777)) {
                    Ok(()) | Err(Errno::EXIST) => above = above.join(name),
                    Err(errno) => return Err(errno.into()),
                }
            }
        }
        self.tree.parent(path).map_err(|error| match Errno::from_io_error(&error) {
            Some(Errno::LOOP | Errno::NOTDIR) => {
                io::Error::other("a link or a file has the name of a folder above it")
            }
            _ => error,
        })
    }

    /// Whether the destination already has a file or a symlink. An error if it cannot be given it.
    pub fn has(&mut self, entry: &Entry, cancel: &Cancel) -> io::Result<bool> {
        let (overwrite, (folder, name)) = (self.overwrite, self.parent(&entry.path)?);
        let there = match Stat::at(folder, name) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            there => there?,
        };
        let restamp = overwrite
            && (there.mode, there.mtime) != (entry.attributes.mode, entry.attributes.mtime);
        let same = match (&entry.kind, there.kind) {
            (_, FileType::Directory) => {
                return Err(io::Error::other("a folder has its name; move that away"));
            }
            _ if restamp => false,
            (Kind::Symlink(target), FileType::Symlink) => {
                fs::readlinkat(folder, name, Vec::new())?.as_bytes() == target
            }
            (Kind::File(content), FileType::RegularFile) if content.size == there.size => {
                Hasher::default().matches(&self.tree.read(&entry.path)?, &there, content, cancel)?
            }
            _ => false,
        };
        if same || overwrite { Ok(same) } else { Err(in_the_way()) }
    }

    /// Opens a file's draft: a new one, or the one that this run has begun.
    pub fn open_draft(&mut self, path: &EntryPath, new: bool) -> io::Result<File> {
        let (folder, name) = self.parent(path)?;
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let open = |draft: &str, flags| fs::openat(folder, draft, flags, Mode::RUSR | Mode::WUSR);
        if new {
            Ok(draft(folder, name, |draft| open(draft, flags | OFlags::CREATE | OFlags::EXCL))?
                .into())
        } else {
            Ok(open(&draft_name(name), flags)?.into())
        }
    }

    pub fn discard_draft(&mut self, path: &EntryPath) {
        if let Ok((folder, name)) = self.tree.parent(path) {
            fs::unlinkat(folder, draft_name(name), AtFlags::empty()).ok();
        }
    }

    /// Gives a draft its name.
    pub fn publish(&mut self, path: &EntryPath) -> io::Result<()> {
        let (overwrite, (folder, name)) = (self.overwrite, self.tree.parent(path)?);
        let draft = draft_name(name);
        let flags = if overwrite { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        let renamed = match fs::renameat_with(folder, &draft, folder, name, flags) {
            // NFS has no such flag, but a link is refused just as surely.
            Err(Errno::INVAL) => fs::linkat(folder, &draft, folder, name, AtFlags::empty())
                .and_then(|()| fs::unlinkat(folder, &draft, AtFlags::empty())),
            renamed => renamed,
        };
        renamed.map_err(|errno| {
            fs::unlinkat(folder, &draft, AtFlags::empty()).ok();
            if errno == Errno::EXIST { in_the_way() } else { errno.into() }
        })
    }

    /// The outer result is of the link, and the inner of its attributes.
    pub fn symlink(&mut self, entry: &Entry, target: &[u8]) -> io::Result<io::Result<()>> {
        let (folder, name) = self.parent(&entry.path)?;
        draft(folder, name, |draft| fs::symlinkat(target, folder, draft))?;
        let applied = Handle::Symlink(folder, draft_name(name).as_bytes()).apply(&entry.attributes);
        self.publish(&entry.path).map(|()| applied)
    }

    pub fn hard_link(&mut self, path: &EntryPath, to: &EntryPath) -> io::Result<()> {
        let mut other = self.tree.clone();
        let ((from, first), (folder, name)) = (other.parent(to)?, self.parent(path)?);
        draft(folder, name, |draft| fs::linkat(from, first, folder, draft, AtFlags::empty()))?;
        self.publish(path)?;
        // Renaming one name of a file onto another leaves both.
        self.discard_draft(path);
        Ok(())
    }

    pub fn stamp_folder(&mut self, entry: &Entry) -> io::Result<()> {
        let folder = self.tree.read(&entry.path)?;
        if Stat::of(&folder)?.kind != FileType::Directory {
            return Err(in_the_way());
        }
        Handle::Open(folder.as_fd()).apply(&entry.attributes)
    }
}
