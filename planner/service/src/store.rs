//! The catalogue with its keys: everything that can be answered without a drive.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use entail_api::{CollectionName, Error, Result, Selector, Sorted, Version, VersionRef, failed};
use entail_codec::{
    ArchiveId, SealId,
    block::BlockSize,
    entry::{Entry, Kind, SealedEntry},
    keys::{Cursor, KeyTree, Leaf, Lease, Role, Secret},
    root::Root,
};
use entail_wave::Barcode;
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Cartridge, JobState,
    catalogue::{Catalogue, JobRow},
    keyfile, runs,
};

pub struct Store {
    pub(crate) catalogue: Catalogue,
    archive: ArchiveId,
    /// Scrub and repair do without.
    keys: Result<KeyTree>,
    block_size: BlockSize,
    /// Drawn at each start, so that no leaf is used twice, even after a restore from backup.
    prefix: u64,
    leases: AtomicU32,
}

pub struct Job<Request, Outcome> {
    pub id: i64,
    pub state: JobState,
    pub created: Timestamp,
    pub request: Request,
    pub outcome: Option<Outcome>,
}

pub(crate) fn describe(root: &Root, committed: bool) -> Version {
    Version {
        collection: root.name.clone(),
        version: root.number,
        committed,
        time: Timestamp::from_second(root.time.seconds).unwrap_or_default(),
        files: root.files,
        bytes: root.bytes,
        compression: root.compression,
    }
}

/// Seals a record under the next leaf of a lease.
pub(crate) fn seal(lease: &mut Lease, ordinal: u64, record: &impl Serialize) -> Result<Vec<u8>> {
    let id = SealId(rand::random());
    let (leaf, key) =
        lease.next_key(Role::Entry, id).ok_or_else(|| failed("too many entries in one commit"))?;
    Ok(SealedEntry::seal(record, rand::random(), ordinal, (leaf, id, &key)))
}

pub(crate) fn damaged(error: entail_codec::Error) -> Error {
    failed(format!("a record in the catalogue is damaged: {error}"))
}

impl Store {
    /// With `create`, a missing catalogue is made.
    pub fn open(catalogue: &Path, key_file: &Path, create: Option<BlockSize>) -> Result<Arc<Self>> {
        let keys = keyfile::load(key_file);
        let catalogue = Catalogue::open(catalogue, create.is_some())?;
        if let Some(block_size) = create {
            catalogue
                .db()
                .set_archive(keys.as_ref().map_err(Clone::clone)?.archive(), block_size)?;
        }
        let (archive, block_size) = catalogue.db().archive()?;
        if let Some(other) =
            keys.as_ref().ok().map(KeyTree::archive).filter(|&other| other != archive)
        {
            let path = key_file.display();
            return Err(failed(format!(
                "key file {path} is of archive {other}, but the catalogue is of {archive}"
            )));
        }
        Ok(Arc::new(Self {
            catalogue,
            archive,
            keys,
            block_size,
            prefix: rand::random(),
            leases: AtomicU32::new(0),
        }))
    }

    pub fn archive(&self) -> ArchiveId {
        self.archive
    }

    pub fn block_size(&self) -> BlockSize {
        self.block_size
    }

    pub(crate) fn lease(&self) -> Result<Lease> {
        let block =
            self.leases.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_add(1));
        let keys = self.keys.as_ref().map_err(Clone::clone)?;
        (block.ok().and_then(|block| keys.lease(self.prefix, block)))
            .ok_or_else(|| failed("this planner has no unused keys left; start it again"))
    }

    pub(crate) fn key(
        &self,
        cursor: &mut Cursor,
        leaf: Leaf,
        role: Role,
        id: SealId,
    ) -> Result<Secret> {
        cursor
            .key(self.keys.as_ref().map_err(Clone::clone)?, leaf, role, id)
            .ok_or_else(|| failed("a key that is needed has been destroyed"))
    }

    /// The newest committed version of each.
    pub fn collections(&self) -> Result<Vec<Version>> {
        Ok(self
            .catalogue
            .db()
            .heads()?
            .iter()
            .map(|(root, committed)| describe(root, *committed))
            .collect())
    }

    pub fn versions(&self, collection: &CollectionName) -> Result<Vec<Version>> {
        let history = self.catalogue.db().history(collection.as_str())?;
        if history.is_empty() {
            return Err(no_collection(collection));
        }
        Ok(history.iter().map(|(root, committed)| describe(root, *committed)).collect())
    }

    fn root(&self, VersionRef { collection, number }: &VersionRef) -> Result<Root> {
        let mut db = self.catalogue.db();
        let head = db.head(collection.as_str())?.ok_or_else(|| no_collection(collection))?;
        let Some(number) = *number else { return Ok(head) };
        match db.version(collection.as_str(), number)? {
            Some((root, true)) => Ok(root),
            Some(_) => Err(failed(format!(
                "{collection}@{number} is not committed yet; see 'entail job list'"
            ))),
            None => Err(failed(format!(
                "{collection} has versions 1 to {}, and no {number}",
                head.number
            ))),
        }
    }

    pub fn entries(
        self: &Arc<Self>,
        version: &VersionRef,
        selector: &Selector,
    ) -> Result<(Version, Sorted<Entry>)> {
        let (root, selector) = (self.root(version)?, selector.clone());
        let entries = runs::merged(self, &root.runs, &selector.prefix)?
            .map(|item| item.map(|(_, entry)| entry));
        let wanted =
            move |entry: &Entry| entry.kind != Kind::Deleted && selector.matches(&entry.path);
        Ok((
            describe(&root, true),
            Box::new(entries.filter(move |entry| entry.as_ref().map_or(true, &wanted))),
        ))
    }

    pub fn cartridges(&self) -> Result<Vec<Cartridge>> {
        self.catalogue.db().cartridges()
    }

    pub fn save_cartridge(&self, cartridge: &Cartridge) -> Result<()> {
        self.catalogue.db().save_cartridge(cartridge)
    }

    /// For each drive that wrote to a cartridge: its fragments there, and how many are damaged.
    pub fn fragments_on(&self, barcode: &Barcode) -> Result<Vec<(String, i64, i64)>> {
        self.catalogue.db().fragments_on(barcode)
    }

    pub fn add_job(&self, state: JobState, request: &impl Serialize) -> Result<i64> {
        self.catalogue.db().add_job(state, seal(&mut self.lease()?, 0, request)?)
    }

    /// The newest `limit` jobs up to `last`, newest first.
    pub fn jobs<R: DeserializeOwned, O: DeserializeOwned>(
        &self,
        last: i64,
        limit: i64,
    ) -> Result<Vec<Job<R, O>>> {
        let job = |JobRow { id, state, created, request, outcome }| {
            let outcome = outcome.map(|outcome| self.unseal(&outcome)).transpose()?;
            let created = Timestamp::from_second(created).map_err(failed)?;
            Ok(Job { id, state, created, request: self.unseal(&request)?, outcome })
        };
        let rows = self.catalogue.db().jobs(last, limit)?;
        rows.into_iter().map(job).collect()
    }

    pub fn jobs_in(&self, state: JobState) -> Result<Vec<i64>> {
        self.catalogue.db().jobs_in(state)
    }

    /// False if the job was not in state `from`.
    pub fn move_job(&self, id: i64, from: JobState, to: JobState) -> Result<bool> {
        self.catalogue.db().move_job(id, from, to)
    }

    pub fn end_job(&self, id: i64, state: JobState, outcome: &impl Serialize) -> Result<()> {
        self.catalogue.db().end_job(id, state, seal(&mut self.lease()?, 0, outcome)?)
    }

    fn unseal<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        let sealed: SealedEntry<'_> = entail_codec::decode(bytes).map_err(damaged)?;
        sealed
            .open_as(&self.key(&mut Cursor::default(), sealed.leaf, Role::Entry, sealed.id)?)
            .map_err(damaged)
    }
}

fn no_collection(name: &CollectionName) -> Error {
    failed(format!("there is no collection {name}; 'entail ls' lists them"))
}
