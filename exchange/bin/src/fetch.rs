//! Brings objects into the cache, with one recall for each collection.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use entail_api::{CollectionName, Result, Selector};
use entail_client::{Client, Note, RecallOptions};
use entail_wave::Cancel;
use rayon::prelude::*;
use serde::Serialize;

use crate::{
    Binary, Cache, Object, Survey, at,
    holdings::{Holdings, head},
    note,
};

/// A fetch under way. It needs the archive only if the cache lacks something.
pub struct Fetch<'a> {
    survey: &'a Survey,
    cache: &'a Cache,
    original: bool,
    wanted: BTreeMap<&'a CollectionName, BTreeSet<&'a Object>>,
    intact: HashSet<&'a Object>,
    faults: HashMap<&'a Object, String>,
    report: Fetched,
}

#[derive(Debug, Default, Serialize)]
pub struct Fetched {
    /// Those that are now in the cache.
    pub binaries: Vec<Binary>,
    /// Objects that came from tape, and their bytes.
    pub recalled: u64,
    pub tape_bytes: u64,
    /// It passes the budget only if what was asked for does.
    pub cache_bytes: u64,
    pub problems: Vec<Note>,
}

impl<'a> Fetch<'a> {
    /// Checks the SHA-256 of what the cache has. `original` asks for the publisher's bytes.
    pub fn new(survey: &'a Survey, cache: &'a Cache, original: bool, cancel: &Cancel) -> Self {
        let all = survey.corpora.iter().flat_map(|(corpus, wrappers)| {
            wrappers.iter().map(move |(_, pointer)| (corpus, pointer.pick(original)))
        });
        let distinct: HashSet<_> = all.clone().map(|(_, object)| object).collect();
        let intact: HashSet<_> =
            distinct.into_par_iter().filter(|object| cache.vouch(object, cancel)).collect();
        let (mut wanted, mut faults) = (BTreeMap::<_, BTreeSet<_>>::new(), HashMap::new());
        for (corpus, object) in all.filter(|(_, object)| !intact.contains(object)) {
            match corpus.named() {
                Ok(collection) => drop(wanted.entry(collection).or_default().insert(object)),
                Err(error) => drop(faults.insert(object, error.to_string())),
            }
        }
        Self { survey, cache, original, wanted, intact, faults, report: Fetched::default() }
    }

    pub fn needs_archive(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub fn recall(&mut self, client: Client<'_>) -> Result<()> {
        for (collection, mut objects) in std::mem::take(&mut self.wanted) {
            let holdings = Holdings::for_reading(client, collection)?;
            objects.retain(|object| !self.intact.contains(object));
            objects.retain(|object| {
                let held = holdings.demand(object);
                held.map_err(|fault| self.faults.insert(object, fault.to_string())).is_ok()
            });
            if objects.is_empty() {
                continue;
            }
            let workspace = self.cache.workspace()?;
            let folder = &workspace.path().join("objects");
            let selector = Selector::listing(objects.iter().map(|object| object.key.path()));
            let options = RecallOptions { selector, ..RecallOptions::default() };
            let recalled = entail_client::recall(client, &head(collection), folder, &options);
            // A file has its name only once it has verified, so even a failed recall leaves good ones.
            for object in &objects {
                if self.cache.admit(&object.key, folder).map_err(at(self.cache.folder()))? {
                    self.intact.insert(object);
                    self.report.recalled += 1;
                }
            }
            let recalled = recalled?;
            self.report.tape_bytes += recalled.tape_bytes;
            let mut reasons: HashMap<_, _> =
                recalled.problems.into_iter().map(|note| (note.path, note.reason)).collect();
            let reason =
                |object: &'a Object| Some((object, reasons.remove(&object.key.to_string())?));
            self.faults.extend(objects.into_iter().filter_map(reason));
        }
        Ok(())
    }

    /// Holds the cache to its budget, and reports.
    pub fn finish(self) -> Fetched {
        let Self { survey, cache, original, intact, faults, mut report, .. } = self;
        report.cache_bytes = cache.trim(&intact.iter().map(|object| &object.key).collect());
        report.problems.clone_from(&survey.problems);
        let wrappers = survey.corpora.iter().flat_map(|(_, wrappers)| wrappers);
        for ((wrapper, pointer), binary) in wrappers.zip(survey.binaries(cache, original)) {
            let object = pointer.pick(original);
            if intact.contains(object) && binary.path.is_some() {
                report.binaries.push(binary);
            } else {
                let fault =
                    faults.get(object).map_or("it was withdrawn or evicted meanwhile", |it| it);
                report.problems.push(note(wrapper, fault));
            }
        }
        report
    }
}
