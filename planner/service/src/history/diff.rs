//! What differs between two versions, in time that follows the change.
//!
//! A root's last run is just what its commit changed. So only the paths in the last runs of the
//! versions between the two can differ, and those are looked up in both.

use std::sync::Arc;

use entail_api::{
    Call, PathText, Result, VersionRef, failed,
    verbs::{Change, Diff, Difference, Differences, PAGE_ITEMS},
};
use entail_codec::{
    entry::{Attributes, Entry, EntryPath, Kind},
    order::Hash,
    root::{Root, Run},
};

use super::resolve;
use crate::{
    Shared, Store,
    catalogue::VersionState,
    runs::{Held, Merge, View},
};

/// A path's entry before and after. A deletion counts as none.
pub struct Changed {
    pub path: EntryPath,
    pub old: Option<Held>,
    pub new: Option<Held>,
}

/// What tells one entry from another, whenever and wherever it was read.
pub fn change(old: Option<&Entry>, new: Option<&Entry>) -> Option<Change> {
    let (old, new) = match (old, new) {
        (None, None) => return None,
        (None, _) => return Some(Change::Added),
        (_, None) => return Some(Change::Deleted),
        (Some(old), Some(new)) => (old, new),
    };
    let lasting = |entry: &Entry| Attributes {
        ctime: None,
        inode: 0,
        device: None,
        ..entry.attributes.clone()
    };
    let same = match (old.content(), new.content()) {
        (Some(old), Some(new)) => old.sha256 == new.sha256,
        _ => old.kind == new.kind,
    };
    let touched = lasting(old) != lasting(new) || old.labels != new.labels;
    if same { touched.then_some(Change::Attributes) } else { Some(Change::Modified) }
}

pub fn parent(store: &Store, root: &Root) -> Result<Option<(Root, VersionState)>> {
    let Some((id, number)) = root.parent else { return Ok(None) };
    let parent = store.catalogue.db().version(&root.name, number)?;
    Ok(parent.filter(|parent| parent.root.id == id).map(|parent| (parent.root, parent.state)))
}

/// The last runs of the versions from each of two back to where they meet, if all are still there and
/// they have no more than `most` entries.
fn between(store: &Store, mut ends: [Root; 2], mut most: u64) -> Result<Option<Vec<Run>>> {
    let mut runs = Vec::new();
    while ends[0].id != ends[1].id {
        ends.sort_by_key(|end| end.number);
        let own = ends[1].runs.last().filter(|_| ends[1].changed);
        let left = most.checked_sub(own.map_or(0, |run| run.entries) + 1);
        let parent =
            parent(store, &ends[1])?.filter(|(_, state)| *state == VersionState::Committed);
        let Some(((parent, _), left)) = parent.zip(left) else { return Ok(None) };
        runs.extend(own.cloned());
        (ends[1], most) = (parent, left);
    }
    Ok(Some(runs))
}

/// From the path `from` on.
pub fn changes(
    store: &Arc<Store>,
    old: Option<&Root>,
    new: &Root,
    from: &EntryPath,
) -> Result<impl Iterator<Item = Result<Changed>> + use<>> {
    let old_runs = old.map_or(&[][..], |old| &old.runs);
    let common = old_runs.iter().zip(&new.runs).take_while(|(a, b)| a.id == b.id).count();
    let apart = [&old_runs[common..], &new.runs[common..]].concat();
    let most = apart.iter().map(|run| run.entries).sum();
    let steps = old.map(|old| between(store, [old.clone(), new.clone()], most)).transpose()?;
    let mut candidates = Merge::of(store, &steps.flatten().unwrap_or(apart), from)?;
    let start = candidates.peek().cloned().unwrap_or_default();
    let mut views = [View::new(store, old_runs, &start)?, View::new(store, &new.runs, &start)?];
    let mut next = move || {
        while let Some(path) = candidates.peek().cloned() {
            candidates.next_path(&path, |_, _| Ok(()))?;
            let [old, new] = views.each_mut().map(|view| {
                view.get(&path).map(|found| {
                    found.map(|(_, held)| held).filter(|held| held.entry.kind != Kind::Deleted)
                })
            });
            let (old, new) = (old?, new?);
            if old.as_ref().map(|held| held.leaf) != new.as_ref().map(|held| held.leaf) {
                return Ok(Some(Changed { path, old, new }));
            }
        }
        Ok(None)
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}

impl Changed {
    pub fn entries(&self) -> [Option<&Entry>; 2] {
        [&self.old, &self.new].map(|held| held.as_ref().map(|held| &held.entry))
    }

    pub fn difference(&self) -> Option<Difference> {
        let [old, new] = self.entries();
        let (change, is_folder) = (change(old, new)?, new.or(old)?.kind == Kind::Directory);
        let content = new.and_then(Entry::content);
        let matters = !self.path.0.is_empty() && (!is_folder || change != Change::Attributes);
        matters.then(|| Difference {
            path: format!("{}{}", self.path, if is_folder { "/" } else { "" }),
            change,
            size: content.map(|content| content.size),
            sha256: content.map(|content| Hash(content.sha256)),
        })
    }
}

/// The older and the newer of what a diff compares.
pub fn ends(
    store: &Store,
    from: VersionRef,
    to: Option<VersionRef>,
) -> Result<(Option<Root>, Root)> {
    let first = resolve(store, &from)?.root;
    Ok(match to {
        Some(to) if to.collection != from.collection => {
            return Err(failed("both versions must be of one collection"));
        }
        Some(to) => (Some(first), resolve(store, &to)?.root),
        None => {
            let parent = first
                .parent
                .map(|(_, number)| VersionRef { at: entail_api::At::Number(number), ..from });
            (
                parent.map(|parent| resolve(store, &parent)).transpose()?.map(|parent| parent.root),
                first,
            )
        }
    })
}

pub fn diff(shared: &Shared, Diff { from, to, after }: Diff, _: &Call) -> Result<Differences> {
    let (store, (old, new)) = (&shared.store, ends(&shared.store, from, to)?);
    let mut reply = Differences::between(old.as_ref().map(|old| old.number), new.number);
    for changed in changes(store, old.as_ref(), &new, &after.unwrap_or_default().0)? {
        let changed = changed?;
        if reply.changes.len() == PAGE_ITEMS {
            reply.next = Some(PathText(changed.path));
            break;
        }
        reply.changes.extend(changed.difference());
    }
    Ok(reply)
}
