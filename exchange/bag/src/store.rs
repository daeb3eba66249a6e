//! The files that validation looks at.

use std::{
    collections::HashMap,
    io::{self, Read},
    path::Path,
};

use entail_api::{Result, failed};
use entail_client::{Note, Progress, Scope, Tree, list};
use entail_codec::{Time, entry::EntryPath};
use entail_wave::Cancel;
use rustix::fs::FileType;

use crate::digest::{Algorithm, Digests, each_file};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Folder,
    File,
    Link,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub path: EntryPath,
    pub kind: Kind,
    pub bytes: u64,
    pub modified: Time,
}

pub trait Store {
    /// In path order.
    fn items(&self) -> &[Item];

    /// What could not be listed.
    fn problems(&self) -> &[Note];

    fn read(&self, file: &Item) -> io::Result<Vec<u8>>;

    fn digests(&self, files: &[&Item], algorithms: &[Algorithm]) -> Vec<io::Result<Digests>>;
}

pub struct Folder<'a> {
    pub(crate) tree: Tree,
    pub(crate) items: Vec<Item>,
    pub(crate) problems: Vec<Note>,
    pub(crate) progress: &'a Progress,
    pub(crate) cancel: &'a Cancel,
}

impl<'a> Folder<'a> {
    pub fn open(path: &Path, progress: &'a Progress, cancel: &'a Cancel) -> Result<Self> {
        Self::within(path, &Scope::default(), progress, cancel)
    }

    pub(crate) fn within(
        path: &Path,
        scope: &Scope,
        progress: &'a Progress,
        cancel: &'a Cancel,
    ) -> Result<Self> {
        let tree = Tree::open(path).map_err(|e| failed(format!("{}: {e}", path.display())))?;
        let listing = list(tree.clone(), scope, cancel)?;
        let items = listing.found.into_iter().map(|(path, stat)| {
            let (kind, bytes) = match stat.kind {
                FileType::Directory => (Kind::Folder, 0),
                FileType::RegularFile => (Kind::File, stat.size),
                _ => (Kind::Link, 0),
            };
            Item { path, kind, bytes, modified: stat.mtime }
        });
        let problems = [listing.problems, listing.skipped].concat();
        Ok(Self { tree, items: items.collect(), problems, progress, cancel })
    }
}

impl Store for Folder<'_> {
    fn items(&self) -> &[Item] {
        &self.items
    }

    fn problems(&self) -> &[Note] {
        &self.problems
    }

    fn read(&self, file: &Item) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(file.bytes as usize);
        self.tree.clone().read(&file.path)?.take(file.bytes).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn digests(&self, files: &[&Item], algorithms: &[Algorithm]) -> Vec<io::Result<Digests>> {
        let sizes = Vec::from_iter(files.iter().map(|file| file.bytes));
        each_file(&sizes, (self.progress, self.cancel), &self.tree, |tree, reader, at| {
            reader.hash(tree.read(&files[at].path)?, sizes[at], algorithms, |_| Ok(()))
        })
    }
}

/// Files in memory: some whole, and others only by their digests.
#[derive(Default)]
pub struct Kept {
    pub(crate) items: Vec<Item>,
    pub(crate) content: HashMap<EntryPath, Vec<u8>>,
    pub(crate) digests: HashMap<EntryPath, Digests>,
}

impl Kept {
    /// These files, and the folders above them.
    pub fn of(files: impl IntoIterator<Item = (EntryPath, Vec<u8>)>) -> Self {
        let (content, mut items) = (HashMap::from_iter(files), Vec::new());
        for (path, bytes) in &content {
            let item = |path, kind, bytes| Item { path, kind, bytes, modified: Time::default() };
            items.push(item(path.clone(), Kind::File, bytes.len() as u64));
            let slashes = (0..path.0.len()).filter(|&at| path.0[at] == b'/');
            items.extend(slashes.map(|at| item(EntryPath(path.0[..at].into()), Kind::Folder, 0)));
        }
        items.sort_by(|a, b| a.path.cmp(&b.path));
        items.dedup_by(|a, b| a.path == b.path);
        Self { items, content, digests: HashMap::new() }
    }
}

impl Store for Kept {
    fn items(&self) -> &[Item] {
        &self.items
    }

    fn problems(&self) -> &[Note] {
        &[]
    }

    fn read(&self, file: &Item) -> io::Result<Vec<u8>> {
        self.content.get(&file.path).cloned().ok_or_else(|| io::Error::other("it was not read"))
    }

    fn digests(&self, files: &[&Item], algorithms: &[Algorithm]) -> Vec<io::Result<Digests>> {
        let digests = |file: &&Item| match self.digests.get(&file.path) {
            Some(known) => Ok(known.clone()),
            None => Ok(Digests::of(&self.read(file)?, algorithms)),
        };
        files.iter().map(digests).collect()
    }
}
