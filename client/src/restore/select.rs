//! The entries that a recall covers, in rounds that fit in memory.

use entail_api::{Result, Selector, Sorted, Source, Version, Want, failed};
use entail_codec::entry::{Entry, EntryPath, Kind};

use crate::{Client, walk::prefetch};

const ROUND_ENTRIES: usize = 200_000;
/// A node plans a wave in 64 bytes for each megabyte. One larger file is a round by itself.
const ROUND_BYTES: u64 = 1 << 40;

pub struct Selection {
    pub version: Version,
    entries: Sorted<Entry>,
    selector: Selector,
    /// The folders above the walk that have not been selected, but will be if anything in them is.
    above: Vec<Entry>,
    any: bool,
}

impl Selection {
    /// Whatever is selected brings the folders above it, so that they get their own modes.
    pub fn new(client: Client<'_>, version: &Source, selector: &Selector) -> Result<Self> {
        if !selector.is_plain() {
            return Err(failed("a span or a sample is only for an extract; see 'entail freeze'"));
        }
        let roots = selector.roots();
        let mut path = roots.first().cloned().unwrap_or_default();
        while !roots.iter().all(|root| root.is_within(&path)) {
            path = EntryPath(path.split().0.to_vec());
        }
        let (found, entries) = client.planner.entries(version, &Selector::within(path.clone()))?;
        let (pinned, mut above) = (found.source()?, Vec::new());
        while !path.0.is_empty() {
            path = EntryPath(path.split().0.to_vec());
            let first = client
                .planner
                .entries(&pinned, &Selector::within(path.clone()))?
                .1
                .next()
                .transpose()?;
            above.extend(first.filter(|entry| entry.path == path && entry.kind == Kind::Directory));
        }
        above.reverse();
        Ok(Self {
            version: found,
            entries: prefetch(entries),
            selector: selector.clone(),
            above,
            any: false,
        })
    }

    pub fn next_round(&mut self) -> Result<Option<Vec<Entry>>> {
        let (mut round, mut bytes) = (Vec::new(), 0);
        while round.len() < ROUND_ENTRIES && bytes < ROUND_BYTES {
            let Some(entry) = self.entries.next().transpose()? else { break };
            while self.above.pop_if(|folder| !entry.path.is_within(&folder.path)).is_some() {}
            if self.selector.matches(&entry) {
                bytes += entry.content().map_or(0, |content| content.size);
                round.append(&mut self.above);
                round.push(entry);
            } else if entry.kind == Kind::Directory {
                self.above.push(entry);
            }
        }
        self.any |= !round.is_empty();
        if !self.any && !self.selector.is_everything() {
            let (version, withdrawn) = (&self.version, withdrawn(&self.version));
            return Err(failed(format!(
                "nothing in {version} matches{withdrawn}; 'entail ls' lists it"
            )));
        }
        Ok(Some(round).filter(|round| !round.is_empty()))
    }
}

/// For a message that says that something is not in a version.
pub fn withdrawn(version: &Version) -> String {
    let note = (version.withdrawn > 0)
        .then(|| format!(" ({} of its files were withdrawn)", version.withdrawn));
    note.unwrap_or_default()
}

/// The content of those of `entries` that are wanted, tagged with their positions.
pub fn wants(entries: &[Entry], wanted: impl Fn(usize) -> bool) -> impl Iterator<Item = Want> {
    let want = |(at, entry): (usize, &Entry)| Want::of(at as u32, entry);
    entries.iter().enumerate().filter(move |&(at, _)| wanted(at)).filter_map(want)
}
