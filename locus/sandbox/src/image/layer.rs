//! Lays one tar over a folder. The kernel resolves every path as if that folder were `/`, so a link can
//! lead nowhere else.

use std::{
    cell::Cell,
    collections::HashSet,
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, BufRead, BufReader, ErrorKind, Read},
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::PermissionsExt},
    },
    path::{Component, Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use rustix::{
    fs::{Mode, OFlags, ResolveFlags},
    io::Errno,
};
use tar::EntryType;

use super::ImageLimits;
use crate::{
    error::{At, Error},
    rationed::Rationed,
    tree::{DEPTH_MAX, path_of},
};

const HEADER_BYTES_MAX: u64 = 1 << 20;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// From the OCI image specification, "Whiteouts".
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE_WHITEOUT: &str = ".wh..wh..opq";

pub struct Root {
    folder: File,
    limits: ImageLimits,
    bytes: u64,
    entries: u64,
    /// What the present layer has written, which its own whiteouts spare.
    fresh: HashSet<PathBuf>,
}

pub fn open_within(root: &File, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let (path, resolve) = (Path::new(".").join(path), ResolveFlags::IN_ROOT);
    loop {
        match rustix::fs::openat2(root, &path, flags | OFlags::CLOEXEC, Mode::empty(), resolve) {
            // A rename or a mount anywhere on the machine, while a link's `..` was being followed.
            Err(Errno::AGAIN) => {}
            opened => return Ok(opened?),
        }
    }
}

fn refusal(text: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, text.into())
}

fn relative(path: &Path) -> io::Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(refusal("a path may not hold '..'"));
    }
    let parts = path.components().filter(|part| matches!(part, Component::Normal(_)));
    if parts.clone().count() > DEPTH_MAX {
        return Err(refusal(format!("a path may be {DEPTH_MAX} folders deep at most")));
    }
    Ok(parts.collect())
}

fn remove(place: &Path) -> io::Result<()> {
    match fs::remove_file(place) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(place),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn is_folder(place: &Path) -> bool {
    place.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn decompressed(file: File) -> io::Result<Box<dyn Read>> {
    let mut source = BufReader::with_capacity(1 << 18, file);
    Ok(match source.fill_buf()? {
        head if head.starts_with(GZIP_MAGIC) => {
            Box::new(flate2::bufread::MultiGzDecoder::new(source))
        }
        head if head.starts_with(ZSTD_MAGIC) => Box::new(zstd::Decoder::with_buffer(source)?),
        _ => Box::new(source),
    })
}

impl Root {
    pub fn open(path: &Path, limits: ImageLimits) -> Result<Self, Error> {
        let folder = File::open(path).at("open", path)?;
        Ok(Self { folder, limits, bytes: 0, entries: 0, fresh: HashSet::new() })
    }

    pub fn apply(&mut self, layer: File) -> Result<(), Error> {
        // The tar crate's messages quote a bad header, which can be any bytes.
        let not_tar = |cause: io::Error| {
            let cause: String = cause.to_string().chars().take(60).collect();
            Error::Image(format!("it is not a whole tar, plain, gzip or zstd: {cause:?}"))
        };
        self.fresh.clear();
        let left_bytes = &Cell::new(HEADER_BYTES_MAX);
        let inner = decompressed(layer).map_err(not_tar)?;
        let complaint = "a header is longer than 1 MiB";
        let mut archive = tar::Archive::new(Rationed { inner, left_bytes, complaint });
        for entry in archive.entries().map_err(not_tar)? {
            let mut entry = entry.map_err(not_tar)?;
            left_bytes.set(u64::MAX);
            let path = entry.path().map_err(not_tar)?.into_owned();
            self.place(&path, &mut entry).map_err(|cause| match cause.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                    Error::Io { action: "unpack", path, cause }
                }
                _ => Error::Image(format!("{path:.200?}: {cause}")),
            })?;
            left_bytes.set(HEADER_BYTES_MAX);
        }
        // A compressed stream's checksum comes after the tar's end.
        let mut rest = archive.into_inner().inner.take(HEADER_BYTES_MAX);
        io::copy(&mut rest, &mut io::sink()).map(drop).map_err(not_tar)
    }

    fn count(&mut self, bytes: u64) -> io::Result<()> {
        (self.entries, self.bytes) = (self.entries + 1, self.bytes.saturating_add(bytes));
        let ImageLimits { bytes, entries } = self.limits;
        if self.entries > entries {
            Err(refusal(format!("the image has more than its limit of {entries} entries")))
        } else if self.bytes > bytes {
            Err(refusal(format!("the image unpacks to more than its limit of {bytes} bytes")))
        } else {
            Ok(())
        }
    }

    fn place(&mut self, path: &Path, entry: &mut tar::Entry<impl Read>) -> io::Result<()> {
        self.count(entry.size())?;
        let (path, kind) = (relative(path)?, entry.header().entry_type());
        if let (Some(parent), Some(name)) = (path.parent(), path.file_name())
            && !kind.is_pax_global_extensions()
        {
            let folder = self.folder(parent)?;
            let folder = path_of(&folder);
            self.fresh.extend(path.ancestors().map(PathBuf::from));
            if name == OPAQUE_WHITEOUT {
                self.hide_within(&folder, parent)?;
            } else if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
                if matches!(hidden, b"" | b"." | b"..") {
                    return Err(refusal("a whiteout must name a file"));
                }
                let hidden = OsStr::from_bytes(hidden);
                self.hide(&folder.join(hidden), &parent.join(hidden))?;
            } else {
                self.write(&folder.join(name), entry)?;
            }
        }
        io::copy(entry, &mut io::sink()).map(drop)
    }

    fn write(&self, place: &Path, entry: &mut tar::Entry<impl Read>) -> io::Result<()> {
        let kind = entry.header().entry_type();
        if kind.is_dir() && is_folder(place) {
            return Ok(());
        }
        remove(place)?;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory => make_folder(place),
            EntryType::Symlink => std::os::unix::fs::symlink(target, place),
            EntryType::Link => {
                let original = relative(&target)?;
                let original =
                    open_within(&self.folder, &original, OFlags::PATH | OFlags::NOFOLLOW)?;
                let (here, follow) = (rustix::fs::CWD, rustix::fs::AtFlags::SYMLINK_FOLLOW);
                Ok(rustix::fs::linkat(here, path_of(&original), here, place, follow)?)
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mut file = io::BufWriter::with_capacity(1 << 16, File::create_new(place)?);
                if io::copy(entry, &mut file)? != entry.size() {
                    return Err(refusal("the tar ends in the middle of it"));
                }
                let (file, header) = (file.into_inner()?, entry.header());
                file.set_permissions(Permissions::from_mode(header.mode()? & 0o755 | 0o400))?;
                // Python trusts its compiled files only while their sources keep their times.
                let since_epoch = Duration::from_secs(header.mtime().unwrap_or_default());
                file.set_modified(UNIX_EPOCH.checked_add(since_epoch).unwrap_or(UNIX_EPOCH))
            }
            _ => Ok(()),
        }
    }

    /// Opens a folder, and makes it first if the tar has not.
    fn folder(&mut self, path: &Path) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        match (open_within(&self.folder, path, flags), path.parent(), path.file_name()) {
            (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
                self.count(0)?;
                let parent = self.folder(parent)?;
                make_folder(&path_of(&parent).join(name)).map_err(|error| match error.kind() {
                    ErrorKind::AlreadyExists => refusal("it is below a link that leads nowhere"),
                    _ => error,
                })?;
                open_within(&self.folder, path, flags)
            }
            (opened, ..) => opened,
        }
    }

    /// Removes what lower layers have put at `path`.
    fn hide(&self, place: &Path, path: &Path) -> io::Result<()> {
        match self.fresh.contains(path) {
            false => remove(place),
            true if is_folder(place) => self.hide_within(place, path),
            true => Ok(()),
        }
    }

    fn hide_within(&self, place: &Path, path: &Path) -> io::Result<()> {
        fs::read_dir(place)?.try_for_each(|entry| {
            let entry = entry?;
            self.hide(&entry.path(), &path.join(entry.file_name()))
        })
    }
}

fn make_folder(place: &Path) -> io::Result<()> {
    fs::create_dir(place)?;
    fs::set_permissions(place, Permissions::from_mode(0o755))
}
