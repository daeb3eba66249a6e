//! The end of a commit: its runs, its root, and the last pass.

use std::{collections::BTreeMap, time::SystemTime};

use entail_api::{Committed, Result, verbs::ReadCost};
use entail_codec::{
    RunId,
    entry::EntryPath,
    keys::LeafSet,
    root::{Anchor, Root, Run},
};
use itertools::Itertools;

use super::{Draft, ENTRIES_PAGE, Pages, litter_of, out_of_order};
use crate::{
    catalogue::{Record, Stored, VersionState},
    errand::Errand,
    history, model,
    records::{BranchRecord, Pointer},
    runs::{Fate, Hints, Mark, Pager, Picker, View},
};

const RUNS_TO_MERGE: usize = 8;
/// Short of this many runs, a commit copies no more than 16 times its own entries, or than a small one may.
const RUNS_THAT_MUST_MERGE: usize = 64;
const ENTRIES_FOR_SMALL_COMMIT: u64 = 1 << 16;

/// A run on its way to the catalogue and to tape.
struct NewRun<'a, 'e> {
    pages: Pages,
    pager: Pager,
    errand: &'a mut Errand<'e>,
}

impl NewRun<'_, '_> {
    fn write(&mut self, entries: &[u8]) -> Result<()> {
        self.errand.write(entries)?;
        self.pager
            .push(entries)
            .into_iter()
            .try_for_each(|(page, bytes)| self.pages.add(page, bytes, 0))
    }

    fn end(self, entries: u64) -> Result<Run> {
        self.pager
            .finish()
            .into_iter()
            .try_for_each(|(page, bytes)| self.pages.add(page, bytes, 0))?;
        self.pages.save()?;
        Ok(Run { id: self.pages.run, entries, parts: self.errand.parts()? })
    }
}

/// How many of a version's runs the next one keeps as they are. A run is merged with all those after it
/// once they are many and together outweigh it. So a root stays short, and an entry is seldom copied.
fn runs_to_keep(runs: &[Run], own_entries: u64) -> usize {
    let affordable = (16 * own_entries).max(ENTRIES_FOR_SMALL_COMMIT);
    let (mut after, mut kept) = (0, runs.len());
    for (at, run) in runs.iter().enumerate().rev() {
        let least =
            if run.entries + after <= affordable { RUNS_TO_MERGE } else { RUNS_THAT_MUST_MERGE };
        if run.entries <= after && runs.len() - at >= least {
            kept = at;
        }
        after += run.entries;
    }
    kept
}

impl Draft {
    fn new_run<'a, 'e>(&self, errand: &'a mut Errand<'e>) -> NewRun<'a, 'e> {
        let pages = Pages::new(&self.shared.store, &self.onto, &self.turn, false);
        NewRun { pages, pager: Pager::default(), errand }
    }

    /// The draft's entries are already in order.
    fn own_run(&self, entries: u64, errand: &mut Errand<'_>) -> Result<Run> {
        self.pages.save()?;
        let (mut run, mut first) = (self.new_run(errand), 0);
        loop {
            let pages = self.shared.store.catalogue.db().pages(self.pages.run, first, 64)?;
            let Some((last, _)) = pages.last() else { return run.end(entries) };
            first = last + 1;
            let mut finished =
                pages.iter().filter(|(number, _)| number & ENTRIES_PAGE == ENTRIES_PAGE);
            finished.try_for_each(|(_, entries)| run.write(entries))?;
        }
    }

    /// One run that stands for several. Withdrawn entries go at its end, since they may still have
    /// older ones to hide.
    fn compact(&self, older: &[Run], errand: &mut Errand<'_>) -> Result<Run> {
        let store = &self.shared.store;
        let (mut run, mut view) = (self.new_run(errand), View::sealed(store, older)?);
        let (mut entries, mut marks) = (0, Vec::new());
        while let Some((_, held)) = view.next(&EntryPath::default())? {
            let mark =
                view.shadows.0.get(&held.ordinal).filter(|(_, mark)| mark.fate == Fate::Living);
            marks.extend(mark.map(|(_, mark)| Mark { start: run.pager.position(), ..*mark }));
            run.write(&held.sealed)?;
            entries += 1;
        }
        let mut dead = Vec::from_iter(
            view.shadows.0.into_values().filter(|(_, mark)| mark.fate != Fate::Living),
        );
        dead.sort_by_key(|(at, mark)| (*at, mark.start));
        let mut picker = Picker::new(store)?;
        for (at, mark) in dead {
            marks.push(Mark { start: run.pager.position(), ..mark });
            run.write(&picker.sealed(older[at].id, mark.start)?.1)?;
            entries += 1;
        }
        let run = run.end(entries)?;
        store.catalogue.transaction(|db| db.set_marks(run.id, &marks)).map(|()| run)
    }

    fn propose(&self, root: &mut Root, lost: bool) -> Result<()> {
        self.shared.store.catalogue.transaction(|db| {
            self.turn.check()?;
            let last = db.last_version(&root.name)?.map(|last| last.root);
            root.collection = last.as_ref().map_or(root.collection, |last| last.collection);
            root.number = last.map_or(0, |last| last.number) + 1;
            root.next_ordinal = self.shared.ordinals.lock().get(&root.name).copied().unwrap_or(0);
            root.time = SystemTime::now().into();
            if lost {
                root.branch = format!("kept/{}", &root.id.to_string()[..8]);
            }
            db.add_version(&Stored {
                root: root.clone(),
                state: VersionState::Committing,
                job: self.options.job,
            })
        })
    }

    fn confirm(&self, root: &Root, made: &[RunId], records: &[Record]) -> Result<()> {
        let (store, collection) = (&self.shared.store, self.collection());
        let mut unfinished = store.catalogue.db().unfinished(collection)?;
        unfinished.retain(|run| run.branch == self.onto.branch.as_str() && !made.contains(&run.id));
        let mut litter = vec![self.checkpoints.lock().iter().copied().collect()];
        for run in unfinished.iter().filter(|run| run.id != self.pages.run) {
            litter.push(litter_of(store, run.id, run.is_draft)?);
        }
        store.catalogue.transaction(|db| {
            self.turn.check()?;
            db.set_version_state(collection, root.number, VersionState::Committed)?;
            made.iter().try_for_each(|&run| db.list_run(run, collection, None, None))?;
            unfinished.iter().try_for_each(|run| db.delete_run(run.id))?;
            db.add_litter(collection, &LeafSet::union(&litter))?;
            records.iter().try_for_each(|record| db.take_record(record, true).map(drop))?;
            db.note_taped(records, collection)?;
            let holder = self.options.holder.as_ref().unwrap_or(&self.call.caller);
            history::renew_lease(db, collection, &self.onto.branch, holder)
        })
    }

    pub(super) fn commit(&self) -> Result<Committed> {
        let (store, (mut root, entries)) = (&self.shared.store, self.next.lock().clone());
        let head = self.head.as_ref();
        if entries == 0
            && head.is_none_or(|head| {
                self.options.compression.is_none_or(|new| new == head.root.compression)
            })
        {
            let version = head.map(|head| history::describe_version(store, head)).transpose()?;
            return Ok(Committed { version, read_costs: Vec::new() });
        }
        let mut errand = Errand::start(&self.shared, self.group()?, self.collection())?;
        let kept = if self.options.rewrite { 0 } else { runs_to_keep(&root.runs, entries) };
        let older = root.runs.split_off(kept);
        root.runs
            .extend((!older.is_empty()).then(|| self.compact(&older, &mut errand)).transpose()?);
        root.changed = entries > 0;
        if root.changed {
            if !self
                .bounds
                .lock()
                .values()
                .tuple_windows()
                .all(|((_, last), (first, _))| last < first)
            {
                return Err(out_of_order());
            }
            root.runs.push(self.own_run(entries, &mut errand)?);
        }
        let made = Vec::from_iter(root.runs[kept..].iter().map(|run| run.id));
        let lost = root.parent.map(|(id, _)| id) != head.map(|head| head.root.id);
        self.propose(&mut root, lost)?;
        let write = || {
            let from = BranchRecord {
                from: root.parent.map(|(id, number)| Pointer { id, number }),
                floor: root.number - 1,
            };
            let branch =
                lost.then(|| Record::new(&root.name, &root.branch, Some(&from))).transpose()?;
            errand.anchor(&Anchor::Root(root.clone()))?;
            let (records, hinted) = std::thread::scope(|scope| {
                let hinting = scope.spawn(|| {
                    made.iter().try_for_each(|&run| Hints::prepare(store, run).map(drop))
                });
                (
                    errand.finish(branch, &self.call.cancel),
                    hinting.join().expect("it does not panic"),
                )
            });
            self.confirm(&root, &made, &hinted.and(records)?)
        };
        write()
            .inspect_err(|_| _ = store.catalogue.db().withdraw_proposal(&root.name, root.number))?;
        if lost {
            return Err(history::conflict(
                store,
                &self.onto.branch,
                head.map(|head| &head.root),
                &root,
            )?);
        }
        let stored = Stored { root, state: VersionState::Committed, job: self.options.job };
        let version = Some(history::describe_version(store, &stored)?);
        Ok(Committed { version, read_costs: self.read_costs().unwrap_or_default() })
    }

    fn read_costs(&self) -> Result<Vec<ReadCost>> {
        let (store, splits) = (&self.shared.store, &self.terms.policy.splits);
        let mut by_split = BTreeMap::<_, (u64, Vec<_>)>::new();
        for (strand, owner) in self.group()?.strands() {
            let (mut db, (bytes, extents)) =
                (store.catalogue.db(), by_split.entry(owner.split).or_default());
            for piece in db.pieces_of(strand, &(0..u64::MAX))? {
                *bytes += piece.bytes();
                extents.extend(db.stripe(piece.stripe)?.extent(
                    piece.member,
                    piece.in_xorb(),
                    store.block_size(),
                ));
            }
        }
        by_split.retain(|split, _| split.is_some() || splits.is_empty());
        let plant = self.shared.link()?.scheduler.plant();
        let cost = |(split, (bytes, extents)): (Option<usize>, _)| ReadCost {
            split: split.and_then(|split| Some(splits.get(split)?.name.to_string())),
            bytes,
            estimate: model::reading(&plant, extents),
        };
        Ok(by_split.into_iter().map(cost).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_commit_leaves_large_runs_alone_until_they_are_very_many() {
        let kept = |large: usize, own_entries| {
            let sizes = [vec![1_000_000; large], vec![10; 8]].concat();
            let run = |entries| Run { id: RunId([0; 16]), entries, parts: Vec::new() };
            runs_to_keep(&Vec::from_iter(sizes.into_iter().map(run)), own_entries)
        };
        assert_eq!([kept(2, 10), kept(2, 1_000_000), kept(60, 10)], [2, 0, 0]);
    }
}
