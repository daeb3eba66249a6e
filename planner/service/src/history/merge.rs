//! Brings one branch's changes into another, if no path has changed on both.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use entail_api::{
    Call, Commit, CommitOptions, Conflict, Error, Name, Onto, Replaced, Result, failed,
    verbs::{Merge, Merged},
};
use entail_codec::{
    entry::{Entry, EntryPath, Kind},
    root::Root,
};

use super::{
    diff::{Changed, change, changes},
    resolve,
};
use crate::{
    Shared, Store,
    catalogue::{Stored, VersionState},
    commit::Draft,
    records::AdoptionRecord,
    runs::View,
};

const PATHS_NAMED: usize = 1000;
const BATCH_ENTRIES: usize = 512;

type Changes = BTreeMap<EntryPath, Changed>;

/// The newest version that both come from.
fn merge_base(store: &Store, collection: &str, ends: [u64; 2]) -> Result<Option<Stored>> {
    let mut reached = BTreeMap::<u64, u8>::new();
    ends.into_iter()
        .zip([1, 2])
        .for_each(|(number, side)| *reached.entry(number).or_default() |= side);
    while let Some((number, sides)) = reached.pop_last() {
        let Some(version) = store.catalogue.db().version(collection, number)? else { continue };
        if sides == 3 {
            return Ok(Some(version));
        }
        let before =
            version.root.parent.map(|(_, parent)| parent).into_iter().chain(version.root.merged);
        before
            .filter(|&before| before < number)
            .for_each(|before| *reached.entry(before).or_default() |= sides);
    }
    Ok(None)
}

/// What each has changed since they parted.
fn sides(store: &Arc<Store>, ours: Option<&Root>, theirs: &Root) -> Result<[Changes; 2]> {
    let base = ours
        .map(|ours| merge_base(store, &theirs.name, [ours.number, theirs.number]))
        .transpose()?
        .flatten();
    if let Some(Stored { root, state: VersionState::Expired, .. }) = &base {
        return Err(failed(format!(
            "the branches parted at version {}, which has expired",
            root.number
        )));
    }
    let since = |root: Option<&Root>| {
        let Some(root) = root else { return Ok(Changes::new()) };
        let all =
            changes(store, base.as_ref().map(|base| &base.root), root, &EntryPath::default())?;
        let real = all.filter(|c| {
            c.as_ref().map_or(true, |c| change(c.entries()[0], c.entries()[1]).is_some())
        });
        real.map(|changed| changed.map(|changed| (changed.path.clone(), changed))).collect()
    };
    Ok([since(ours)?, since(Some(theirs))?])
}

fn is_folder(changed: &Changed) -> bool {
    changed.entries()[1].is_some_and(|entry| entry.kind == Kind::Directory)
}

fn conflicts([ours, theirs]: &[Changes; 2]) -> BTreeSet<&EntryPath> {
    let mut paths = BTreeSet::new();
    for (one, other) in [(ours, theirs), (theirs, ours)] {
        for (path, changed) in one {
            // Any change within a folder moves its time, so folders agree whatever their attributes.
            let agrees = |also: &Changed| {
                is_folder(changed) && is_folder(also)
                    || change(changed.entries()[1], also.entries()[1]).is_none()
            };
            let below = other.range((Bound::Excluded(path), Bound::Unbounded));
            let mut below = below.take_while(|(inner, _)| inner.is_within(path));
            if !other.get(path).is_none_or(agrees)
                || !is_folder(changed) && below.any(|(_, inner)| inner.new.is_some())
            {
                paths.insert(path);
            }
        }
    }
    paths
}

fn refusal(
    branch: &Name,
    ours: Option<&Root>,
    theirs: &Root,
    paths: BTreeSet<&EntryPath>,
) -> Error {
    Error::Conflict(Box::new(Conflict {
        collection: theirs.name.clone(),
        branch: branch.to_string(),
        head: ours.map_or(0, |head| head.number),
        conflicts: paths.len() as u64,
        paths: paths.into_iter().take(PATHS_NAMED).map(ToString::to_string).collect(),
        kept_on: theirs.branch.clone(),
        kept_as: theirs.number,
    }))
}

/// What to tell a commit that has lost its compare-and-set.
pub fn conflict(
    store: &Arc<Store>,
    branch: &Name,
    head: Option<&Root>,
    kept: &Root,
) -> Result<Error> {
    Ok(refusal(branch, head, kept, conflicts(&sides(store, head, kept)?)))
}

pub fn merge(
    shared: &Arc<Shared>,
    Merge { from, into, holder }: Merge,
    call: &Call,
) -> Result<Merged> {
    let store = &shared.store;
    let onto = Onto {
        collection: from.collection.clone(),
        branch: into.unwrap_or_default(),
        parent: None,
    };
    let options =
        CommitOptions { holder, note: format!("Merge {from}"), ..CommitOptions::default() };
    let draft = Box::new(Draft::begin(shared.clone(), &onto, options, call)?);
    let (source, head) = (resolve(store, &from)?.root, draft.head().map(|head| &head.root));
    let both = sides(store, head, &source)?;
    let paths = conflicts(&both);
    if !paths.is_empty() {
        return Err(refusal(&onto.branch, head, &source, paths));
    }
    // A version from another catalogue has ordinals that may be those of other paths here.
    let own_ordinals = store.catalogue.db().records::<AdoptionRecord>(&source.name)?.is_empty();
    let ([ours, theirs], mut entries) = (both, Vec::new());
    let mut view = View::new(store, head.map_or(&[], |head| &head.runs), &EntryPath::default())?;
    for Changed { path, new, .. } in
        theirs.into_values().filter(|changed| !ours.contains_key(&changed.path))
    {
        let replaced = view.get(&path)?.map(|(_, held)| Replaced::new(held.ordinal, &held.entry));
        let brought = new
            .as_ref()
            .filter(|_| own_ordinals)
            .map(|held| Replaced { ordinal: held.ordinal, file_bytes: None });
        entries.push((
            new.map_or_else(|| Entry::deletion(path), |held| held.entry),
            replaced.or(brought),
        ));
    }
    let changed_entries = entries.len() as u64;
    for batch in 0..entries.len().div_ceil(BATCH_ENTRIES) as u64 {
        let last = entries.split_off(entries.len().saturating_sub(BATCH_ENTRIES));
        draft.record(changed_entries - batch, last)?;
    }
    draft.merges(source.number);
    let version = draft.finish()?.version.ok_or_else(|| failed("there is nothing to merge"))?;
    Ok(Merged { version, changed_entries })
}
