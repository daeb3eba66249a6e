//! Brings a catalogue up to what the cartridges hold. An empty one is thereby rescued.
//!
//! The [`indexes`] give the stripes and point to the anchors. Roots, records and runs are ordinary
//! objects, so from there on they are recalled like any other, through parity if need be. Nothing that
//! the catalogue has is taken away, and nothing is written to tape.

mod indexes;
mod versions;

use std::{collections::BTreeSet, sync::Arc};

use entail_api::{
    Call, Result, Urgency, Want, failed,
    verbs::{CatchUp, Rescued},
};
use entail_codec::{
    chunk::Part,
    keys::LeafSet,
    root::{Anchor, Root},
};

use crate::{
    Shared,
    catalogue::{Lag, Owner, Piece, Record, VersionState},
    commit::litter_of,
    extract,
    history::Live,
    pass,
    recall::Session,
    records::{ExtractRecord, LitterRecord},
    store::private_leaves,
    turns,
};

/// Each with its own part.
type Roots = Vec<(Root, Part)>;

struct Rescue<'a> {
    shared: &'a Arc<Shared>,
    session: Session,
    partial: bool,
    rescued: Rescued,
}

pub fn catch_up_if_behind(shared: &Arc<Shared>, call: &Call) -> Result<()> {
    let is_behind = || shared.store.catalogue.db().lag().map(|lag| lag == Lag::Behind);
    if is_behind()? {
        let _alone = shared.upkeep.lock();
        if is_behind()? {
            tracing::warn!(
                "this catalogue is an old copy, so it first catches up from the cartridges"
            );
            run(shared, false, call)?
                .problems
                .iter()
                .for_each(|problem| tracing::warn!("{problem}"));
        }
    }
    Ok(())
}

pub fn catch_up(
    shared: &Arc<Shared>,
    CatchUp { partial }: CatchUp,
    call: &Call,
) -> Result<Rescued> {
    let _alone = shared.upkeep.lock();
    run(shared, partial, call)
}

fn run(shared: &Arc<Shared>, partial: bool, call: &Call) -> Result<Rescued> {
    let (catalogue, exclusion) =
        (&shared.store.catalogue, shared.turns.exclude(turns::ALL, &call.cancel)?);
    if !exclusion.is_alone() {
        return Err(failed("a commit is under way; catch up once it has ended"));
    }
    shared.store.keys()?;
    // If it is cut short, the next command that writes starts it again.
    catalogue.transaction(|db| db.withdraw_proposals().and_then(|()| db.set_lag(Lag::Behind)))?;
    let mut rescued = Rescued::default();
    let indexed = indexes::read(shared, &mut rescued, call)?;
    let mut rescue =
        Rescue { shared, session: Session::new(shared.clone(), Urgency::Prompt), partial, rescued };
    let (roots, records) = rescue.anchors(indexed.anchors)?;
    let mut changed = BTreeSet::new();
    let extracts = rescue.records(records, &mut changed)?;
    changed.extend(rescue.versions(roots, &extracts)?);
    rescue.extracts(extracts)?;
    shared.store.doubt_keys()?;
    shared.ordinals.lock().clear();
    rescue.settle(&changed, indexed.incomplete)?;
    rescue.note_forgotten_leaves()?;
    if catalogue.db().has_unplaced()? {
        tracing::warn!(
            "some fragments are on no cartridge at hand. If those are in a vault, import them before you repair"
        );
    }
    let lag = if partial || rescue.rescued.problems.is_empty() { Lag::Current } else { Lag::Gaps };
    catalogue.transaction(|db| {
        db.raise_last_stripe(pass::high_water(&shared.settings)).and_then(|()| db.set_lag(lag))
    })?;
    Ok(rescue.rescued)
}

impl Rescue<'_> {
    /// Each of some objects, or why it is lost.
    fn fetch(&mut self, objects: &[Vec<Part>]) -> Result<Vec<Result<Vec<u8>, String>>> {
        let wants = Vec::from_iter(objects.iter().map(|parts| Want::whole(0, parts.clone())));
        let mut all = vec![Vec::new(); objects.len()];
        let mut lost = self.session.read_each(&wants, |at, bytes| {
            all[at].extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(all
            .into_iter()
            .enumerate()
            .map(|(at, bytes)| lost.remove(&at).map_or(Ok(bytes), Err))
            .collect())
    }

    fn anchors(&mut self, anchors: Vec<Part>) -> Result<(Roots, Vec<Record>)> {
        let (mut roots, mut lists, mut records) = (Vec::new(), Vec::new(), Vec::new());
        let fetched = self.fetch(&Vec::from_iter(anchors.iter().map(|part| vec![part.clone()])))?;
        for (part, bytes) in anchors.into_iter().zip(fetched) {
            match bytes
                .and_then(|bytes| entail_codec::decode(&bytes).map_err(|error| error.to_string()))
            {
                Ok(Anchor::Root(root)) => roots.push((root, part)),
                Ok(Anchor::Records { collection, parts }) => {
                    self.shared.store.catalogue.transaction(|db| {
                        db.set_owner(part.strand, &Owner { collection, split: None })?;
                        parts.iter().try_for_each(|part| db.add_anchor(part, false))
                    })?;
                    lists.push(parts);
                }
                Err(reason) => {
                    self.rescued.problems.push(format!("the root of a version is lost: {reason}"))
                }
            }
        }
        for list in self.fetch(&lists)? {
            match list.and_then(|bytes| {
                serde_json::from_slice::<Vec<Record>>(&bytes).map_err(|error| error.to_string())
            }) {
                Ok(list) => records.extend(list),
                Err(reason) => self
                    .rescued
                    .problems
                    .push(format!("some tags, policies or orders are lost: {reason}")),
            }
        }
        Ok((roots, records))
    }

    /// Takes all but the extracts, and returns those. Orders are carried out before any run is opened.
    fn records(
        &mut self,
        records: Vec<Record>,
        changed: &mut BTreeSet<String>,
    ) -> Result<Vec<(Record, ExtractRecord)>> {
        let (store, mut extracts) = (&self.shared.store, Vec::new());
        store.catalogue.transaction(|db| {
            for record in records {
                match record.read::<ExtractRecord>()? {
                    Some(extract) => extracts.push((record, extract)),
                    None if db.take_record(&record, true)? => {
                        self.rescued.records += 1;
                        if let Some(LitterRecord(leaves)) = record.read()? {
                            db.add_litter(&record.collection, &leaves)?;
                            changed.insert(record.collection);
                        }
                    }
                    None => {}
                }
            }
            Ok(())
        })?;
        store.doubt_keys()?;
        extracts.retain(|(record, _)| !extract::is_released(store, &record.name).unwrap_or(false));
        Ok(extracts)
    }

    fn extracts(&mut self, extracts: Vec<(Record, ExtractRecord)>) -> Result<()> {
        let store = &self.shared.store;
        for (record, extract) in extracts {
            let known =
                store.catalogue.db().record::<ExtractRecord>(&record.collection, &record.name)?;
            if known.is_some_and(|known| !known.members.parts.is_empty()) {
                continue;
            }
            let members = self.fetch(std::slice::from_ref(&extract.members.parts))?.remove(0);
            match extract::Frozen::new(store, extract.clone())
                .map_err(|error| error.to_string())
                .and(members)
            {
                Err(reason) => self
                    .rescued
                    .problems
                    .push(format!("{} is left out: {reason}", extract.statement.citation())),
                Ok(members) => store.catalogue.transaction(|db| {
                    extract::save_members(db, extract.members.id, &members)?;
                    self.rescued.records += 1;
                    db.put(&record.collection, &record.name, Some(&extract))
                })?,
            }
        }
        Ok(())
    }

    /// Says whose each strand is, and forgets the stripes that lack members and that nothing needs: a
    /// pass that was cut short leaves such, and so does a repack.
    fn settle(&self, changed: &BTreeSet<String>, mut unneeded: Vec<i64>) -> Result<()> {
        let (store, catalogue) = (&self.shared.store, &self.shared.store.catalogue);
        let collections = catalogue.db().collections()?;
        for collection in collections {
            if changed.contains(&collection) {
                self.drop_drafts(&collection)?;
            } else if unneeded.is_empty() && self.rescued.stripes == 0 {
                continue;
            }
            let mut versions = catalogue.db().history(&collection)?;
            versions.retain(|version| version.state == VersionState::Committed);
            let live = Live::of(store, &collection, &versions, &Default::default())?;
            catalogue.transaction(|db| {
                for &strand in live.ranges.keys() {
                    db.set_owner(
                        strand,
                        &Owner {
                            collection: collection.clone(),
                            split: live.splits.get(&strand).copied(),
                        },
                    )?;
                }
                let is_needed =
                    |piece: &Piece| !live.touching(piece.strand, &piece.range).is_empty();
                unneeded.retain(|&stripe| {
                    db.pieces_in(stripe).is_ok_and(|pieces| !pieces.iter().any(is_needed))
                });
                Ok(())
            })?;
        }
        catalogue.transaction(|db| {
            unneeded.iter().try_for_each(|&stripe| {
                db.pieces_in(stripe)?.iter().try_for_each(|piece| db.trim(piece, &[]))
            })
        })
    }

    /// Backups of another catalogue have hints, jobs and selectors under leaves that this one never knew.
    fn note_forgotten_leaves(&self) -> Result<()> {
        let (store, mut known) = (&self.shared.store, Vec::new());
        let collections = store.catalogue.db().collections()?;
        for collection in &collections {
            let runs = store.catalogue.db().runs(collection)?;
            for run in runs {
                known.push(litter_of(store, run, false)?);
            }
            known.push(
                extract::Frozen::all(store, collection)?
                    .iter()
                    .map(extract::Frozen::selection_leaf)
                    .collect::<Result<_>>()?,
            );
        }
        let forgotten = private_leaves().minus(&LeafSet::union(&known));
        store.catalogue.transaction(|db| {
            collections.iter().try_for_each(|name| db.add_litter(name, &forgotten))
        })
    }

    /// What an old copy has as a draft, or as litter, may since have been committed.
    fn drop_drafts(&self, collection: &str) -> Result<()> {
        let (store, catalogue) = (&self.shared.store, &self.shared.store.catalogue);
        let unfinished = catalogue.db().unfinished(collection)?;
        let mut litter = vec![catalogue.db().litter(collection)?];
        for run in &unfinished {
            litter.push(litter_of(store, run.id, run.is_draft)?);
        }
        let (mut litter, runs) = (LeafSet::union(&litter), catalogue.db().runs(collection)?);
        for run in runs {
            if !litter.stretches().is_empty() {
                litter = litter.minus(&litter_of(store, run, true)?);
            }
        }
        catalogue.transaction(|db| {
            unfinished.iter().try_for_each(|run| db.delete_run(run.id))?;
            db.clear_litter(collection).and_then(|()| db.add_litter(collection, &litter))
        })
    }
}
