//! The pages of a run whose commit has not ended.

use std::sync::Arc;

use entail_api::{Onto, Result};
use entail_codec::{
    RunId,
    keys::{LeafSet, Stretches},
};
use parking_lot::Mutex;

use crate::{Store, runs, turns::Turn};

/// Pages wait in memory until there are this many bytes of them, or a pass is about to be recorded.
const UNSAVED_BYTES: usize = 8 << 20;

pub struct Pages {
    store: Arc<Store>,
    onto: Onto,
    turn: Arc<Turn>,
    pub run: RunId,
    unsaved: Mutex<Unsaved>,
}

struct Unsaved {
    pages: Vec<(i64, Vec<u8>)>,
    bytes: usize,
    /// For a draft: the content that all its pages name.
    content_bytes: Option<u64>,
}

impl Pages {
    pub fn new(store: &Arc<Store>, onto: &Onto, turn: &Arc<Turn>, is_draft: bool) -> Self {
        let unsaved = Mutex::new(Unsaved {
            pages: Vec::new(),
            bytes: 0,
            content_bytes: is_draft.then_some(0),
        });
        Self {
            store: store.clone(),
            onto: onto.clone(),
            turn: turn.clone(),
            run: RunId(rand::random()),
            unsaved,
        }
    }

    pub fn add(&self, page: i64, entries: Vec<u8>, content_bytes: u64) -> Result<()> {
        let mut unsaved = self.unsaved.lock();
        unsaved.bytes += entries.len();
        unsaved.content_bytes = unsaved.content_bytes.map(|bytes| bytes + content_bytes);
        unsaved.pages.push((page, entries));
        let due = unsaved.bytes >= UNSAVED_BYTES;
        drop(unsaved);
        if due { self.save() } else { Ok(()) }
    }

    pub fn get(&self, number: i64) -> Result<Option<Vec<u8>>> {
        let unsaved = self.unsaved.lock().pages.iter().find(|(page, _)| *page == number).cloned();
        let page = unsaved.map_or_else(
            || self.store.catalogue.db().page_at(self.run, number),
            |page| Ok(Some(page)),
        )?;
        Ok(page.filter(|(page, _)| *page == number).map(|(_, entries)| entries))
    }

    /// Once a redaction has overruled the commit, they are dropped instead.
    pub fn save(&self) -> Result<()> {
        let (mut unsaved, Onto { collection, branch, .. }) = (self.unsaved.lock(), &self.onto);
        if !unsaved.pages.is_empty() {
            self.store.catalogue.transaction(|db| {
                if self.turn.check().is_err() {
                    return Ok(());
                }
                db.list_run(
                    self.run,
                    collection.as_str(),
                    Some(branch.as_str()),
                    unsaved.content_bytes,
                )?;
                unsaved
                    .pages
                    .iter()
                    .try_for_each(|(page, entries)| db.add_page(self.run, *page, entries))
            })?;
            (unsaved.pages, unsaved.bytes) = Default::default();
        }
        Ok(())
    }
}

/// The leaves that nothing will know of once a run is deleted. Without `entries`, those of its entries
/// are left out: other runs have them too.
pub fn litter_of(store: &Store, run: RunId, entries: bool) -> Result<LeafSet> {
    let mut leaves = Stretches::default();
    store.catalogue.db().hint_leaves(run)?.into_iter().for_each(|(_, leaf)| leaves.push(leaf));
    if entries {
        runs::headers(&store.catalogue, run, |_, _, leaf| leaves.push(leaf))?;
    }
    Ok(leaves.into())
}
