//! The planner: the catalogue, the keys, and what goes on which cartridge when.
//!
//! A [`Store`] is the catalogue with its keys, and answers questions. A [`Service`] adds a node, and
//! moves data. A commit's tiles wait in the node's stage until the [`writer`] makes a pass of them.
//! A [`recall`] turns parts into reads, and turns to parity for what comes back missed. Both get
//! their drives through the [`scheduler`].

mod catalogue;
mod commit;
pub mod keyfile;
mod locate;
mod pass;
mod recall;
mod rescue;
mod runs;
mod scheduler;
mod store;
mod upkeep;
mod writer;

use std::sync::{Arc, OnceLock};

pub use catalogue::{Away, Cartridge, CartridgeState, JobState};
use entail_api::{
    CollectionName, Commit, CommitOptions, Known, Planner, Recall, Result, Selector, Sorted,
    Urgency, Version, VersionRef,
};
use entail_codec::{
    entry::{Entry, EntryPath},
    stripe::Code,
};
use entail_wave::{Node, Usage};
pub use locate::Whereabouts;
pub use rescue::Rescued;
pub use store::{Job, Store};
pub use upkeep::{Repaired, Safety, ScrubOptions, ScrubResult};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub code: Code,
    pub xorb_bytes: u32,
    pub stage_bytes: u64,
}

/// Reaches the node. It is not called until a job needs one.
pub type Connect = Box<dyn Fn() -> Result<Arc<dyn Node>> + Send + Sync>;

#[derive(Clone)]
pub struct Service(Arc<Shared>);

struct Shared {
    store: Arc<Store>,
    settings: Settings,
    connect: Connect,
    link: OnceLock<Result<Link>>,
    turns: commit::Turns,
}

/// The node, and the two queues in front of it.
struct Link {
    node: Arc<dyn Node>,
    scheduler: Arc<scheduler::Scheduler>,
    writer: writer::Writer,
}

impl Service {
    /// No other service may be running on the same catalogue.
    pub fn new(store: Arc<Store>, settings: Settings, connect: Connect) -> Self {
        Self(Arc::new(Shared {
            store,
            settings,
            connect,
            link: OnceLock::new(),
            turns: Default::default(),
        }))
    }

    /// Has every cartridge put away, and says what the node has used since the last call.
    pub fn park(&self) -> Usage {
        match self.0.link.get() {
            Some(Ok(link)) => link.scheduler.park(),
            _ => Usage::default(),
        }
    }
}

impl Shared {
    fn link(&self) -> Result<&Link> {
        let link = self.link.get_or_init(|| {
            let node = (self.connect)()?;
            let scheduler = scheduler::Scheduler::new(node.clone(), self.store.block_size())?;
            let (store, settings) = (self.store.clone(), self.settings);
            let passes =
                pass::Passes { store, settings, node: node.clone(), scheduler: scheduler.clone() };
            Ok(Link { writer: writer::Writer::start(passes)?, node, scheduler })
        });
        link.as_ref().map_err(Clone::clone)
    }
}

impl Planner for Service {
    fn entries(
        &self,
        version: &VersionRef,
        selector: &Selector,
    ) -> Result<(Version, Sorted<Entry>)> {
        self.0.store.entries(version, selector)
    }

    fn known(&self, collection: &CollectionName, under: &EntryPath) -> Result<Sorted<Known>> {
        runs::known(&self.0.store, collection, under, || {
            let lost: Vec<_> = self
                .0
                .store
                .cartridges()?
                .into_iter()
                .filter(|c| c.away == Some(Away::Lost))
                .collect();
            let reachable = self
                .0
                .link()?
                .scheduler
                .inventory()?
                .cartridges
                .into_iter()
                .map(|(barcode, _)| barcode);
            Ok(reachable
                .filter(|barcode| !lost.iter().any(|lost| lost.barcode == *barcode))
                .collect())
        })
    }

    fn begin(
        &self,
        collection: &CollectionName,
        options: CommitOptions,
    ) -> Result<Box<dyn Commit>> {
        Ok(Box::new(commit::Draft::begin(self.0.clone(), collection, options)?))
    }

    fn recall(&self, urgency: Urgency) -> Result<Box<dyn Recall>> {
        Ok(Box::new(recall::Session::new(self.0.clone(), urgency)))
    }
}
