//! What a locus and a planner say to each other. A locus asks for work, so it needs no port of its own.

use entail_codec::{
    entry::{Entry, EntryPath, Label},
    order::Hash,
};
use serde::{Deserialize, Serialize};

use crate::{
    Citation, CollectionName, DerivationId, Source,
    verbs::{FailureCause, OnClose, Program, Rule, Scratch},
};

/// In one derivation.
pub const MAX_OUTPUT_FILES: usize = 100_000;
/// The collection that images are in.
pub const IMAGES: &str = "transforms";
/// Each derived file has this label. It names the files whose withdrawal it does not outlive.
pub const DERIVED_FROM: &str = "derived_from";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// Drawn as it starts.
    pub id: u64,
    /// Drawn once for its folder.
    pub folder: u64,
    /// With none, the planner's only site.
    pub site: Option<String>,
    /// The record of its execution environment as JSON, or why it has no sandbox.
    pub environment: Result<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Step {
    /// Says that it is there, and what it is working on. With `wait_ms`, it also asks for more.
    Poll {
        hello: Hello,
        running: Vec<u64>,
        wait_ms: Option<u32>,
    },
    Built {
        run: u64,
        result: Result<Product, Fault>,
        seconds: f64,
    },
    Promoted {
        run: u64,
        version: Result<u64, String>,
    },
    /// Answered with the tasks whose scratch is at its site.
    Tasks(Hello),
    /// With `last`, the task's folder is all on tape, and will be removed.
    Flushed {
        task: String,
        scratch: Scratch,
        last: bool,
    },
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub work: Option<(u64, Work)>,
    /// Runs that are no longer wanted.
    pub stop: Vec<u64>,
    pub tasks: Vec<Desk>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Work {
    Build(Box<Build>),
    Promote { derivation: DerivationId, collection: CollectionName, under: EntryPath },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Runnable {
    pub image: Citation,
    pub script: Option<String>,
    pub program: Program,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Build {
    pub transform: Runnable,
    pub acceptance: Option<Runnable>,
    pub inputs: Vec<Source>,
    /// JSON.
    pub params: String,
    /// Run it all a second time, to see whether the bytes are the same.
    pub twice: bool,
    /// The task whose scratch it has, and that task's quota.
    pub scratch: Option<(String, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Product {
    /// The files of each [group](groups), in path order.
    pub groups: Vec<Vec<Entry>>,
    pub input_bytes: u64,
    /// Whether a second run gave the same.
    pub repeated: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fault {
    pub cause: FailureCause,
    /// Its acceptance test said no.
    pub rejected: bool,
    /// It can hold anything that the program has read.
    pub detail: String,
}

/// A task, as its locus sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Desk {
    pub task: String,
    pub collection: CollectionName,
    pub flush_every: std::time::Duration,
    /// The version that has its last flush.
    pub flushed: Option<u64>,
    /// Set once it is draining.
    pub closing: Option<(OnClose, Option<CollectionName>)>,
}

/// The positions of the first input's files that each run of a transform gets.
pub fn groups<'a>(rule: Rule, files: impl Iterator<Item = &'a Entry>) -> Vec<Vec<usize>> {
    if rule != Rule::Preserve {
        return vec![(0..files.count()).collect()];
    }
    let (mut groups, mut by_unit) = (Vec::<Vec<_>>::new(), std::collections::HashMap::new());
    for (at, entry) in files.enumerate() {
        let next = groups.len();
        let unit = entry.labels.get(Label::Unit);
        let own = unit.map_or(next, |unit| *by_unit.entry(unit).or_insert(next));
        groups.resize_with(next.max(own + 1), Vec::new);
        groups[own].push(at);
    }
    groups
}

/// What is the same in two runs that made the same files.
pub fn fingerprint(files: &[Entry]) -> Hash {
    let describe = |entry: &'_ Entry| {
        (entry.path.clone(), entry.content().map(|content| (content.size, content.sha256)))
    };
    Hash::of(&Vec::from_iter(files.iter().map(describe)))
}
