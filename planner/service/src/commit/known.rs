//! What a commit can build on.

use std::sync::Arc;

use entail_api::{Known, Onto, Result, Sorted};
use entail_codec::entry::{Entry, EntryPath};

use crate::{
    Shared, history,
    locate::Locator,
    runs::{CHECKPOINT, Held, Merge, Reader, Shadows},
};

/// A version's entries, with what commits that were cut short have left on tape.
pub fn known(
    shared: &Arc<Shared>,
    onto: &Onto,
    under: &EntryPath,
    from: &EntryPath,
) -> Result<Sorted<Known>> {
    let store = &shared.store;
    let runs = history::base(store, onto)?.map(|base| base.root.runs).unwrap_or_default();
    let (mut all, shadows) = (Merge::readers(store, &runs)?, Shadows::load(store, &runs)?);
    let mut drafts = store.catalogue.db().unfinished(onto.collection.as_str())?;
    drafts.retain(|run| run.is_draft && run.branch == onto.branch.as_str());
    let standing = (!drafts.is_empty()).then(|| shared.standing()).transpose()?;
    for draft in drafts {
        all.push(Reader::new(store, draft.id, None)?);
    }
    let (mut merge, mut locator, under) =
        (Merge::new(all, under.max(from))?, Locator::new(store.clone()), under.clone());
    Ok(Box::new(std::iter::from_fn(move || {
        let mut known = Known::default();
        // One draft's checkpoints, as far as they are on tape with no gap.
        let (mut chain, mut chain_of, mut broken) = (Vec::new(), 0, false);
        let visited = merge.next_path(&under, |reader, Held { entry, ordinal, .. }| {
            known.path.clone_from(&entry.path);
            if reader < runs.len() {
                known.committed = (!shadows.hide(reader, ordinal)).then_some((ordinal, entry));
                return Ok(());
            }
            let content = entry.content().zip(standing.as_ref());
            let on_tape = content.map_or(Ok(false), |(content, standing)| {
                locator.is_safe(&content.parts, standing)
            })?;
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
