//! The labels that an archive gives to files. A file keeps those that its path had, unless told.

use std::collections::{BTreeMap, BTreeSet};

use entail_codec::entry::{Entry, EntryPath, Labels};
use serde::{Deserialize, Serialize};

/// An empty value removes a label.
type Settings = Vec<(String, String)>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Labelling {
    pub all: Settings,
    /// For a file of the source, or all below a folder. The longest path has the last word.
    pub by_path: BTreeMap<EntryPath, Settings>,
}

impl Labelling {
    pub(super) fn paths(&self) -> BTreeSet<&EntryPath> {
        self.by_path.keys().filter(|path| !path.0.is_empty()).collect()
    }

    pub(super) fn of(&self, source: &EntryPath, old: Option<&Entry>) -> Labels {
        let mut labels = old.map(|old| old.labels.clone()).unwrap_or_default();
        let slashes =
            source.0.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(at, _)| at);
        let ends = [0]
            .into_iter()
            .chain(slashes)
            .chain([source.0.len()])
            .filter(|_| !self.by_path.is_empty());
        let listed = ends.filter_map(|end| self.by_path.get(&EntryPath(source.0[..end].to_vec())));
        self.all.iter().chain(listed.flatten()).for_each(|(key, value)| labels.set(key, value));
        labels
    }

    /// Whether an entry has the labels that it would be given.
    pub(super) fn agree(&self, source: &EntryPath, entry: &Entry) -> bool {
        self.all.is_empty() && self.by_path.is_empty()
            || self.of(source, Some(entry)) == entry.labels
    }
}
