//! `migrate` and `ingest`: find the binaries that are not stored yet, and store them in batches.

mod batch;
mod journal;
mod memory;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::File,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Context, ensure};
use entail_api::{CollectionName, Result, failed};
use entail_client::{Client, Note, Stamp};
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

pub(crate) use self::journal::Journal;
use self::memory::Memory;
use crate::{
    Key, Limits, Object, Pointer, Settings, at,
    corpus::{Contents, Corpus, Scan, real},
    holdings::Holdings,
    note, shown,
    wrapper::{self, Claims},
};

/// A batch is copied to the cache's disk, and makes one version.
const BATCH_BYTES: u64 = 4 << 30;
const BATCH_FILES: usize = 10_000;

#[derive(Debug, Default, Serialize)]
pub struct Stored {
    pub stored: Vec<StoredFile>,
    /// Binaries that were stored already.
    pub unchanged: u64,
    /// Wrappers written for a run that was cut short.
    pub resumed: u64,
    /// Of binaries in the corpus.
    pub read_bytes: u64,
    pub sent_bytes: u64,
    pub collections: Vec<CollectionName>,
    pub skipped: Vec<Note>,
    pub problems: Vec<Note>,
}

#[derive(Debug, Serialize)]
pub struct StoredFile {
    pub path: String,
    pub wrapper: String,
    pub binary_key: Key,
    pub binary_bytes: u64,
    pub source_key: Key,
    pub source_bytes: u64,
    pub optimized: bool,
    /// Why a PDF was not.
    pub reason: Option<String>,
}

/// A file to store.
struct Candidate {
    path: PathBuf,
    /// Where it is, or would be, in the corpus. Its wrapper goes by that.
    home: PathBuf,
    stamp: Stamp,
}

/// A candidate that needs work.
struct Task<'a> {
    binary: &'a Candidate,
    wrapper: PathBuf,
    /// `None` if the wrapper is still to be made.
    claims: Option<Claims>,
}

/// The work on one corpus, under its lock.
struct Run<'a> {
    client: Client<'a>,
    settings: &'a Settings,
    optimise: bool,
    limits: Limits,
    collection: CollectionName,
    holdings: Holdings,
    memory: Memory,
    /// The working copy that the corpus has for each original.
    precedents: HashMap<Object, Object>,
    read_bytes: AtomicU64,
}

impl Run<'_> {
    fn holds(&self, pointer: &Pointer) -> anyhow::Result<bool> {
        pointer.objects().try_fold(true, |all, object| Ok(self.holdings.has(object)? && all))
    }

    /// From memory, if the file is untouched since it was last read.
    fn sha256(&self, binary: &Candidate) -> anyhow::Result<[u8; 32]> {
        if let Some(sha256) = self.memory.recall(&binary.path, &binary.stamp) {
            return Ok(sha256);
        }
        let hash = |file: &File| entail_client::sha256(file, self.client.cancel);
        let (stamp, sha256) = Stamp::around(&File::open(&binary.path)?, hash)?;
        self.read_bytes.fetch_add(stamp.size, Relaxed);
        self.memory.note(&binary.path, stamp, sha256);
        Ok(sha256)
    }

    /// Whether a binary whose wrapper has `pointer` needs nothing done.
    fn is_stored(&self, binary: &Candidate, pointer: &Pointer) -> anyhow::Result<bool> {
        let sized = pointer.objects().any(|object| object.bytes == binary.stamp.size);
        let sha256 = sized.then(|| self.sha256(binary)).transpose()?;
        ensure!(
            pointer.objects().any(|object| Some(object.key.sha256) == sha256),
            "its wrapper points to other content, and a pointer is never changed; give the file a new name"
        );
        self.holds(pointer)
    }

    fn triage<'b>(
        &self,
        binary: &'b Candidate,
        known: Option<&Pointer>,
        rivals: bool,
    ) -> anyhow::Result<Option<Task<'b>>> {
        self.client.cancel.check()?;
        if known.map(|pointer| self.is_stored(binary, pointer)).transpose()? == Some(true) {
            return Ok(None);
        }
        let (wrapper, claims) = wrapper::of(&binary.home, rivals)?;
        let pointer = claims.as_ref().and_then(|claims| claims.pointer.as_ref());
        let stored = pointer.map(|pointer| self.is_stored(binary, pointer)).transpose()?;
        Ok((stored != Some(true)).then_some(Task { binary, wrapper, claims }))
    }

    fn tasks<'b>(
        &self,
        binaries: &'b [Candidate],
        contents: &Contents,
        report: &mut Stored,
    ) -> Vec<Task<'b>> {
        let stem = |binary: &Candidate| binary.home.with_extension("").into_os_string();
        let (stems, pointer_of) = (binaries.iter().map(stem).counts(), contents.pointers());
        let triage =
            |binary| self.triage(binary, pointer_of(&binary.home), stems[&stem(binary)] > 1);
        let triaged: Vec<_> = binaries.par_iter().map(triage).collect();
        let (mut tasks, mut wrappers) = (Vec::new(), HashSet::new());
        for (binary, triaged) in binaries.iter().zip(triaged) {
            match triaged {
                Ok(None) => report.unchanged += 1,
                Ok(Some(task)) if wrappers.insert(task.wrapper.clone()) => tasks.push(task),
                Ok(Some(task)) => {
                    let taken = format!("{} is another file's; rename one", shown(&task.wrapper));
                    report.problems.push(note(&binary.path, taken));
                }
                Err(error) => report.problems.push(note(&binary.path, error)),
            }
        }
        tasks
    }
}

/// How PDFs are treated.
#[derive(Clone, Copy, Debug)]
pub struct Treatment {
    pub optimise: bool,
    pub limits: Limits,
}

fn store(
    (client, settings, Treatment { optimise, limits }): (Client<'_>, &Settings, Treatment),
    corpus: &Corpus,
    contents: &Contents,
    binaries: &[Candidate],
    report: &mut Stored,
) -> Result<()> {
    if binaries.is_empty() && !Journal::exists(&corpus.root) {
        return Ok(());
    }
    let (collection, _lock) = corpus.claim(client.cancel)?;
    report.collections.push(collection.clone());
    let pointers = contents.wrappers.iter().map(|(_, pointer)| pointer.clone());
    let (holdings, memory) = rayon::join(
        || Holdings::for_writing(client, &collection),
        || Memory::load(&settings.cache, &corpus.root),
    );
    let mut run = Run {
        client,
        settings,
        optimise,
        limits,
        collection,
        holdings: holdings?,
        memory,
        precedents: pointers.map(|Pointer { working, source }| (source, working)).collect(),
        read_bytes: AtomicU64::new(0),
    };
    let mut journal = Journal::open(&corpus.root)?;
    report.resumed += journal.settle(&run.holdings, &mut report.problems)?.len() as u64;
    let tasks = run.tasks(binaries, contents, report);
    client.cancel.check()?;
    client.progress.expect(tasks.iter().map(|task| task.binary.stamp.size).sum());
    let mut rest = &tasks[..];
    while !rest.is_empty() {
        let sums = rest.iter().take(BATCH_FILES).scan(0, |bytes, task| {
            *bytes += task.binary.stamp.size;
            Some(*bytes)
        });
        let batch;
        (batch, rest) =
            rest.split_at(sums.take_while(|bytes| *bytes <= BATCH_BYTES).count().max(1));
        batch::store(&mut run, batch, &mut journal, report)?;
    }
    // It only spares the next run some reading.
    run.memory.save(&settings.cache).ok();
    report.read_bytes += run.read_bytes.into_inner();
    Ok(())
}

/// Stores every binary below `folder`, and points the wrapper beside each to it. The binaries stay.
pub fn migrate(
    client: Client<'_>,
    folder: &Path,
    settings: &Settings,
    treatment: Treatment,
) -> Result<Stored> {
    let mut scan = Scan::default();
    scan.add(&real(folder)?, settings, client.cancel)?;
    let mut report = Stored { skipped: scan.skipped, problems: scan.problems, ..Stored::default() };
    for (corpus, mut contents) in scan.corpora {
        let candidate = |(path, stamp): (PathBuf, _)| Candidate { home: path.clone(), path, stamp };
        let binaries: Vec<_> = contents.binaries.drain(..).map(candidate).collect();
        store((client, settings, treatment), &corpus, &contents, &binaries, &mut report)?;
    }
    Ok(report)
}

/// Stores `files`. Each gets a wrapper beside it, or else in the folder `into`.
pub fn ingest(
    client: Client<'_>,
    files: &[PathBuf],
    into: Option<&Path>,
    settings: &Settings,
    treatment: Treatment,
) -> Result<Stored> {
    let make = |into| std::fs::create_dir_all(into).map_err(at(into)).and_then(|()| real(into));
    let (into, mut report) = (into.map(make).transpose()?, Stored::default());
    let mut corpora = BTreeMap::<_, Vec<_>>::new();
    for file in files.iter().unique() {
        let candidate = || {
            let path = real(file).map_err(|_| anyhow::anyhow!("there is no such file"))?;
            ensure!(
                path.metadata()?.is_file(),
                "it is not a file; for a folder, use 'entail bin migrate'"
            );
            let name = path.file_name().context("it has no name")?;
            let home = into.as_ref().map_or_else(|| path.clone(), |into| into.join(name));
            Ok(Candidate { stamp: Stamp::of(&File::open(&path)?)?, path, home })
        };
        match candidate() {
            Ok(candidate) => {
                let folder = candidate.home.parent().ok_or_else(|| failed("/ is not a file"))?;
                let corpus = Corpus::of(folder, settings.collection.as_ref())?;
                corpora.entry(corpus).or_default().push(candidate);
            }
            Err(error) => report.problems.push(note(file, error)),
        }
    }
    for (corpus, binaries) in corpora {
        // An earlier one may have put a marker above it.
        let corpus = Corpus::of(&corpus.root, settings.collection.as_ref())?;
        store(
            (client, settings, treatment),
            &corpus,
            &Contents::default(),
            &binaries,
            &mut report,
        )?;
    }
    report.collections = report.collections.into_iter().unique().collect();
    Ok(report)
}
