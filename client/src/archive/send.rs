//! A worker: reads, hashes and sends the files of one batch after another.

use std::{
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::FileExt},
    sync::OnceLock,
};

use entail_api::{Commit, Error, Known, Result};
use entail_codec::{
    chunk::Part,
    entry::{Attributes, Content, Entry, EntryPath, Kind},
};
use entail_wave::{Failure, Outbox};
use rustix::fs::FileType;

use super::{Archived, Job, Name, Task};
use crate::{
    attributes::{Handle, Stat},
    content::{Hasher, Layout, find_holes},
    tree::Tree,
};

/// Why a path got no entry.
enum Trouble {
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

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        Self::Fatal(failure.into())
    }
}

fn changed() -> io::Error {
    io::Error::other("it changed while it was being read")
}

pub struct Sender<'a> {
    job: &'a Job<'a>,
    commit: &'a dyn Commit,
    tree: Tree,
    /// Opened for the first content, so that a run with none needs no node.
    outbox: Option<Outbox>,
    /// The parts that have come back in this batch, and how many objects it has ended.
    sealed: Vec<Option<Part>>,
    ended: usize,
    report: Archived,
}

/// An entry, and which of the batch's objects are still to be added to its parts.
type Made = (Entry, std::ops::Range<usize>);

impl<'a> Sender<'a> {
    pub fn new(job: &'a Job<'a>, commit: &'a dyn Commit, tree: Tree) -> Self {
        Self {
            job,
            commit,
            tree,
            outbox: None,
            sealed: Vec::new(),
            ended: 0,
            report: Archived::default(),
        }
    }

    pub fn close(self) -> Result<Archived> {
        self.outbox.map(Outbox::close).transpose()?;
        Ok(self.report)
    }

    pub fn batch(&mut self, number: u64, tasks: Vec<Task>) -> Result<()> {
        (self.sealed, self.ended) = (Vec::new(), 0);
        let mut made = Vec::with_capacity(tasks.len());
        for task in &tasks {
            let is_later = matches!(task.name, Name::Later(_));
            made.push(if is_later { None } else { self.try_make(number, task)? });
        }
        self.collect()?;
        let mut entries: Vec<_> =
            made.into_iter().map(|made| made.map(|made| self.complete(made))).collect();
        for (task, entry) in tasks.iter().zip(&mut entries) {
            match &task.name {
                Name::Only => {}
                Name::First(promise) => drop(promise.0.set(entry.clone())),
                Name::Later(first) => *entry = self.another_name(number, task, first)?,
            }
        }
        let mut changes = Vec::with_capacity(tasks.len());
        for (task, entry) in tasks.iter().zip(entries) {
            let Some(entry) = entry else { continue };
            let known = task.known.as_deref();
            let old = known.and_then(|known| Some(&known.committed.as_ref()?.1));
            if old.is_some_and(|old| says_nothing_new(&entry, old)) {
                self.report.unchanged_files += u64::from(entry.content().is_some());
            } else {
                self.report
                    .count(old.and_then(Entry::content).is_some(), entry.content().is_some());
                changes.push((entry, known.and_then(Known::replaced)));
            }
        }
        self.commit.record(number, changes)
    }

    fn collect(&mut self) -> Result<()> {
        let parts = self.outbox.as_mut().map(Outbox::drain).transpose()?;
        self.sealed.extend(parts.into_iter().flatten().map(Some));
        Ok(())
    }

    fn complete(&mut self, (mut entry, objects): Made) -> Entry {
        if let Kind::File(content) = &mut entry.kind {
            content.parts.extend(self.sealed[objects].iter_mut().flat_map(Option::take));
        }
        entry
    }

    /// The first name's entry under this one, unless that name failed or this one must be checked.
    fn another_name(
        &mut self,
        number: u64,
        task: &Task,
        first: &OnceLock<Option<Entry>>,
    ) -> Result<Option<Entry>> {
        let listed = self
            .job
            .options
            .checksums
            .as_ref()
            .is_some_and(|sums| sums.get(&task.source).is_some());
        let same = |entry: &&Entry| task.stat.is_some_and(|stat| stat.is_still(entry));
        if let Some(entry) = first.wait().as_ref().filter(same).filter(|_| !listed) {
            return Ok(Some(Entry {
                path: self.job.options.scope.under.join(&task.source.0),
                ..entry.clone()
            }));
        }
        let made = self.try_make(number, task)?;
        self.collect()?;
        Ok(made.map(|made| self.complete(made)))
    }

    fn try_make(&mut self, number: u64, task: &Task) -> Result<Option<Made>> {
        self.job.go_on()?;
        match self.make(number, task) {
            Ok(made) => Ok(Some(made)),
            Err(Trouble::Fatal(error)) => Err(error),
            Err(Trouble::Source(error)) => {
                self.job.go_on()?;
                // What was sent of it is sealed, and never named.
                self.end_object()?;
                let listed =
                    self.job.options.checksums.as_ref().and_then(|sums| sums.get(&task.source));
                if listed.is_some() { &self.job.mismatches } else { &self.job.problems }
                    .add(&task.source, error);
                Ok(None)
            }
        }
    }

    fn make(&mut self, number: u64, task: &Task) -> Result<Made, Trouble> {
        let path = self.job.options.scope.under.join(&task.source.0);
        let (attributes, kind) = match &task.stat {
            None => (Attributes::default(), Kind::Deleted),
            Some(stat) if stat.kind == FileType::RegularFile => {
                return self.file(number, task, stat, path);
            }
            Some(stat) if stat.kind == FileType::Directory => {
                let xattrs = Handle::Open(self.tree.read(&task.source)?.as_fd()).xattrs()?;
                (stat.attributes(xattrs), Kind::Directory)
            }
            Some(stat) => {
                let (folder, name) = self.tree.parent(&task.source)?;
                let target =
                    rustix::fs::readlinkat(folder, name, Vec::new()).map_err(io::Error::from)?;
                (
                    stat.attributes(Handle::Symlink(folder, name).xattrs()?),
                    Kind::Symlink(target.into_bytes()),
                )
            }
        };
        Ok((Entry { path, attributes, kind }, 0..0))
    }

    fn hasher(&self, source: &EntryPath) -> Hasher {
        let mut hasher = Hasher::default();
        hasher.also =
            self.job.options.checksums.as_ref().and_then(|sums| sums.get(source)?.hasher());
        hasher
    }

    fn file(
        &mut self,
        number: u64,
        task: &Task,
        walked: &Stat,
        path: EntryPath,
    ) -> Result<Made, Trouble> {
        let (job, known) = (self.job, task.known.as_deref());
        let drafted = known.and_then(|known| known.drafted.as_ref());
        if let Some(entry) =
            drafted.filter(|entry| walked.is_still(entry) && !job.must_read(&task.source))
        {
            self.report.resumed_bytes += entry.content().map_or(0, Content::data_bytes);
            job.client.progress.advance(walked.size);
            return Ok((entry.clone(), 0..0));
        }
        let file = self.tree.read(&task.source)?;
        let stat = Stat::of(&file)?;
        if stat.kind != FileType::RegularFile {
            return Err(changed().into());
        }
        // Any change after this wait shows in the ctime, and any before it is read.
        stat.unsettled_for()
            .into_iter()
            .filter(|wait| !wait.is_zero())
            .for_each(std::thread::sleep);
        let attributes = stat.attributes(Handle::Open(file.as_fd()).xattrs()?);
        let mut entry = Entry { path, attributes, kind: Kind::Deleted };

        let committed = known
            .and_then(|known| Some(&known.committed.as_ref()?.1))
            .filter(|_| !job.options.resend);
        let stored =
            drafted.filter(|entry| stat.is_still(entry)).or(committed).and_then(Entry::content);
        let (mut hasher, first_object) = (self.hasher(&task.source), self.ended);
        let content = match stored {
            Some(stored) if hasher.matches(&file, &stat, stored, job.client.cancel)? => {
                job.client.progress.advance(stat.size);
                stored.clone()
            }
            _ => {
                hasher = self.hasher(&task.source);
                self.send(number, task, (&file, &stat), &entry, &mut hasher)?
            }
        };
        if Stat::of(&file).map(|now| Stat { sparse: stat.sparse, ..now })? != stat {
            return Err(changed().into());
        }
        if let Some(expected) =
            job.options.checksums.as_ref().and_then(|sums| sums.get(&task.source))
        {
            expected.check(&content.sha256, hasher.also)?;
        }
        entry.kind = Kind::File(content);
        Ok((entry, first_object..self.ended))
    }

    /// Returns the content, with only those of its parts that an earlier run had sent.
    fn send(
        &mut self,
        number: u64,
        task: &Task,
        (file, stat): (&File, &Stat),
        entry: &Entry,
        hasher: &mut Hasher,
    ) -> Result<Content, Trouble> {
        let (job, commit, cancel) = (self.job, self.commit, self.job.client.cancel);
        let holes = find_holes(file, stat)?;
        let (layout, mut parts, mut sent) = (Layout::new(stat.size, &holes), Vec::new(), 0);
        // Only a file that the walk found to be large has its batch to itself.
        let alone = task.stat.is_some_and(|walked| walked.size > commit.object_bytes().into());
        let same_file = |point: &&Entry| {
            point.attributes == entry.attributes && entry.attributes.ctime.is_some()
        };
        for point in task.known.iter().flat_map(|known| &known.checkpoints).take_while(same_file) {
            let Some(so_far) = point.content().filter(|_| alone) else { break };
            hasher.read(file, &layout, sent..sent + so_far.data_bytes(), cancel)?;
            sent += so_far.data_bytes();
            if hasher.sha256(so_far.size, cancel)? != so_far.sha256 {
                (*hasher, parts, sent) = (self.hasher(&task.source), Vec::new(), 0);
                break;
            }
            parts.extend_from_slice(&so_far.parts);
        }
        let mut points =
            task.known.iter().flat_map(|known| &known.checkpoints).take(parts.len()).zip(0..);
        points.try_for_each(|(point, at)| commit.checkpoint(number, at, point))?;
        self.report.resumed_bytes += sent;
        job.client.progress.advance(stat.size - layout.data_bytes + sent);

        let mut checkpoints = parts.len() as u32;
        while sent < layout.data_bytes {
            let object_end = layout.data_bytes.min(sent + u64::from(commit.object_bytes()));
            let outbox = match &mut self.outbox {
                Some(outbox) => outbox,
                None => self.outbox.insert(Outbox::new(commit.upload()?)),
            };
            while sent < object_end {
                job.go_on()?;
                let room = outbox.room()?;
                let (position, bytes) =
                    layout.stretch(sent, room.len().min((object_end - sent) as usize));
                file.read_exact_at(&mut room[..bytes], position)?;
                hasher.update(position, &room[..bytes], cancel)?;
                outbox.advance(bytes)?;
                sent += bytes as u64;
                self.report.sent_bytes += bytes as u64;
                job.client.progress.advance(bytes as u64);
            }
            self.end_object()?;
            if alone && sent < layout.data_bytes {
                self.collect()?;
                let (size, parts) =
                    (hasher.position, self.sealed.last().cloned().flatten().into_iter().collect());
                let so_far = Content {
                    size,
                    sha256: hasher.sha256(size, cancel)?,
                    holes: Vec::new(),
                    parts,
                };
                commit.checkpoint(
                    number,
                    checkpoints,
                    &Entry { kind: Kind::File(so_far), ..entry.clone() },
                )?;
                checkpoints += 1;
            }
        }
        Ok(Content { size: stat.size, sha256: hasher.sha256(stat.size, cancel)?, holes, parts })
    }

    fn end_object(&mut self) -> Result<()> {
        self.ended +=
            usize::from(self.outbox.as_mut().map(Outbox::end_object).transpose()? == Some(true));
        Ok(())
    }
}

/// A file's new ctime or inode is worth an entry, since it saves reading the file next time. A
/// folder's is not.
fn says_nothing_new(new: &Entry, old: &Entry) -> bool {
    let Attributes { ctime, inode, .. } =
        if new.content().is_some() { new } else { old }.attributes;
    new.kind == old.kind && Attributes { ctime, inode, ..new.attributes.clone() } == old.attributes
}
