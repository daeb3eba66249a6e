//! Keeps identical files from being stored twice.
//!
//! The planner knows of every batch that has been recorded. For those that are still being sent, the
//! first worker to meet some content claims it, and the others wait for its entry.

use std::collections::{HashMap, hash_map};

use entail_api::Commit;
use entail_codec::entry::{Entry, Label, Probe};
use parking_lot::Mutex;

use super::{FirstName, Promise};

#[derive(Default)]
pub struct Claims(Mutex<HashMap<Probe, FirstName>>);

pub enum Claim {
    First(Promise),
    Later(FirstName),
}

impl Claims {
    pub fn make(&self, probe: Probe) -> Claim {
        match self.0.lock().entry(probe) {
            hash_map::Entry::Occupied(first) => Claim::Later(first.get().clone()),
            hash_map::Entry::Vacant(none) => {
                Claim::First(Promise(none.insert(FirstName::default()).clone()))
            }
        }
    }

    /// Once the planner has them.
    pub fn drop_all(&self, probes: &[Probe]) {
        let mut claims = self.0.lock();
        probes.iter().for_each(|probe| _ = claims.remove(probe));
    }
}

/// What an entry's content may be shared within. `None` is the whole collection.
pub fn unit<'a>(commit: &dyn Commit, entry: &'a Entry) -> Option<&'a str> {
    let unit = entry.labels.get(Label::Unit).unwrap_or_default();
    (!commit.terms().policy.share_across_units).then_some(unit)
}

/// By which to find the content that a path had, if its blocks could be of use.
pub fn earlier(commit: &dyn Commit, entry: &Entry, old: Option<&Entry>) -> Option<Probe> {
    old?.content().filter(|old| !old.blocks.is_empty())?.probes(unit(commit, entry)).next()
}
