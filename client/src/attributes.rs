//! What a file has besides its content: reading it, and putting it back.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use entail_codec::{
    Time,
    entry::{Attributes, Entry, Kind, Xattr},
};
use rustix::{
    fs::{self, AtFlags, FileType, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags},
    io::Errno,
};

const SET_ID: u32 = 0o6000;
/// Linux's limit on a value, and on a list of names.
const MAX_XATTR_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub kind: FileType,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub mtime: Time,
    pub ctime: Time,
    pub identity: (u64, u64),
    pub names: u32,
    pub sparse: bool,
}

impl From<fs::Stat> for Stat {
    fn from(stat: fs::Stat) -> Self {
        Self {
            kind: FileType::from_raw_mode(stat.st_mode),
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
            size: stat.st_size as u64,
            mtime: Time { seconds: stat.st_mtime, nanoseconds: stat.st_mtime_nsec as u32 },
            ctime: Time { seconds: stat.st_ctime, nanoseconds: stat.st_ctime_nsec as u32 },
            identity: (stat.st_dev, stat.st_ino),
            names: stat.st_nlink as u32,
            sparse: stat.st_blocks.saturating_mul(512) < stat.st_size,
        }
    }
}

impl Stat {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Ok(fs::fstat(file)?.into())
    }

    pub fn at(folder: BorrowedFd<'_>, name: &[u8]) -> io::Result<Self> {
        Ok(fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.into())
    }

    pub fn link(&self) -> Option<(u64, u64)> {
        (self.kind == FileType::RegularFile && self.names > 1).then_some(self.identity)
    }

    /// Whether this is what `entry` was made from, untouched since.
    pub fn is_still(&self, entry: &Entry) -> bool {
        let same_kind = match (&entry.kind, self.kind) {
            (Kind::File(content), FileType::RegularFile) => content.size == self.size,
            (Kind::Directory, FileType::Directory) | (Kind::Symlink(_), FileType::Symlink) => true,
            _ => false,
        };
        let Attributes { mtime, ctime, inode, .. } = entry.attributes;
        same_kind && (mtime, ctime, inode) == (self.mtime, Some(self.ctime), self.identity.1)
    }

    /// How long until any further change must get a later ctime. `None` if it lies in the future.
    pub fn unsettled_for(&self) -> Option<Duration> {
        // Kernels stamp files from a clock that ticks at 100 Hz or more; FAT counts in twos.
        let tick = Duration::from_millis(if self.ctime.nanoseconds == 0 { 2000 } else { 20 });
        let changed = SystemTime::UNIX_EPOCH
            + Duration::new(self.ctime.seconds.max(0) as u64, self.ctime.nanoseconds);
        Some(tick.saturating_sub(changed.elapsed().ok()?))
    }

    pub fn attributes(&self, xattrs: Vec<Xattr>) -> Attributes {
        let ctime = (self.unsettled_for() == Some(Duration::ZERO)).then_some(self.ctime);
        let Self { mode, uid, gid, mtime, .. } = *self;
        Attributes {
            mode,
            uid,
            gid,
            mtime,
            ctime,
            inode: self.identity.1,
            device: self.link().map(|(device, _)| device),
            xattrs,
        }
    }
}

/// A file or folder that is open, or a symlink, which cannot be.
#[derive(Clone, Copy)]
pub enum Handle<'a> {
    Open(BorrowedFd<'a>),
    Symlink(BorrowedFd<'a>, &'a [u8]),
}

/// The calls for a symlink's extended attributes take only a path.
fn proc_path(folder: BorrowedFd<'_>, name: &[u8]) -> Vec<u8> {
    [format!("/proc/self/fd/{}/", folder.as_raw_fd()).as_bytes(), name].concat()
}

/// Nearly every list and value is short, and the kernel allocates as much room as it is offered.
fn sized(call: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> rustix::io::Result<Vec<u8>> {
    let fill = |room: &mut [u8]| call(room).map(|length| room[..length].to_vec());
    match fill(&mut [0; 256]) {
        Err(Errno::RANGE) => fill(&mut vec![0; MAX_XATTR_BYTES]),
        filled => filled,
    }
}

impl Handle<'_> {
    pub fn xattrs(self) -> io::Result<Vec<Xattr>> {
        let names = sized(|room| match self {
            Self::Open(file) => fs::flistxattr(file, room),
            Self::Symlink(folder, name) => fs::llistxattr(proc_path(folder, name), room),
        });
        let names = names
            .or_else(|errno| if errno == Errno::NOTSUP { Ok(Vec::new()) } else { Err(errno) })?;
        let read = |key: &[u8]| {
            let value = sized(|room| match self {
                Self::Open(file) => fs::fgetxattr(file, key, room),
                Self::Symlink(folder, name) => fs::lgetxattr(proc_path(folder, name), key, room),
            });
            Ok(Xattr { name: key.to_vec(), value: value? })
        };
        let mut xattrs = names
            .split(|&byte| byte == 0)
            .filter(|key| !key.is_empty())
            .map(read)
            .collect::<io::Result<Vec<_>>>()?;
        xattrs.sort();
        Ok(xattrs)
    }

    /// Applies all that it can, and returns the first failure. The order matters: a change of owner
    /// clears set-id bits and capabilities, and a mode may forbid what follows.
    pub fn apply(self, attributes: &Attributes) -> io::Result<()> {
        static USER: LazyLock<(Uid, Gid)> =
            LazyLock::new(|| (rustix::process::geteuid(), rustix::process::getegid()));
        let (uid, gid) =
            (Uid::from_raw_unchecked(attributes.uid), Gid::from_raw_unchecked(attributes.gid));
        let mut result = match self {
            _ if !USER.0.is_root() => Ok(()),
            Self::Open(file) => fs::fchown(file, Some(uid), Some(gid)),
            Self::Symlink(folder, name) => {
                fs::chownat(folder, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)
            }
        };
        // A program that ran as its owner must not come to run as someone else.
        let owned = if USER.0.is_root() { result.is_ok() } else { *USER == (uid, gid) };
        for Xattr { name: key, value } in &attributes.xattrs {
            let set = match self {
                Self::Open(file) => fs::fsetxattr(file, &key[..], value, XattrFlags::empty()),
                Self::Symlink(folder, name) => {
                    fs::lsetxattr(proc_path(folder, name), &key[..], value, XattrFlags::empty())
                }
            };
            let for_root = key.starts_with(b"security.") || key.starts_with(b"trusted.");
            result = result.and(if for_root && !USER.0.is_root() { Ok(()) } else { set });
        }
        let mode = Mode::from_raw_mode(attributes.mode & if owned { !0 } else { !SET_ID });
        let times = Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: fs::UTIME_OMIT },
            last_modification: Timespec {
                tv_sec: attributes.mtime.seconds,
                tv_nsec: attributes.mtime.nanoseconds.into(),
            },
        };
        Ok(result.and(match self {
            Self::Open(file) => fs::fchmod(file, mode).and(fs::futimens(file, &times)),
            Self::Symlink(folder, name) => {
                fs::utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)
            }
        })?)
    }
}
