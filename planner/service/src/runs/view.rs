//! Several runs as one sequence, and a version as its runs make it.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

use entail_api::Result;
use entail_codec::{entry::EntryPath, root::Run};

use super::{Held, Reader, Shadows};
use crate::Store;

/// Entries by path, and then by the position of their reader.
pub struct Merge {
    readers: Vec<Reader>,
    /// Each reader's next entry. Its path is in the heap meanwhile.
    fronts: Vec<Option<Held>>,
    heap: BinaryHeap<Reverse<(EntryPath, usize)>>,
}

impl Merge {
    pub fn new(readers: Vec<Reader>, from: &EntryPath) -> Result<Self> {
        let mut merge =
            Self { fronts: vec![None; readers.len()], readers, heap: BinaryHeap::new() };
        (0..merge.readers.len()).try_for_each(|reader| merge.refill(reader, Some(from)))?;
        Ok(merge)
    }

    pub fn of(store: &Arc<Store>, runs: &[Run], from: &EntryPath) -> Result<Self> {
        Self::new(Self::readers(store, runs)?, from)
    }

    pub fn readers(store: &Arc<Store>, runs: &[Run]) -> Result<Vec<Reader>> {
        runs.iter().map(|run| Reader::new(store, run.id, Some(run.entries))).collect()
    }

    fn refill(&mut self, at: usize, from: Option<&EntryPath>) -> Result<()> {
        let reader = &mut self.readers[at];
        self.fronts[at] =
            if let Some(path) = from { reader.next_from(path)? } else { reader.next()? };
        if let Some(held) = &mut self.fronts[at] {
            self.heap.push(Reverse((std::mem::take(&mut held.entry.path), at)));
        }
        Ok(())
    }

    pub fn peek(&self) -> Option<&EntryPath> {
        self.heap.peek().map(|Reverse((path, _))| path)
    }

    /// Skips what is before `path`. It never goes back.
    pub fn seek(&mut self, path: &EntryPath) -> Result<()> {
        while self.peek().is_some_and(|next| next < path) {
            let Reverse((_, reader)) = self.heap.pop().expect("it has just been seen");
            self.refill(reader, Some(path))?;
        }
        Ok(())
    }

    /// Visits every entry for the next path, and returns false if there is none within `folder`.
    pub fn next_path(
        &mut self,
        folder: &EntryPath,
        mut visit: impl FnMut(usize, Held) -> Result<()>,
    ) -> Result<bool> {
        if !self.peek().is_some_and(|path| path.is_within(folder)) {
            return Ok(false);
        }
        while let Some(Reverse((path, reader))) = self.heap.pop() {
            let mut held = self.fronts[reader].take().expect("the heap lists the fronts");
            self.refill(reader, None)?;
            let more = self.peek() == Some(&path);
            held.entry.path = path;
            visit(reader, held)?;
            if !more {
                break;
            }
        }
        Ok(true)
    }
}

/// A version's entries, deletions included, each with the position of its run.
pub struct View {
    merge: Merge,
    pub shadows: Shadows,
}

impl View {
    pub fn new(store: &Arc<Store>, runs: &[Run], from: &EntryPath) -> Result<Self> {
        Ok(Self { merge: Merge::of(store, runs, from)?, shadows: Shadows::load(store, runs)? })
    }

    /// Its entries come with their records.
    pub fn sealed(store: &Arc<Store>, runs: &[Run]) -> Result<Self> {
        let readers = Merge::readers(store, runs)?.into_iter().map(Reader::keeping_sealed);
        let merge = Merge::new(readers.collect(), &EntryPath::default())?;
        Ok(Self { merge, shadows: Shadows::load(store, runs)? })
    }

    /// The newest entry for the next path, unless a withdrawn one hides it.
    fn step(&mut self, folder: &EntryPath) -> Result<Option<Option<(usize, Held)>>> {
        let mut newest = None;
        let any = self.merge.next_path(folder, |run, held| {
            newest = Some((run, held));
            Ok(())
        })?;
        Ok(any.then(|| newest.filter(|(run, held)| !self.shadows.hide(*run, held.ordinal))))
    }

    pub fn next(&mut self, folder: &EntryPath) -> Result<Option<(usize, Held)>> {
        loop {
            match self.step(folder)? {
                Some(None) => {}
                found => return Ok(found.flatten()),
            }
        }
    }

    /// Paths must be asked for in order.
    pub fn get(&mut self, path: &EntryPath) -> Result<Option<(usize, Held)>> {
        self.merge.seek(path)?;
        if self.merge.peek() == Some(path) { Ok(self.step(path)?.flatten()) } else { Ok(None) }
    }

    /// All at or below `roots`, which are in order.
    pub fn within(mut self, roots: Vec<EntryPath>) -> impl Iterator<Item = Result<(usize, Held)>> {
        let (mut roots, mut arrived) = (roots.into_iter().peekable(), false);
        let mut next = move || {
            while let Some(root) = roots.peek() {
                if !std::mem::replace(&mut arrived, true) {
                    self.merge.seek(root)?;
                }
                match self.next(root)? {
                    None => (_, arrived) = (roots.next(), false),
                    found => return Ok(found),
                }
            }
            Ok(None)
        };
        std::iter::from_fn(move || next().transpose())
    }

    pub fn all(
        store: &Arc<Store>,
        runs: &[Run],
    ) -> Result<impl Iterator<Item = Result<(usize, Held)>> + use<>> {
        let top = EntryPath::default();
        Ok(Self::new(store, runs, &top)?.within(vec![top]))
    }
}
