//! The making of one version.
//!
//! The order of its durable steps is what keeps the promises:
//!
//! 1. Entries go to a draft, and content to tape in passes. A kill here leaves the head as it was.
//! 2. The draft becomes a run, which is staged like any content.
//! 3. The root wins its compare-and-set. The version is now committing, and cannot be read.
//! 4. The root is staged, and the last pass is written and read back.
//! 5. The version is committed, and the drafts are deleted.
//!
//! The next commit takes back a version that was left committing, and reuses what the drafts say is
//! on tape.

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use entail_api::{CollectionName, Commit, CommitOptions, Error, Replaced, Result, Version, failed};
use entail_codec::{
    CollectionId, RunId, VersionId,
    chunk::{CHUNK_BYTES, Compression, MAX_OBJECT_BYTES},
    entry::Entry,
    keys::Lease,
    root::{Root, Run},
};
use entail_wave::{Cancel, Outbox, TILE_BYTES, Upload};
use parking_lot::{Condvar, Mutex};

use crate::{
    Shared, Store,
    runs::{self, CHECKPOINT},
    store::{describe, seal},
    writer::Group,
};

/// A run's pages are about this long, so that finding one path opens few entries.
pub const PAGE_BYTES: usize = 64 << 10;
/// Pages wait in memory until there are this many bytes of them, or a pass is about to be recorded.
const UNSAVED_BYTES: usize = 8 << 20;
/// A draft's page number is its batch and then this many bits: the checkpoints, and last the entries.
const BATCH_SHIFT: u32 = 28;
const ENTRIES_PAGE: i64 = (1 << BATCH_SHIFT) - 1;

const RUNS_TO_MERGE: usize = 8;

/// Lets one commit at a time work on each collection.
#[derive(Default)]
pub struct Turns {
    busy: Mutex<HashSet<CollectionName>>,
    ended: Condvar,
}

/// The pages of a run that is still listed as a draft.
pub struct Pages {
    store: Arc<Store>,
    collection: CollectionName,
    run: RunId,
    unsaved: Mutex<Unsaved>,
}

#[derive(Default)]
struct Unsaved {
    pages: Vec<(i64, Vec<u8>)>,
    bytes: usize,
}

impl Pages {
    fn new(store: &Arc<Store>, collection: &CollectionName) -> Self {
        let (store, collection) = (store.clone(), collection.clone());
        Self { store, collection, run: RunId(rand::random()), unsaved: Mutex::default() }
    }

    fn add(&self, page: i64, entries: Vec<u8>) -> Result<()> {
        let mut unsaved = self.unsaved.lock();
        unsaved.bytes += entries.len();
        unsaved.pages.push((page, entries));
        let due = unsaved.bytes >= UNSAVED_BYTES;
        drop(unsaved);
        if due { self.save() } else { Ok(()) }
    }

    pub fn save(&self) -> Result<()> {
        let mut unsaved = self.unsaved.lock();
        if !unsaved.pages.is_empty() {
            self.store.catalogue.transaction(|db| {
                db.add_draft(self.run, self.collection.as_str())?;
                unsaved
                    .pages
                    .iter()
                    .try_for_each(|(page, entries)| db.add_page(self.run, *page, entries))
            })?;
            *unsaved = Default::default();
        }
        Ok(())
    }
}

pub struct Draft {
    shared: Arc<Shared>,
    options: CommitOptions,
    head: Option<Root>,
    compression: Compression,
    pages: Arc<Pages>,
    /// The next root, as far as it is known, and how many entries its new run has.
    next: Mutex<(Root, u64)>,
    idle_leases: Mutex<Vec<Lease>>,
    group: OnceLock<Group>,
}

impl Draft {
    pub fn begin(
        shared: Arc<Shared>,
        collection: &CollectionName,
        options: CommitOptions,
    ) -> Result<Self> {
        let mut busy = shared.turns.busy.lock();
        while busy.contains(collection) {
            options.cancel.check()?;
            shared.turns.ended.wait_for(&mut busy, Cancel::POLL);
        }
        let head = shared.store.catalogue.transaction(|db| {
            db.withdraw_proposal(collection.as_str())?;
            db.head(collection.as_str())
        })?;
        busy.insert(collection.clone());
        drop(busy);
        let id = VersionId(rand::random());
        let mut next = head.clone().unwrap_or_else(|| Root {
            id,
            parent: None,
            collection: CollectionId(rand::random()),
            name: collection.to_string(),
            number: 0,
            time: Default::default(),
            compression: Compression::default(),
            next_ordinal: 0,
            files: 0,
            bytes: 0,
            runs: Vec::new(),
        });
        (next.id, next.parent, next.number) =
            (id, head.as_ref().map(|head| head.id), next.number + 1);
        next.compression = options.compression.unwrap_or(next.compression);
        Ok(Self {
            pages: Arc::new(Pages::new(&shared.store, collection)),
            options,
            compression: next.compression,
            next: Mutex::new((next, 0)),
            idle_leases: Mutex::default(),
            group: OnceLock::new(),
            shared,
            head,
        })
    }

    fn group(&self) -> Result<&Group> {
        let writer = &self.shared.link()?.writer;
        Ok(self.group.get_or_init(|| writer.group(&self.options, self.pages.clone())))
    }

    fn open(&self, compression: Compression) -> Result<Upload> {
        let staged = self.group()?.receiver();
        Ok(self.shared.link()?.node.ingest(self.shared.store.lease()?, compression, staged))
    }

    fn add_page<'a>(
        &self,
        page: i64,
        entries: impl Iterator<Item = (u64, &'a Entry)>,
    ) -> Result<()> {
        let idle = self.idle_leases.lock().pop();
        let mut lease = idle.map_or_else(|| self.shared.store.lease(), Ok)?;
        let mut bytes = Vec::new();
        for (ordinal, entry) in entries {
            bytes.extend(seal(&mut lease, ordinal, entry)?);
        }
        self.idle_leases.lock().push(lease);
        self.pages.add(page, bytes)
    }

    /// Hands `take` the draft's entries, which are already in order, a page at a time.
    fn replay(&self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut first = 0;
        loop {
            let pages = self.shared.store.catalogue.db().pages(self.pages.run, first, 64)?;
            let Some((last, _)) = pages.last() else { return Ok(()) };
            first = last + 1;
            let mut finished =
                pages.iter().filter(|(number, _)| number & ENTRIES_PAGE == ENTRIES_PAGE);
            finished.try_for_each(|(_, entries)| take(entries))?;
        }
    }

    /// Makes one run of the `older` ones and the draft, in the catalogue and on the stream.
    fn make_run(
        &self,
        run: &Pages,
        older: &[Run],
        drafted: u64,
        outbox: &mut Outbox,
    ) -> Result<Run> {
        self.pages.save()?;
        let (mut page, mut page_number, mut object_bytes, mut merged) = (Vec::new(), 0, 0, 0);
        let mut take = |entries: &[u8]| {
            for piece in entries.chunks(TILE_BYTES) {
                if object_bytes + piece.len() > MAX_OBJECT_BYTES as usize {
                    outbox.end_object()?;
                    object_bytes = 0;
                }
                outbox.write(piece)?;
                object_bytes += piece.len();
            }
            merged += 1;
            page.extend_from_slice(entries);
            if page.len() >= PAGE_BYTES {
                run.add(page_number, std::mem::take(&mut page))?;
                page_number += 1;
            }
            Ok(())
        };
        match older {
            [] => self.replay(&mut take)?,
            _ => runs::compact(&self.shared.store, older, self.pages.run, &mut take)?,
        }
        if !page.is_empty() {
            run.add(page_number, page)?;
        }
        run.save()?;
        outbox.end_object()?;
        Ok(Run {
            id: run.run,
            entries: if older.is_empty() { drafted } else { merged },
            parts: outbox.drain()?,
        })
    }

    fn commit(&self) -> Result<Option<Version>> {
        let (mut root, entries) = self.next.lock().clone();
        let catalogue = &self.shared.store.catalogue;
        if entries == 0
            && self.head.as_ref().is_none_or(|head| head.compression == root.compression)
        {
            return Ok(self.head.as_ref().map(|head| describe(head, true)));
        }
        let run = Pages::new(&self.shared.store, &self.pages.collection);
        let mut outbox = Outbox::new(self.open(Compression::Off)?);
        if entries > 0 {
            let kept = if self.options.rewrite { 0 } else { runs_to_keep(&root.runs, entries) };
            let older = root.runs.split_off(kept);
            root.runs.push(self.make_run(&run, &older, entries, &mut outbox)?);
        }
        root.time = SystemTime::now().into();
        if !catalogue.db().propose(&root)? {
            let name = &root.name;
            return Err(failed(format!(
                "{name} got another version meanwhile; run the same command again"
            )));
        }
        outbox.write(&entail_codec::encode(&root))?;
        outbox.end_object()?;
        self.group()?.list_roots(outbox.drain()?);
        outbox.close()?;
        self.group()?.finish(&self.options.cancel)?;
        catalogue.transaction(|db| {
            db.confirm(&root)?;
            db.drafts(&root.name)?
                .into_iter()
                .try_for_each(|draft| db.end_draft(draft, draft == run.run))
        })?;
        Ok(Some(describe(&root, true)))
    }
}

/// How many of a version's runs the next one keeps as they are. A run is merged with all those after it
/// once they are many and together outweigh it. So a root stays short, and an entry is seldom copied.
fn runs_to_keep(runs: &[Run], new_entries: u64) -> usize {
    let (mut after, mut kept) = (new_entries, runs.len());
    for (at, run) in runs.iter().enumerate().rev() {
        if run.entries <= after && runs.len() - at >= RUNS_TO_MERGE {
            kept = at;
        }
        after += run.entries;
    }
    kept
}

impl Commit for Draft {
    fn object_bytes(&self) -> u32 {
        let bytes = (self.shared.settings.stage_bytes / 16)
            .clamp(TILE_BYTES as u64, MAX_OBJECT_BYTES.into());
        (bytes - bytes % CHUNK_BYTES as u64) as u32
    }

    fn upload(&self) -> Result<Upload> {
        self.open(self.compression)
    }

    fn record(&self, batch: u64, changes: Vec<(Entry, Option<Replaced>)>) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let mut next = self.next.lock();
        let (root, entries) = &mut *next;
        *entries += changes.len() as u64;
        let count = |(entry, replaced): &(Entry, Option<Replaced>)| {
            if let Some(content) = entry.content() {
                (root.files, root.bytes) = (root.files + 1, root.bytes + content.size);
            }
            if let Some(bytes) = replaced.and_then(|old| old.file_bytes) {
                (root.files, root.bytes) = (root.files - 1, root.bytes - bytes);
            }
            root.next_ordinal += u64::from(replaced.is_none());
            replaced.map_or(root.next_ordinal - 1, |old| old.ordinal)
        };
        let ordinals: Vec<_> = changes.iter().map(count).collect();
        drop(next);
        let entries = ordinals.into_iter().zip(changes.iter().map(|(entry, _)| entry));
        self.add_page((batch as i64) << BATCH_SHIFT | ENTRIES_PAGE, entries)
    }

    fn checkpoint(&self, batch: u64, number: u32, entry: &Entry) -> Result<()> {
        if i64::from(number) >= ENTRIES_PAGE {
            return Ok(());
        }
        self.add_page(
            (batch as i64) << BATCH_SHIFT | i64::from(number),
            [(CHECKPOINT, entry)].into_iter(),
        )
    }

    fn failure(&self) -> Option<Error> {
        self.group.get()?.failure()
    }

    fn finish(self: Box<Self>) -> Result<Option<Version>> {
        self.commit().map_err(|error| self.failure().unwrap_or(error))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        drop(self.group.take());
        let (collection, turns) = (&self.pages.collection, &self.shared.turns);
        // If this fails, the next commit does it.
        self.shared.store.catalogue.db().withdraw_proposal(collection.as_str()).ok();
        turns.busy.lock().remove(collection);
        turns.ended.notify_all();
    }
}
