//! One file of a source: read, hashed, and sent unless the collection has its content.

use std::{
    fs::File,
    io,
    ops::Range,
    os::{fd::AsFd, unix::fs::FileExt},
};

use entail_api::{Commit, Error};
use entail_codec::entry::{Content, Entry, EntryPath, Kind, Probe};
use rustix::fs::FileType;

use super::{
    Archived, Job, Task,
    pour::{Outlet, Pour, block_digest},
    reuse,
};
use crate::{
    attributes::{Handle, Stat},
    content::{Hasher, Layout, find_holes},
    tree::Tree,
};

/// Why a path got no entry.
pub enum Trouble {
    /// Only this path is affected.
    Source(io::Error),
    Fatal(Error),
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Source(if error.kind() == io::ErrorKind::UnexpectedEof { changed() } else { error })
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

fn changed() -> io::Error {
    io::Error::other("it changed while it was being read")
}

/// A file of which the first block has been read.
pub struct Opened<'a> {
    job: &'a Job<'a>,
    commit: &'a dyn Commit,
    task: &'a Task,
    /// With no content yet.
    pub entry: Entry,
    pub split: usize,
    stat: Stat,
    holes: Vec<Range<u64>>,
    body: Body,
    /// Of its SHA-256 if that is known, and otherwise of its first block.
    pub probe: Probe,
}

enum Body {
    /// It is no more than a block, and is all here.
    Small {
        bytes: Vec<u8>,
        sha256: [u8; 32],
    },
    Large(File),
}

impl<'a> Opened<'a> {
    pub fn open(
        job: &'a Job<'a>,
        commit: &'a dyn Commit,
        tree: &mut Tree,
        task: &'a Task,
        mut entry: Entry,
    ) -> Result<Self, Trouble> {
        let split = commit.terms().policy.split_of(&entry).map_err(io::Error::other)?;
        let file = tree.read(&task.source)?;
        let stat = Stat::of(&file)?;
        if stat.kind != FileType::RegularFile {
            return Err(changed().into());
        }
        // Any change after this wait shows in the ctime, and any before it is read.
        stat.unsettled_for()
            .into_iter()
            .filter(|wait| !wait.is_zero())
            .for_each(std::thread::sleep);
        entry.attributes = stat.attributes(Handle::Open(file.as_fd()).xattrs()?);
        let (holes, block_bytes) = (find_holes(&file, &stat)?, Content::block_bytes(stat.size));
        let (layout, mut hasher) = (Layout::new(stat.size, &holes), hasher(job, &task.source));
        let is_small = layout.data_bytes <= block_bytes;
        let mut bytes = vec![0; layout.data_bytes.min(block_bytes) as usize];
        let mut reader = Reader {
            job,
            file: &file,
            layout: &layout,
            hasher: is_small.then_some(&mut hasher),
            at: 0,
        };
        while (reader.at as usize) < bytes.len() {
            reader.read(&mut bytes[reader.at as usize..])?;
        }
        let unit = reuse::unit(commit, &entry);
        let (probe, body) = if is_small {
            let sha256 = verify(job, &task.source, (&file, &stat), hasher)?;
            job.client.progress.advance(stat.size);
            (Probe::new(stat.size, &sha256, unit), Body::Small { bytes, sha256 })
        } else {
            (Probe::new(stat.size, &block_digest(blake3::hash(&bytes)), unit), Body::Large(file))
        };
        Ok(Self { job, commit, task, entry, split, stat, holes, body, probe })
    }

    /// What its path has now, or had in a run that was cut short, if that may stand as it is.
    fn stored(&self) -> Option<&'a Content> {
        let known = self.task.known.as_deref()?;
        let in_place = |old: &&Entry| {
            self.commit.terms().policy.split_of(old).ok().is_none_or(|split| split == self.split)
        };
        let committed =
            known.committed.as_ref().map(|(_, entry)| entry).filter(|_| !self.job.options.resend);
        known
            .drafted
            .as_ref()
            .filter(|entry| self.stat.is_still(entry))
            .or(committed)
            .filter(in_place)?
            .content()
    }

    /// Its content, if that is known with nothing sent and nothing asked.
    pub fn at_once(&self) -> Option<Content> {
        let Body::Small { bytes, sha256 } = &self.body else { return None };
        let empty = || Content {
            size: self.stat.size,
            sha256: *sha256,
            holes: self.holes.clone(),
            ..Content::default()
        };
        self.stored()
            .filter(|stored| stored.sha256 == *sha256)
            .cloned()
            .or(bytes.is_empty().then(empty))
    }

    /// `found` has its probe. Returns the content, and the number of an object that is still to be
    /// added to its parts.
    pub fn store(
        &self,
        batch: u64,
        found: Option<&Content>,
        outlet: &mut Outlet<'_>,
        report: &mut Archived,
    ) -> Result<(Content, Option<usize>), Trouble> {
        let file = match &self.body {
            Body::Large(file) => file,
            Body::Small { bytes, sha256 } => {
                if let Some(found) = found.filter(|found| found.sha256 == *sha256) {
                    report.reused_bytes += bytes.len() as u64;
                    return Ok((found.clone(), None));
                }
                outlet.outbox()?.write(bytes).map_err(Error::from)?;
                report.sent_bytes += bytes.len() as u64;
                let content = Content {
                    size: self.stat.size,
                    sha256: *sha256,
                    holes: self.holes.clone(),
                    ..Content::default()
                };
                return Ok((content, outlet.end_object()?));
            }
        };
        let (stored, old) = (
            self.stored(),
            self.task.known.as_ref().and_then(|known| Some(&known.committed.as_ref()?.1)),
        );
        let earlier = reuse::earlier(self.commit, &self.entry, old).filter(|_| stored.is_some());
        let base = earlier
            .map(|probe| self.commit.find(&[probe]))
            .transpose()?
            .and_then(|mut found| found.pop()?);
        // One pass against the earlier version finds out whether it is the same, and sends what is not.
        let is_base =
            |other: &Content| base.as_ref().is_some_and(|base| base.sha256 == other.sha256);
        let stored = stored.filter(|stored| stored.size == self.stat.size);
        if stored.into_iter().chain(found).any(|other| !is_base(other)) {
            let (layout, mut hasher) =
                (Layout::new(self.stat.size, &self.holes), hasher(self.job, &self.task.source));
            hasher.read(file, &layout, 0..layout.data_bytes, self.job.client.cancel)?;
            let sha256 = verify(self.job, &self.task.source, (file, &self.stat), hasher)?;
            let whole = Probe::new(self.stat.size, &sha256, reuse::unit(self.commit, &self.entry));
            let others = self.commit.find(&[whole])?;
            if let Some(same) = stored
                .into_iter()
                .chain(found)
                .chain(others.iter().flatten())
                .find(|other| other.sha256 == sha256)
            {
                report.reused_bytes += if stored == Some(same) { 0 } else { layout.data_bytes };
                self.job.client.progress.advance(self.stat.size);
                return Ok((same.clone(), None));
            }
        }
        let content = self.send(batch, file, base.as_ref(), outlet, report)?;
        if let Some(stored) =
            stored.filter(|stored| stored.sha256 == content.sha256 && stored.holes == content.holes)
        {
            report.reused_bytes = report.reused_bytes.saturating_sub(content.data_bytes());
            return Ok((stored.clone(), None));
        }
        Ok((content, None))
    }

    fn send(
        &self,
        batch: u64,
        file: &File,
        base: Option<&Content>,
        outlet: &mut Outlet<'_>,
        report: &mut Archived,
    ) -> Result<Content, Trouble> {
        let Self { job, commit, task, entry, stat, .. } = self;
        let (layout, cancel) = (Layout::new(stat.size, &self.holes), job.client.cancel);
        // Only a file that the walk found to be large has its batch to itself.
        let alone =
            task.stat.is_some_and(|walked| walked.size > commit.terms().object_bytes.into());
        let same_file = |point: &&Entry| {
            alone && point.attributes == entry.attributes && entry.attributes.ctime.is_some()
        };
        let mut points = Vec::from_iter(
            task.known.iter().flat_map(|known| &known.checkpoints).take_while(same_file),
        );
        let (mut pour, mut hasher) = (Pour::new(stat.size, base), hasher(job, &task.source));
        let mut reader = Reader { job, file, layout: &layout, hasher: Some(&mut hasher), at: 0 };
        let mut block = vec![0; if points.is_empty() { 0 } else { pour.block_bytes }];
        for so_far in points.clone().into_iter().filter_map(Entry::content) {
            for _ in 0..so_far.stored_bytes() / block.len() as u64 {
                let mut filled = 0;
                while let bytes @ 1.. = reader.read(&mut block[filled..])? {
                    filled += bytes;
                }
                pour.blocks.push(block_digest(blake3::hash(&block)));
            }
            pour.keep(&so_far.parts);
            if reader.so_far()? != (so_far.size, so_far.sha256) {
                (pour, hasher, points) =
                    (Pour::new(stat.size, base), self::hasher(job, &task.source), Vec::new());
                reader = Reader { job, file, layout: &layout, hasher: Some(&mut hasher), at: 0 };
                break;
            }
        }
        points.iter().zip(0..).try_for_each(|(point, at)| commit.checkpoint(batch, at, point))?;
        report.resumed_bytes += reader.at;
        job.client.progress.advance(stat.size - layout.data_bytes + reader.at);
        for number in points.len() as u32.. {
            let mut read = |room: &mut [u8]| {
                reader.read(room).inspect(|&bytes| job.client.progress.advance(bytes as u64))
            };
            let parts = pour.stretch(outlet, &mut read, report)?;
            if reader.at == layout.data_bytes {
                break;
            } else if alone {
                let (size, sha256) = reader.so_far()?;
                let kind = Kind::File(Content { size, sha256, parts, ..Content::default() });
                commit.checkpoint(batch, number, &Entry { kind, ..entry.clone() })?;
            }
        }
        cancel.check().map_err(Error::from)?;
        Ok(pour.finish(
            stat.size,
            verify(job, &task.source, (file, stat), hasher)?,
            self.holes.clone(),
        ))
    }
}

/// Reads a file's stored bytes from the front.
struct Reader<'a> {
    job: &'a Job<'a>,
    file: &'a File,
    layout: &'a Layout,
    hasher: Option<&'a mut Hasher>,
    at: u64,
}

impl Reader<'_> {
    fn read(&mut self, room: &mut [u8]) -> Result<usize, Trouble> {
        self.job.go_on()?;
        let (position, bytes @ 1..) = self.layout.stretch(self.at, room.len()) else {
            return Ok(0);
        };
        self.file.read_exact_at(&mut room[..bytes], position)?;
        self.hasher.iter_mut().try_for_each(|hasher| {
            hasher.update(position, &room[..bytes], self.job.client.cancel)
        })?;
        self.at += bytes as u64;
        Ok(bytes)
    }

    /// How much of the file it has hashed, and the SHA-256 of that.
    fn so_far(&mut self) -> io::Result<(u64, [u8; 32])> {
        let hasher = self.hasher.as_mut().expect("only a reader that hashes is asked");
        Ok((hasher.position, hasher.sha256(hasher.position, self.job.client.cancel)?))
    }
}

fn hasher(job: &Job<'_>, source: &EntryPath) -> Hasher {
    let mut hasher = Hasher::default();
    hasher.also = job.options.checksums.as_ref().and_then(|sums| sums.get(source)?.hasher());
    hasher
}

/// Returns the SHA-256 of a file that has been read to its end, if it has not changed and is what any
/// manifest says.
fn verify(
    job: &Job<'_>,
    source: &EntryPath,
    (file, stat): (&File, &Stat),
    mut hasher: Hasher,
) -> io::Result<[u8; 32]> {
    let sha256 = hasher.sha256(stat.size, job.client.cancel)?;
    if Stat::of(file).map(|now| Stat { sparse: stat.sparse, ..now })? != *stat {
        return Err(changed());
    }
    let expected = job.options.checksums.as_ref().and_then(|sums| sums.get(source));
    expected.map(|expected| expected.check(&sha256, hasher.also)).transpose().map(|_| sha256)
}
