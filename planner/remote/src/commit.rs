//! A commit that a planner elsewhere holds.

use entail_api::{Commit, Committed, Error, Replaced, Result, Terms};
use entail_codec::{
    chunk::Part,
    entry::{Content, Entry, Probe},
};
use entail_wave::Inlet;

use crate::{link::Handle, wire::Step};

pub struct Draft {
    pub handle: Handle,
    pub terms: Terms,
}

impl Commit for Draft {
    fn terms(&self) -> &Terms {
        &self.terms
    }

    fn upload(&self, split: usize) -> Result<Inlet> {
        self.handle.ask(Step::Upload { split }).map(Inlet::There)
    }

    fn has_sealed(&self, part: &Part) -> bool {
        self.handle.ask(Step::HasSealed(part.clone())).unwrap_or(false)
    }

    fn find(&self, probes: &[Probe]) -> Result<Vec<Option<Content>>> {
        self.handle.ask(Step::Find(probes.to_vec()))
    }

    fn record(&self, batch: u64, changes: Vec<(Entry, Option<Replaced>)>) -> Result<()> {
        self.handle.ask(Step::Record { batch, changes })
    }

    fn checkpoint(&self, batch: u64, number: u32, entry: &Entry) -> Result<()> {
        self.handle.ask(Step::Checkpoint { batch, number, entry: entry.clone().into() })
    }

    fn failure(&self) -> Option<Error> {
        self.handle.ask(Step::Failure).unwrap_or_else(Some)
    }

    fn finish(self: Box<Self>) -> Result<Committed> {
        self.handle.ask(Step::Finish)
    }
}
