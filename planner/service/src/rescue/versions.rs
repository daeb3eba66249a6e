//! Takes in the versions that are on tape, if they are whole.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet, hash_map},
};

use entail_api::{Recall, Result, Want};
use entail_codec::{
    RunId, VersionId,
    chunk::Part,
    root::{Root, Run},
};
use itertools::Itertools;

use super::{Rescue, Roots};
use crate::{
    catalogue::{Owner, Record, Stored, VersionState},
    history,
    records::{AdoptionRecord, BranchRecord, ExpiryRecord, ExtractRecord, Pointer},
    runs::{Pager, View},
};

/// Pages are saved in transactions of this many.
const PAGES_AT_ONCE: usize = 64;
const RESCUED: &str = "rescued/";
const FILES_AT_ONCE: usize = 100_000;

/// A root that the catalogue does not have.
struct Candidate {
    stored: Stored,
    part: Part,
    /// Another has its number, or its parent's: it is from a commit that was cut short, or from another catalogue.
    rival: bool,
    /// Whether its runs are needed. Those of an expired version are, if an extract draws on it.
    needed: bool,
}

impl Rescue<'_> {
    /// Oldest first. Of two with one number, the catalogue's stands, or else the one that a later root
    /// names as its parent, or else the newer. What was built on the other goes with it.
    fn candidates(&self, mut roots: Roots, cited: &HashSet<VersionId>) -> Result<Vec<Candidate>> {
        let (mut db, mut candidates) = (self.shared.store.catalogue.db(), Vec::new());
        let parents: HashSet<_> =
            roots.iter().filter_map(|(root, _)| Some(root.parent?.0)).collect();
        let (mut adopted, mut rivals) = (HashSet::new(), HashSet::new());
        for (root, _) in &mut roots {
            if let Some(AdoptionRecord { number, branch }) =
                db.record(&root.name, &root.id.to_string())?
            {
                (root.number, root.branch) = (number, branch);
                adopted.insert(root.id);
            }
        }
        roots.sort_by_key(|(root, _)| {
            (root.name.clone(), root.number, Reverse((parents.contains(&root.id), root.time)))
        });
        let mut taken = HashSet::new();
        for (root, part) in roots {
            let known = db.version(&root.name, root.number)?;
            let is_known = known.as_ref().is_some_and(|known| known.root.id == root.id);
            let follows_rival = match root.parent.filter(|_| !adopted.contains(&root.id)) {
                Some((id, number)) => {
                    rivals.contains(&id)
                        || db
                            .record::<AdoptionRecord>(&root.name, &id.to_string())?
                            .is_some_and(|parent| parent.number != number)
                }
                None => false,
            };
            let rival = !is_known
                && (follows_rival
                    || known.is_some()
                    || !taken.insert((root.name.clone(), root.number)));
            rivals.extend(rival.then_some(root.id));
            let expired = db.record::<ExpiryRecord>(&root.name, &root.id.to_string())?.is_some();
            let state = if expired { VersionState::Expired } else { VersionState::Committed };
            if is_known {
                expired
                    .then(|| db.set_version_state(&root.name, root.number, state))
                    .transpose()?;
                continue;
            }
            let needed = !expired || cited.contains(&root.id);
            candidates.push(Candidate {
                stored: Stored { root, state, job: None },
                part,
                rival,
                needed,
            });
        }
        candidates.sort_by_key(|candidate| candidate.rival);
        Ok(candidates)
    }

    /// Returns those that are lost, and why. The others are listed as unfinished, until a version is taken.
    fn copy_runs(&mut self, runs: &[(&Root, &Run)]) -> Result<HashMap<RunId, String>> {
        let catalogue = &self.shared.store.catalogue;
        catalogue.transaction(|db| {
            runs.iter().try_for_each(|(root, run)| {
                let hints = db.hint_leaves(run.id)?.into_iter().map(|(_, leaf)| leaf).collect();
                db.add_litter(&root.name, &hints)?;
                db.delete_run(run.id)
                    .and_then(|()| db.list_run(run.id, &root.name, Some(&root.branch), None))
            })
        })?;
        let wants = Vec::from_iter(runs.iter().map(|(_, run)| Want::whole(0, run.parts.clone())));
        let (mut pagers, mut pages) =
            (Vec::from_iter(runs.iter().map(|_| Pager::default())), Vec::new());
        let save = |pages: &mut Vec<(usize, (i64, Vec<u8>))>| {
            catalogue.transaction(|db| {
                pages
                    .drain(..)
                    .try_for_each(|(at, (page, bytes))| db.add_page(runs[at].1.id, page, &bytes))
            })
        };
        let lost = self.session.read_each(&wants, |at, bytes| {
            pages.extend(pagers[at].push(bytes).into_iter().map(|page| (at, page)));
            if pages.len() >= PAGES_AT_ONCE { save(&mut pages) } else { Ok(()) }
        })?;
        let whole = pagers.into_iter().enumerate().filter(|(at, _)| !lost.contains_key(at));
        pages.extend(whole.filter_map(|(at, pager)| Some((at, pager.finish()?))));
        save(&mut pages)?;
        Ok(lost.into_iter().map(|(at, reason)| (runs[at].1.id, reason)).collect())
    }

    /// How many files these runs make, and how many of those cannot be read.
    fn count(&mut self, runs: &[Run]) -> Result<(u64, u64, usize)> {
        let (mut files, mut bytes, mut lost) = (0, 0, 0);
        for round in &View::all(&self.shared.store, runs)?.chunks(FILES_AT_ONCE) {
            let entries = round.map_ok(|(_, held)| held.entry).collect::<Result<Vec<_>>>()?;
            for content in entries.iter().filter_map(|entry| entry.content()) {
                (files, bytes) = (files + 1, bytes + content.size);
            }
            lost += self
                .session
                .foresee(
                    &mut entries.iter().zip(0..).filter_map(|(entry, tag)| Want::of(tag, entry)),
                )?
                .len();
        }
        Ok((files, bytes, lost))
    }

    /// Returns the collections that have gained a version.
    pub(super) fn versions(
        &mut self,
        roots: Roots,
        extracts: &[(Record, ExtractRecord)],
    ) -> Result<BTreeSet<String>> {
        let cited = extracts
            .iter()
            .flat_map(|(_, extract)| &extract.statement.versions)
            .map(|member| member.id);
        let (store, candidates) = (&self.shared.store, self.candidates(roots, &cited.collect())?);
        let needed = || {
            candidates
                .iter()
                .filter(|candidate| candidate.needed)
                .map(|candidate| &candidate.stored.root)
        };
        let mut listed = HashSet::new();
        for collection in needed().map(|root| &root.name).unique() {
            listed.extend(store.catalogue.db().runs(collection)?);
        }
        let runs = needed().flat_map(|root| root.runs.iter().map(move |run| (root, run)));
        let runs = Vec::from_iter(runs.filter(|(_, run)| listed.insert(run.id)));
        let (lost_runs, mut flawed) = (self.copy_runs(&runs)?, HashMap::new());
        let mut changed = BTreeSet::new();
        for Candidate { mut stored, part, rival, needed } in candidates {
            let root = &mut stored.root;
            let name = format!("{}@{}", root.name, root.number);
            let lost_run =
                root.runs.iter().find_map(|run| lost_runs.get(&run.id)).filter(|_| needed);
            let mut flaw = lost_run.map(|reason| format!("part of its list of files ({reason})"));
            if flaw.is_some() {
                root.runs.retain(|run| !lost_runs.contains_key(&run.id));
                (root.files, root.bytes, _) = self.count(&root.runs)?;
                root.parent = None;
            } else if stored.state == VersionState::Committed {
                for run in &root.runs {
                    if let hash_map::Entry::Vacant(unseen) = flawed.entry(run.id) {
                        unseen.insert(self.count(std::slice::from_ref(run))?.2 > 0);
                    }
                }
                if root.runs.iter().any(|run| flawed[&run.id])
                    && let (.., files @ 1..) = self.count(&root.runs)?
                {
                    flaw = Some(format!("{files} of its {} files", root.files));
                }
            }
            match flaw {
                Some(_) if rival => continue,
                Some(flaw) if !self.partial => {
                    self.rescued.problems.push(format!(
                        "{name} has lost {flaw}, and is left out; --partial takes it"
                    ));
                    continue;
                }
                Some(flaw) => self
                    .rescued
                    .problems
                    .push(format!("{name} has lost {flaw}, and is taken even so")),
                None => {}
            }
            self.take(&mut stored, &part, rival, needed)?;
            if rival {
                let Root { number, branch, .. } = &stored.root;
                tracing::warn!(
                    "{name} on tape is from a commit that was cut short, or another catalogue; it is now version {number}, on branch {branch}"
                );
            }
            changed.insert(stored.root.name.clone());
            self.rescued.versions.push(history::describe_version(store, &stored)?);
        }
        store
            .catalogue
            .transaction(|db| lost_runs.into_keys().try_for_each(|run| db.delete_run(run)))?;
        Ok(changed)
    }

    fn take(&self, stored: &mut Stored, part: &Part, rival: bool, needed: bool) -> Result<()> {
        self.shared.store.catalogue.transaction(|db| {
            let root = &mut stored.root;
            let parent = root
                .parent
                .map(|(id, number)| db.pointed_to(&root.name, Pointer { id, number }))
                .transpose()?
                .flatten()
                .map(|parent| parent.root);
            match (&parent, root.parent) {
                (Some(parent), _) => root.parent = Some((parent.id, parent.number)),
                (None, Some((_, number))) if rival || db.version(&root.name, number)?.is_some() => {
                    root.parent = None
                }
                _ => {}
            }
            if rival {
                let last = db.last_version(&root.name)?.map(|last| last.root);
                root.next_ordinal =
                    last.as_ref().map_or(0, |last| last.next_ordinal).max(root.next_ordinal);
                let mut branch = format!("{RESCUED}{}", &root.id.to_string()[..8]);
                if let Some(parent) = parent.filter(|parent| parent.branch.starts_with(RESCUED))
                    && db
                        .last_on(&root.name, &parent.branch, 0)?
                        .is_some_and(|head| head.root.id == parent.id)
                {
                    branch = parent.branch;
                }
                let number = last.map_or(0, |last| last.number) + 1;
                (root.number, root.branch, root.merged) = (number, branch.clone(), None);
                db.put(&root.name, &root.id.to_string(), Some(&AdoptionRecord { number, branch }))?;
                db.put(&root.name, &root.branch, Some(&BranchRecord { from: None, floor: 0 }))?;
            }
            root.runs
                .iter()
                .filter(|_| needed)
                .try_for_each(|run| db.list_run(run.id, &root.name, None, None))?;
            db.set_owner(part.strand, &Owner { collection: root.name.clone(), split: None })?;
            db.add_version(stored)
        })
    }
}
