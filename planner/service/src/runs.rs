//! Reads runs a few pages at a time, and merges them by path.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashSet, VecDeque},
    sync::Arc,
};

use entail_api::{CollectionName, Known, Result, Sorted, failed};
use entail_codec::{
    RunId,
    entry::{Entry, EntryPath, SealedEntry},
    keys::{Cursor, Role},
    root::Run,
};

use entail_wave::Barcode;

use crate::{Store, locate::Locator, store::damaged};

/// The ordinal of a draft's record of one part of a file.
pub const CHECKPOINT: u64 = u64::MAX;
const PAGES_AT_ONCE: i64 = 8;

/// The entries of one run that lie within a path, with their ordinals.
struct RunReader {
    store: Arc<Store>,
    run: RunId,
    within: EntryPath,
    cursor: Cursor,
    next_page: Option<i64>,
    bytes: Vec<u8>,
    used_bytes: usize,
    /// How many entries are still to come, if the run is read from its start and that is known.
    left: Option<u64>,
    /// If asked for: the entries that it has returned, still sealed.
    records: Option<VecDeque<Vec<u8>>>,
}

impl RunReader {
    fn new(
        store: &Arc<Store>,
        run: RunId,
        entries: Option<u64>,
        within: &EntryPath,
    ) -> Result<Self> {
        let mut reader = Self {
            store: store.clone(),
            run,
            within: within.clone(),
            cursor: Cursor::default(),
            next_page: None,
            bytes: Vec::new(),
            used_bytes: 0,
            left: None,
            records: None,
        };
        // Find the last page that starts before the path.
        let mut low = 0;
        let mut high = if within.0.is_empty() { 0 } else { store.catalogue.db().last_page(run)? };
        while low < high {
            let middle = high - (high - low) / 2;
            reader.load(middle, 1)?;
            if reader.open_next()?.1.path < *within { low = middle } else { high = middle - 1 }
        }
        reader.load(low, 1)?;
        reader.left = entries.filter(|_| low == 0);
        Ok(reader)
    }

    fn load(&mut self, first: i64, limit: i64) -> Result<()> {
        let pages = self.store.catalogue.db().pages(self.run, first, limit)?;
        self.next_page = pages.last().map(|(page, _)| page + 1);
        self.bytes.clear();
        pages.iter().for_each(|(_, entries)| self.bytes.extend_from_slice(entries));
        self.used_bytes = 0;
        Ok(())
    }

    fn open_next(&mut self) -> Result<(u64, Entry)> {
        let mut rest = &self.bytes[self.used_bytes..];
        let sealed: SealedEntry<'_> = entail_codec::take(&mut rest).map_err(damaged)?;
        self.used_bytes = self.bytes.len() - rest.len();
        self.left = self.left.map(|left| left.wrapping_sub(1));
        let key = self.store.key(&mut self.cursor, sealed.leaf, Role::Entry, sealed.id)?;
        Ok((sealed.ordinal, sealed.open(&key).map_err(damaged)?))
    }

    fn next(&mut self) -> Result<Option<(u64, Entry)>> {
        loop {
            if self.used_bytes == self.bytes.len() {
                match (self.next_page, self.left) {
                    (Some(page), _) => self.load(page, PAGES_AT_ONCE)?,
                    (None, None | Some(0)) => return Ok(None),
                    (None, _) => {
                        return Err(failed(format!(
                            "the catalogue has lost part of run {}",
                            self.run
                        )));
                    }
                }
                continue;
            }
            let start = self.used_bytes;
            let (ordinal, entry) = self.open_next()?;
            self.records
                .iter_mut()
                .for_each(|records| records.push_back(self.bytes[start..self.used_bytes].to_vec()));
            if entry.path.is_within(&self.within) {
                return Ok(Some((ordinal, entry)));
            } else if entry.path > self.within {
                return Ok(None);
            }
        }
    }
}

/// Several runs as one sequence, by path and then by run.
struct Merge {
    readers: Vec<RunReader>,
    /// Each reader's next entry. Its path is in the heap meanwhile.
    fronts: Vec<Option<(u64, Entry)>>,
    heap: BinaryHeap<Reverse<(EntryPath, usize)>>,
}

impl Merge {
    fn new(readers: Vec<RunReader>) -> Result<Self> {
        let mut merge =
            Self { fronts: vec![None; readers.len()], readers, heap: BinaryHeap::new() };
        (0..merge.readers.len()).try_for_each(|reader| merge.refill(reader))?;
        Ok(merge)
    }

    fn refill(&mut self, reader: usize) -> Result<()> {
        self.fronts[reader] = self.readers[reader].next()?;
        if let Some((_, entry)) = &mut self.fronts[reader] {
            self.heap.push(Reverse((std::mem::take(&mut entry.path), reader)));
        }
        Ok(())
    }

    /// Visits every entry for the next path, and returns false if there is none.
    fn next_path(
        &mut self,
        mut visit: impl FnMut(usize, u64, Entry) -> Result<()>,
    ) -> Result<bool> {
        while let Some(Reverse((path, reader))) = self.heap.pop() {
            let (ordinal, entry) = self.fronts[reader].take().expect("the heap lists the fronts");
            self.refill(reader)?;
            let more = self.heap.peek().is_some_and(|Reverse((next, _))| *next == path);
            visit(reader, ordinal, Entry { path, ..entry })?;
            if !more {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn readers(store: &Arc<Store>, runs: &[Run], within: &EntryPath) -> Result<Vec<RunReader>> {
    runs.iter().map(|run| RunReader::new(store, run.id, Some(run.entries), within)).collect()
}

/// A version's entries, deletions included.
pub fn merged(
    store: &Arc<Store>,
    runs: &[Run],
    within: &EntryPath,
) -> Result<Sorted<(u64, Entry)>> {
    let mut merge = Merge::new(readers(store, runs, within)?)?;
    Ok(Box::new(std::iter::from_fn(move || {
        let mut newest = None;
        let visited = merge.next_path(|_, ordinal, entry| {
            newest = Some((ordinal, entry));
            Ok(())
        });
        visited.map(|_| newest).transpose()
    })))
}

/// Hands `take` the newest sealed entry for each path in `runs` and the `draft` that follows them.
pub fn compact(
    store: &Arc<Store>,
    runs: &[Run],
    draft: RunId,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let all = EntryPath::default();
    let mut readers = readers(store, runs, &all)?;
    readers.push(RunReader::new(store, draft, None, &all)?);
    readers.iter_mut().for_each(|reader| reader.records = Some(VecDeque::new()));
    let (mut merge, mut visited) = (Merge::new(readers)?, Vec::new());
    while merge.next_path(|reader, ordinal, _| {
        visited.push((reader, ordinal));
        Ok(())
    })? {
        let sealed = |(reader, ordinal): (usize, u64)| {
            merge.readers[reader].records.as_mut()?.pop_front().filter(|_| ordinal != CHECKPOINT)
        };
        visited
            .drain(..)
            .filter_map(sealed)
            .fold(None, |_, newer| Some(newer))
            .map_or(Ok(()), |newest| take(&newest))?;
    }
    Ok(())
}

/// The head's entries, with what commits that were cut short have left on tape.
pub fn known(
    store: &Arc<Store>,
    collection: &CollectionName,
    under: &EntryPath,
    present: impl FnOnce() -> Result<HashSet<Barcode>>,
) -> Result<Sorted<Known>> {
    let head = store.catalogue.db().head(collection.as_str())?;
    let mut all =
        head.map(|root| readers(store, &root.runs, under)).transpose()?.unwrap_or_default();
    let committed_runs = all.len();
    let drafts = store.catalogue.db().drafts(collection.as_str())?;
    let present = if drafts.is_empty() { HashSet::new() } else { present()? };
    for draft in drafts {
        all.push(RunReader::new(store, draft, None, under)?);
    }
    let (mut merge, mut locator) = (Merge::new(all)?, Locator::new(store.clone()));
    Ok(Box::new(std::iter::from_fn(move || {
        let mut known = Known::default();
        // One draft's checkpoints, as far as they are on tape with no gap.
        let (mut chain, mut chain_of, mut broken) = (Vec::new(), 0, false);
        let visited = merge.next_path(|reader, ordinal, entry| {
            known.path.clone_from(&entry.path);
            if reader < committed_runs {
                known.committed = Some((ordinal, entry));
                return Ok(());
            }
            let on_tape = entry
                .content()
                .map_or(Ok(false), |content| locator.is_safe(&content.parts, &present))?;
            if reader != chain_of {
                (chain, chain_of, broken) = (Vec::new(), reader, false);
            }
            if ordinal != CHECKPOINT {
                let ctime = |entry: &Entry| entry.attributes.ctime;
                if on_tape
                    && known.drafted.as_ref().is_none_or(|other| ctime(other) < ctime(&entry))
                {
                    known.drafted = Some(entry);
                }
            } else if broken || !on_tape {
                broken = true;
            } else {
                chain.push(entry);
                let worth = |chain: &[Entry]| {
                    (chain.first().map(|first| first.attributes.ctime), chain.len())
                };
                if worth(&chain) > worth(&known.checkpoints) {
                    // The chain only grows, so after the first time one entry is new.
                    if known.checkpoints.first() != chain.first() {
                        known.checkpoints.clear();
                    }
                    known.checkpoints.extend_from_slice(&chain[known.checkpoints.len()..]);
                }
            }
            Ok(())
        });
        visited.map(|any| any.then_some(known)).transpose()
    })))
}
