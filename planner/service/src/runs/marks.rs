//! What is left of withdrawn entries. Their paths are gone, but their ordinals are in clear, and by
//! those each still hides the older entries for its path.

use std::collections::{HashMap, HashSet};

use entail_api::Result;
use entail_codec::{
    RunId,
    entry::SealedEntry,
    keys::{KeyTree, Leaf, LeafSet},
    root::Run,
};
use serde::{Deserialize, Serialize};

use crate::{Store, catalogue::Catalogue, records::OrderRecord, store::damaged};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    WithdrawnFile,
    /// A folder, a link or a deletion.
    WithdrawnOther,
    /// It is whole, but its ordinal is withdrawn in some other run.
    Living,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub start: u64,
    pub ordinal: u64,
    pub fate: Fate,
}

/// For each marked ordinal of a version, its newest mark and the position of that mark's run.
#[derive(Default)]
pub struct Shadows(pub HashMap<u64, (usize, Mark)>);

impl Shadows {
    pub fn load(store: &Store, runs: &[Run]) -> Result<Self> {
        let mut shadows = Self::default();
        if !store.catalogue.db().any_marks()? {
            return Ok(shadows);
        }
        for (at, run) in runs.iter().enumerate() {
            let marks = store.catalogue.db().marks(run.id)?;
            shadows.0.extend(marks.into_iter().map(|mark| (mark.ordinal, (at, mark))));
        }
        Ok(shadows)
    }

    pub fn hide(&self, run: usize, ordinal: u64) -> bool {
        self.0.get(&ordinal).is_some_and(|(at, mark)| *at >= run && mark.fate != Fate::Living)
    }

    pub fn withdrawn_files(&self) -> u64 {
        self.0.values().filter(|(_, mark)| mark.fate == Fate::WithdrawnFile).count() as u64
    }
}

/// Visits what is in clear of each of a run's entries: its start, its ordinal and its leaf.
pub fn headers(
    catalogue: &Catalogue,
    run: RunId,
    mut visit: impl FnMut(u64, u64, Leaf),
) -> Result<()> {
    let mut first = 0;
    loop {
        let pages = catalogue.db().pages(run, first, 64)?;
        let Some((last, _)) = pages.last() else { return Ok(()) };
        first = last + 1;
        for (page, bytes) in &pages {
            let mut rest = bytes.as_slice();
            while !rest.is_empty() {
                let start = *page as u64 + (bytes.len() - rest.len()) as u64;
                let sealed: SealedEntry<'_> = entail_codec::take(&mut rest).map_err(damaged)?;
                visit(start, sealed.ordinal, sealed.leaf);
            }
        }
    }
}

/// Works out every run's marks from the keys that are gone.
pub fn mark_afresh(catalogue: &Catalogue, tree: &KeyTree) -> Result<()> {
    let collections = if tree.is_whole() { Vec::new() } else { catalogue.db().collections()? };
    let orders = catalogue.db().records_everywhere::<OrderRecord>(None)?;
    let ordered = LeafSet::union(orders.iter().map(|(_, order)| &order.signed.order.terms.leaves));
    let files = LeafSet::union(orders.iter().map(|(_, order)| &order.files));
    for collection in collections {
        let (runs, mut dead) = (catalogue.db().runs(&collection)?, HashSet::new());
        for &run in &runs {
            headers(catalogue, run, |_, ordinal, leaf| {
                dead.extend((!tree.is_live(leaf)).then_some(ordinal))
            })?;
        }
        for &run in runs.iter().filter(|_| !dead.is_empty()) {
            let mut marks = Vec::new();
            headers(catalogue, run, |start, ordinal, leaf| {
                let fate = match tree.is_live(leaf) {
                    true => Fate::Living,
                    false if ordered.contains(leaf) && !files.contains(leaf) => {
                        Fate::WithdrawnOther
                    }
                    false => Fate::WithdrawnFile,
                };
                marks.extend(dead.contains(&ordinal).then_some(Mark { start, ordinal, fate }));
            })?;
            catalogue.transaction(|db| db.set_marks(run, &marks))?;
        }
    }
    catalogue.db().set_keys_seen(&tree.fingerprint())
}
