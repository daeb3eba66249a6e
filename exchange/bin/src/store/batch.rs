//! One batch: copy and hash, optimise each distinct PDF, note the pointers, commit, write the wrappers.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
    fs::{self, File},
    io,
    path::Path,
    sync::atomic::Ordering::Relaxed,
};

use anyhow::{Context, ensure};
use entail_api::{Result, failed};
use entail_client::{ArchiveOptions, Checksum, Checksums, Scope, Stamp};
use itertools::Itertools;
use rayon::prelude::*;
use rustix::fs::Access;

use super::{Journal, Run, Stored, StoredFile, Task};
use crate::{
    Key, Object, Pointer, at,
    cache::place,
    holdings::Holdings,
    key::extension,
    kinds, note, pdf, shown,
    tool::Tool,
    wrapper::{self, Description},
};

struct Batch<'a> {
    run: &'a Run<'a>,
    scratch: &'a Path,
    /// Holds objects under their keys.
    tree: &'a Path,
}

/// What became of one original, however many files have it.
struct Made {
    working: Object,
    description: Description,
    reason: Option<String>,
}

/// A task that lacks only the commit.
struct Ready<'a> {
    task: &'a Task<'a>,
    pointer: Pointer,
    reason: Option<String>,
}

impl Task<'_> {
    fn pointer(&self) -> Option<&Pointer> {
        self.claims.as_ref()?.pointer.as_ref()
    }

    fn must_be_verbatim(&self) -> bool {
        self.claims.as_ref().is_some_and(|claims| claims.verbatim)
    }
}

impl Batch<'_> {
    /// Everything later works on this copy, so the corpus's own file is only ever read, and once.
    fn take_in(&self, task: &Task, number: usize) -> anyhow::Result<Object> {
        let (path, cancel) = (&task.binary.path, self.run.client.cancel);
        cancel.check()?;
        let draft = self.scratch.join(number.to_string());
        let copy = File::options().read(true).write(true).create_new(true).open(&draft)?;
        let (stamp, bytes) =
            Stamp::around(&File::open(path)?, |mut file| io::copy(&mut file, &mut &copy))?;
        self.run.read_bytes.fetch_add(bytes, Relaxed);
        ensure!(
            !kinds::is_lfs_pointer(&draft)?,
            "it is only a Git LFS pointer; run 'git lfs pull'"
        );
        let sha256 = entail_client::sha256(&copy, cancel)?;
        self.run.memory.note(path, stamp, sha256);
        let claimed = task.claims.as_ref().and_then(|claims| claims.sha256);
        ensure!(
            claimed.is_none_or(|claimed| claimed == sha256),
            "{} gives another SHA-256 for the publisher's file",
            shown(&task.wrapper)
        );
        let key =
            task.pointer().map_or_else(|| Key::new(sha256, path), |it| it.source.key.with(sha256));
        place(&draft, &key, self.tree)?;
        Ok(Object { key, bytes })
    }

    /// Whether the archive has an object, or the cache can supply it.
    fn is_at_hand(&self, object: &Object) -> anyhow::Result<bool> {
        let cache = &self.run.settings.cache;
        if self.run.holdings.has(object)? {
            return Ok(true);
        } else if !cache.vouch(object, self.run.client.cancel) {
            return Ok(false);
        }
        let draft = tempfile::NamedTempFile::new_in(self.scratch)?;
        fs::copy(cache.path(&object.key), &draft)?;
        Ok(place(draft.path(), &object.key, self.tree).map(|()| true)?)
    }

    fn make(&self, source: &Object, tasks: &[&Task]) -> anyhow::Result<Made> {
        let Run { client, limits, .. } = *self.run;
        client.cancel.check()?;
        let mut made =
            Made { working: source.clone(), description: Description::default(), reason: None };
        if tasks.iter().all(|task| extension(&task.binary.path) != ".pdf") {
            return Ok(made);
        }
        let promised = tasks.iter().find_map(|task| Some(&task.pointer()?.working));
        let mut optimise = self.run.optimise && !tasks.iter().all(|task| task.must_be_verbatim());
        if let Some(working) = promised.or(self.run.precedents.get(source).filter(|_| optimise))
            && (working == source || self.is_at_hand(working)?)
        {
            (made.working, optimise) = (working.clone(), false);
            made.reason = Some("another wrapper has it so".into());
        }
        if !optimise && tasks.iter().all(|task| task.claims.is_some()) {
            made.reason.get_or_insert_with(|| pdf::Verbatim::Unasked.to_string());
            return Ok(made);
        }
        let folder = tempfile::tempdir_in(self.scratch)?;
        let tool = Tool { folder: folder.path(), limits, cancel: client.cancel };
        let smaller;
        (made.description, smaller) = pdf::examine(&tool, &source.key.below(self.tree), optimise)?;
        match smaller {
            Ok(copy) => {
                let key =
                    source.key.with(entail_client::sha256(&File::open(&copy)?, client.cancel)?);
                made.working = Object { key, bytes: copy.metadata()?.len() };
                place(&copy, &made.working.key, self.tree)?;
            }
            Err(why) => drop(made.reason.get_or_insert_with(|| why.to_string())),
        }
        Ok(made)
    }

    /// Makes sure that the wrapper can be written, since nothing may go to tape otherwise. The string is
    /// the wrapper as it would be if new.
    fn ready<'t>(
        &self,
        task: &'t Task,
        source: &Object,
        made: &Made,
    ) -> anyhow::Result<(Ready<'t>, String)> {
        let working = if task.must_be_verbatim() { source } else { &made.working };
        let own = Pointer { working: working.clone(), source: source.clone() };
        let pointer = task.pointer().cloned().unwrap_or(own);
        for object in pointer.objects() {
            ensure!(
                self.run.holdings.has(object)? || object.key.below(self.tree).exists(),
                "its wrapper points to {}, which the archive lacks and this machine does not make of it; remove the pointer's lines",
                object.key
            );
        }
        let check = || {
            rustix::fs::access(task.wrapper.with_file_name(""), Access::WRITE_OK)?;
            ensure!(
                task.wrapper.file_name().is_some_and(|name| name.len() <= 255),
                "its name is too long"
            );
            task.claims
                .as_ref()
                .map(|_| wrapper::patch(&fs::read(&task.wrapper)?, &pointer))
                .transpose()
        };
        check().with_context(|| shown(&task.wrapper))?;
        let filename = task.binary.home.file_name().unwrap_or_default().to_string_lossy();
        let nothing = &Description::default();
        let description = if task.claims.is_none() { &made.description } else { nothing };
        let fresh = wrapper::fresh(&filename, description, &pointer);
        let reason = made.reason.clone().filter(|_| !pointer.is_optimised());
        Ok((Ready { task, pointer, reason }, fresh))
    }

    fn prepare<'t>(&self, tasks: &'t [Task], report: &mut Stored) -> Vec<(Ready<'t>, String)> {
        let take_in = |(number, task)| self.take_in(task, number);
        let sources: Vec<_> = tasks.par_iter().enumerate().map(take_in).collect();
        let copied =
            sources.iter().zip(tasks).filter_map(|(it, task)| Some((it.as_ref().ok()?, task)));
        // The largest first and one at a time, so that all cores finish together.
        let groups = copied.into_group_map().into_iter().sorted_by_key(|(it, _)| Reverse(it.bytes));
        let make = |(source, tasks): (_, Vec<_>)| {
            let made = self.make(source, &tasks);
            self.run.client.progress.advance(source.bytes * tasks.len() as u64);
            (source, made)
        };
        let made: HashMap<&Object, _> = groups.par_bridge().map(make).collect();
        let ready = |(task, source): (&'t Task, &anyhow::Result<Object>)| {
            let failed = |error: &anyhow::Error| note(&task.binary.path, error);
            let source = source.as_ref().map_err(failed)?;
            let made = made[source].as_ref().map_err(failed)?;
            self.ready(task, source, made).map_err(|error| failed(&error))
        };
        let results: Vec<_> = tasks.par_iter().zip(&sources).map(ready).collect();
        let (ready, problems): (_, Vec<_>) = results.into_iter().partition_result();
        report.problems.extend(problems);
        ready
    }

    /// Returns once `keys` are verified on tape, with how many bytes that took.
    fn commit(&self, keys: &BTreeSet<&Key>) -> Result<u64> {
        let digests = keys.iter().map(|key| (key.path(), Checksum::Sha256(key.sha256)));
        let listed = Some(keys.iter().map(|key| key.path()).collect());
        let options = ArchiveOptions {
            scope: Scope { listed, ..Scope::default() },
            checksums: Some(Checksums(digests.collect())),
            ..ArchiveOptions::default()
        };
        let Run { client, collection, .. } = self.run;
        let archived = entail_client::archive(*client, self.tree, collection, &options)?;
        archived.problems.first().map_or(Ok(archived.sent_bytes), |problem| Err(failed(problem)))
    }
}

pub fn store(
    run: &mut Run,
    tasks: &[Task],
    journal: &mut Journal,
    report: &mut Stored,
) -> Result<()> {
    let cache = &run.settings.cache;
    let workspace = cache.workspace()?;
    let tree = &workspace.path().join("objects");
    let batch = Batch { run, scratch: workspace.path(), tree };
    let (ready, fresh): (Vec<_>, Vec<_>) = batch.prepare(tasks, report).into_iter().unzip();
    run.client.cancel.check()?;

    let pending = ready.iter().zip(fresh);
    journal.extend(
        pending.map(|(it, fresh)| (&*it.task.wrapper, it.pointer.clone(), fresh)).collect(),
    )?;
    let objects = ready.iter().flat_map(|ready| ready.pointer.objects());
    let new: BTreeSet<_> =
        objects.filter(|object| run.holdings.demand(object).is_err()).map(|it| &it.key).collect();
    if !new.is_empty() {
        report.sent_bytes += batch.commit(&new)?;
        run.holdings = Holdings::for_writing(run.client, &run.collection)?;
        journal.forget_uncommitted(&run.holdings)?;
    }
    let written = journal.settle(&run.holdings, &mut report.problems)?;

    for Ready { task, pointer, reason } in ready {
        if !written.contains(&task.wrapper) {
            report.problems.push(note(&task.binary.path, "its wrapper was not written"));
            continue;
        }
        cache.admit(&pointer.working.key, tree).map_err(at(cache.folder()))?;
        report.stored.push(StoredFile {
            path: shown(&task.binary.path),
            wrapper: shown(&task.wrapper),
            optimized: pointer.is_optimised(),
            binary_key: pointer.working.key.clone(),
            binary_bytes: pointer.working.bytes,
            source_key: pointer.source.key.clone(),
            source_bytes: pointer.source.bytes,
            reason,
        });
        run.precedents.insert(pointer.source, pointer.working);
    }
    cache.trim(&HashSet::new());
    Ok(())
}
