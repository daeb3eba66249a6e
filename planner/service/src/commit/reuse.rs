//! Finds content that need not be stored again.

use std::{collections::HashMap, sync::OnceLock};

use entail_api::{Commit, Result};
use entail_codec::entry::{Content, Entry, Probe};
use parking_lot::Mutex;

use super::{Draft, entries_page};
use crate::{
    locate::Locator,
    runs::{Held, Hint, Hints, Picker},
    standing::Standing,
};

/// Past this many entries whose content has lost some margin, it is stored afresh.
const MAX_CANDIDATES: usize = 64;

#[derive(Default)]
pub struct Reuse {
    /// The batch of the commit's own newest entry with each, and where in that it starts.
    recorded: Mutex<HashMap<Probe, (u32, u32)>>,
    hints: OnceLock<Result<Hints>>,
    standing: OnceLock<Result<Standing>>,
}

impl Reuse {
    pub fn note<'a>(&self, batch: u64, entries: impl Iterator<Item = (&'a Entry, usize)>) {
        let probes = entries.flat_map(|(entry, at)| {
            Hint::probes(entry).map(move |probe| (probe, (batch as u32, at as u32)))
        });
        let probes = Vec::from_iter(probes);
        self.recorded.lock().extend(probes);
    }

    pub fn find(&self, draft: &Draft, probes: &[Probe]) -> Result<Vec<Option<Content>>> {
        let (store, keys) = (&draft.shared.store, draft.shared.store.keys()?);
        let hints = self.hints.get_or_init(|| Hints::of(store, draft.collection()));
        let hints = hints.as_ref().map_err(Clone::clone)?;
        let (mut picker, mut locator) = (Picker::new(store)?, Locator::new(store.clone()));
        let mut usable = |held: Option<Held>, probe: Probe| -> Result<Option<Content>> {
            let held = held.filter(|held| Hint::probes(&held.entry).any(|own| own == probe));
            let Some(content) = held.as_ref().and_then(|held| held.entry.content()) else {
                return Ok(None);
            };
            let older = Vec::from_iter(
                content.parts.iter().filter(|part| !draft.has_sealed(part)).cloned(),
            );
            let standing = || {
                self.standing.get_or_init(|| draft.shared.standing()).as_ref().map_err(Clone::clone)
            };
            let safe = older.is_empty()
                || !draft.options.rewrite
                    && older.iter().all(|part| keys.is_live(part.leaf))
                    && locator.is_safe(&older, standing()?)?;
            Ok(safe.then(|| content.clone()))
        };
        let mut last_page = (u32::MAX, Vec::new());
        let find = |&probe: &Probe| {
            let own = self.recorded.lock().get(&probe).copied();
            if let Some((batch, at)) = own {
                if last_page.0 != batch {
                    draft.turn.check()?;
                    last_page =
                        (batch, draft.pages.get(entries_page(batch.into()))?.unwrap_or_default());
                }
                if let Some(content) = usable(picker.within(&last_page.1, at as usize)?, probe)? {
                    return Ok(Some(content));
                }
            }
            let mut candidates = hints.find(Hint::Content(probe).hash()).take(MAX_CANDIDATES);
            let mut open = |(run, start)| usable(picker.at(run, start)?, probe);
            candidates.find_map(|place| open(place).transpose()).transpose()
        };
        probes.iter().map(find).collect()
    }
}
