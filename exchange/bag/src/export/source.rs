//! A bag that is to be exported: what it will take, and what each of its files is.

use std::{cell::RefCell, collections::HashMap, io, path::Path};

use entail_api::{Result, failed};
use entail_client::{Client, Note, Tree};
use entail_codec::entry::EntryPath;
use entail_ltfs::Entry;

use crate::{
    Folder, Report, Store,
    digest::{Algorithm, Digests},
    payload::refuse,
    store::{Item, Kind},
    tagfile::Info,
    validate::{self, manifest_name},
};

/// Of the bag's lines in the two files at the front of a tape.
const FRONT_BYTES: u64 = 4096;
const FAULTS_SHOWN: usize = 10;

pub struct SourceBag<'a> {
    /// That of its folder, which it keeps on tape.
    pub name: String,
    folder: Folder<'a>,
    /// What it takes on tape, with its part of the index.
    pub tape_bytes: u64,
    /// The rest are known once it has been validated.
    pub files: u64,
    pub payload_bytes: u64,
    pub is_archi: bool,
    pub info: Info,
    /// Of every file, by its path in the bag.
    pub sha256: HashMap<EntryPath, Vec<u8>>,
}

/// Keeps the SHA-256 of each file that validation reads, whatever its manifests use.
struct Noting<'a> {
    folder: &'a Folder<'a>,
    sha256: RefCell<HashMap<EntryPath, Vec<u8>>>,
}

impl Store for Noting<'_> {
    fn items(&self) -> &[Item] {
        self.folder.items()
    }

    fn problems(&self) -> &[Note] {
        self.folder.problems()
    }

    fn read(&self, file: &Item) -> io::Result<Vec<u8>> {
        self.folder.read(file)
    }

    fn digests(&self, files: &[&Item], algorithms: &[Algorithm]) -> Vec<io::Result<Digests>> {
        let all = self.folder.digests(files, &with_sha256(algorithms.iter().copied()));
        let note = |(file, digests): (&&Item, &io::Result<Digests>)| {
            Some((file.path.clone(), digests.as_ref().ok()?.get(Algorithm::Sha256).to_vec()))
        };
        self.sha256.borrow_mut().extend(files.iter().zip(&all).filter_map(note));
        all
    }
}

fn with_sha256(algorithms: impl Iterator<Item = Algorithm>) -> Vec<Algorithm> {
    Vec::from_iter(std::collections::BTreeSet::from_iter(algorithms.chain([Algorithm::Sha256])))
}

impl<'a> SourceBag<'a> {
    pub fn list(path: &Path, client: Client<'a>) -> Result<Self> {
        let folder = Folder::open(path, client.progress, client.cancel)?;
        let own_name = |path: &Path| Some(path.file_name()?.to_str()?.to_owned());
        let name = own_name(path).or_else(|| own_name(&path.canonicalize().ok()?));
        let name = name.filter(|name| !crate::tagfile::leads_outside(name));
        let name = name.ok_or_else(|| {
            failed(format!("{}: a bag on a tape needs a plainer name", path.display()))
        })?;
        if !folder.items.iter().any(|item| item.path.0 == b"bagit.txt") {
            return Err(failed(format!(
                "{} is not a bag; see 'entail bag create'",
                path.display()
            )));
        }
        let (top, mut tape_bytes) = (EntryPath(name.clone().into()), FRONT_BYTES);
        for item in &folder.items {
            let path = top.join(&item.path.0);
            entail_ltfs::check_name(&path)?;
            if item.kind == Kind::Link {
                return Err(refuse(&path, "a bag cannot hold a symbolic link"));
            }
            tape_bytes = tape_bytes.saturating_add(item.bytes + entail_ltfs::index_bytes(&path));
        }
        let (files, payload_bytes, is_archi, info, sha256) = Default::default();
        Ok(Self { name, folder, tape_bytes, files, payload_bytes, is_archi, info, sha256 })
    }

    pub fn validate(&mut self) -> Result<()> {
        let store = Noting { folder: &self.folder, sha256: RefCell::default() };
        let (Report { faults, files, bytes, archi_bags, .. }, info) =
            validate::with_info(&store, false);
        self.folder.cancel.check()?;
        if !faults.is_empty() {
            let some =
                String::from_iter(faults.iter().take(FAULTS_SHOWN).map(|it| format!("\n  {it}")));
            return Err(failed(format!(
                "{} is not valid; 'entail bag validate' lists every fault:{some}",
                self.name
            )));
        }
        let is_unread = |item: &&Item| {
            item.kind == Kind::File && !store.sha256.borrow().contains_key(&item.path)
        };
        let unread = Vec::from_iter(store.items().iter().filter(is_unread));
        for (file, digests) in unread.iter().zip(store.digests(&unread, &[])) {
            digests.map_err(|error| refuse(&self.on_tape(&file.path), error))?;
        }
        (self.files, self.payload_bytes, self.is_archi) = (files, bytes, archi_bags > 0);
        (self.info, self.sha256) = (info, store.sha256.into_inner());
        Ok(())
    }

    pub fn on_tape(&self, path: &EntryPath) -> EntryPath {
        EntryPath(self.name.clone().into()).join(&path.0)
    }

    pub fn tree(&self) -> Tree {
        self.folder.tree.clone()
    }

    /// All that its manifests use, and SHA-256.
    pub fn algorithms(&self) -> Vec<Algorithm> {
        let names = self.folder.items.iter().filter_map(|item| manifest_name(&item.path.0));
        with_sha256(names.filter_map(|(_, algorithm)| algorithm.parse().ok()))
    }

    /// In the order of writing, which has the tag files ahead of the payload.
    pub fn entries(&self) -> impl Iterator<Item = (&Item, Entry)> {
        let data = EntryPath(b"data".into());
        let (payload, tags): (Vec<_>, Vec<_>) =
            self.folder.items.iter().partition(|it| it.path.is_within(&data));
        tags.into_iter().chain(payload).map(|item| {
            let kind = if item.kind == Kind::File {
                entail_ltfs::Kind::File
            } else {
                entail_ltfs::Kind::Folder
            };
            let Item { bytes, modified, .. } = *item;
            (
                item,
                Entry { path: self.on_tape(&item.path), kind, bytes, modified, ..Entry::default() },
            )
        })
    }
}
