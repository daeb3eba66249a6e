//! Jobs: archives and recalls, run by the command that asked or queued for a runner.
//!
//! A runner takes the home and runs all that is queued through one planner, so jobs that may wait
//! share mounts. It ends when the queue is empty.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::File,
    io::{self, Read},
    os::{fd::AsFd, unix::fs::FileExt},
    path::Path,
    process::{Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use entail_api::{CollectionName, Error, Result, Selector, Urgency, VersionRef, failed};
use entail_client::{ArchiveOptions, Archived, Client, Note, Progress, RecallOptions, Recalled};
use entail_codec::entry::EntryPath;
pub use entail_planner::JobState;
use entail_planner::Store;
use entail_wave::{Cancel, Usage};
use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use crate::{Home, Session, lock::Lock};

/// Each has threads and buffers of its own.
const MAX_RUNNING_JOBS: usize = 32;
/// The catalogue keeps this many of a job's notes.
const NOTES_KEPT: usize = 1000;
/// And this much of the end of what a failed command wrote to standard error.
const COMPLAINT_BYTES: usize = 2048;

/// Paths are absolute, since a runner works from elsewhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Archive {
        source: Source,
        collection: CollectionName,
        options: ArchiveOptions,
    },
    Recall {
        version: VersionRef,
        folder: OsString,
        prefix: EntryPath,
        globs: Vec<String>,
        overwrite: bool,
        urgency: Urgency,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    Folder(OsString),
    Stdin { name: EntryPath },
    Command { name: EntryPath, command: OsString, folder: OsString },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Archived(Archived),
    Recalled(Recalled),
}

impl Report {
    pub fn problems(&self) -> &[Note] {
        match self {
            Self::Archived(report) => &report.problems,
            Self::Recalled(report) => &report.problems,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub title: String,
    /// Kept only for a job that is queued.
    request: Option<Request>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub report: Result<Report, String>,
    /// Known if the job had the drives to itself.
    pub usage: Option<Usage>,
}

pub type Job = entail_planner::Job<Summary, Outcome>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ground {
    Fore,
    /// Standard error is then a log in the home, where no file's name may be in clear.
    Back,
}

impl Request {
    fn title(&self) -> String {
        let path =
            |path: &OsString| entail_codec::entry::Escaped(path.as_encoded_bytes()).to_string();
        match self {
            Self::Archive { source: Source::Folder(folder), collection, .. } => {
                format!("archive {} to {collection}", path(folder))
            }
            Self::Archive {
                source: Source::Stdin { name } | Source::Command { name, .. },
                collection,
                ..
            } => {
                format!("archive a stream to {collection} as {name}")
            }
            Self::Recall { version, folder, .. } => {
                format!("recall {} to {}", version.collection, path(folder))
            }
        }
    }

    /// Does the work, and keeps no record of it.
    pub fn run(&self, home: &Home, client: Client<'_>) -> Result<Report> {
        self.run_in(Ground::Fore, home, client)
    }

    fn run_in(&self, ground: Ground, home: &Home, client: Client<'_>) -> Result<Report> {
        match self {
            Self::Archive { source, collection, options } => {
                let mut options = options.clone();
                options.scope.private = home.private_folders();
                source.archive(ground, client, collection, &options).map(Report::Archived)
            }
            Self::Recall { version, folder, prefix, globs, overwrite, urgency } => {
                let selector = Selector::new(prefix.clone(), globs)?;
                let options = RecallOptions { selector, overwrite: *overwrite, urgency: *urgency };
                entail_client::recall(client, version, Path::new(folder), &options)
                    .map(Report::Recalled)
            }
        }
    }
}

impl Source {
    fn archive(
        &self,
        ground: Ground,
        client: Client<'_>,
        collection: &CollectionName,
        options: &ArchiveOptions,
    ) -> Result<Archived> {
        match self {
            Self::Folder(folder) => {
                entail_client::archive(client, Path::new(folder), collection, options)
            }
            Self::Stdin { name } => entail_client::archive_stream(
                client,
                &mut Pipe::new(io::stdin()),
                || Ok(()),
                collection,
                name,
                options,
            ),
            Self::Command { name, command, folder } => {
                // bash, since only pipefail tells that the first command of `dump | gzip` has failed.
                let mut shell = Command::new("bash");
                shell.args(["-o", "pipefail", "-c"]).arg(command).current_dir(folder);
                let complaints = (ground == Ground::Back).then(|| divert_errors(&mut shell));
                let complaints = complaints.transpose().map_err(failed)?;
                let spawned = shell.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
                let mut child =
                    spawned.map_err(|error| failed(format!("cannot run bash: {error}")))?;
                let mut output = Pipe::new(child.stdout.take().expect("it was piped"));
                let ended = || match child.wait().map_err(failed)? {
                    status if status.success() => Ok(()),
                    status => Err(failed(format!(
                        "the command failed ({status}), so nothing was committed{}",
                        complaints.as_ref().map(last_words).unwrap_or_default()
                    ))),
                };
                let archived = entail_client::archive_stream(
                    client,
                    &mut output,
                    ended,
                    collection,
                    name,
                    options,
                );
                child.kill().and_then(|()| child.wait()).ok();
                archived
            }
        }
    }
}

fn divert_errors(command: &mut Command) -> io::Result<File> {
    let file = File::from(rustix::fs::memfd_create("stderr", rustix::fs::MemfdFlags::CLOEXEC)?);
    command.stderr(file.try_clone()?);
    Ok(file)
}

fn last_words(file: &File) -> String {
    let mut tail = [0; COMPLAINT_BYTES];
    let start = file.metadata().map_or(0, |file| file.len().saturating_sub(tail.len() as u64));
    let length = file.read_at(&mut tail, start).unwrap_or(0);
    let lines = tail[..length].split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    lines.map(|line| format!("\n  {}", entail_codec::entry::Escaped(line))).collect()
}

/// A read that finds nothing for a while counts as interrupted, so that the caller can be cancelled.
struct Pipe<F>(F);

impl<F: AsFd> Pipe<F> {
    fn new(file: F) -> Self {
        rustix::pipe::fcntl_setpipe_size(&file, 1 << 20).ok();
        Self(file)
    }
}

impl<F: AsFd> Read for Pipe<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = Cancel::POLL.try_into().map_err(io::Error::other)?;
        match rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timeout))? {
            0 => Err(io::ErrorKind::Interrupted.into()),
            _ => Ok(rustix::io::read(&self.0, buffer)?),
        }
    }
}

/// Marks the jobs that a dead process left running. The caller holds the home.
pub(crate) fn bury(store: &Store) {
    for state in [JobState::Running, JobState::Cancelling] {
        for id in store.jobs_in(state).unwrap_or_default() {
            store.move_job(id, state, JobState::Interrupted).ok();
        }
    }
}

fn end(store: &Store, id: i64, result: &Result<Report>, usage: Option<Usage>) {
    let state = match result {
        Ok(report) if report.problems().is_empty() => JobState::Done,
        Err(Error::Cancelled) => JobState::Cancelled,
        _ => JobState::Failed,
    };
    let mut report = result.clone().map_err(|error| error.to_string());
    match &mut report {
        Ok(Report::Archived(report)) => [&mut report.problems, &mut report.skipped]
            .into_iter()
            .for_each(|notes| notes.truncate(NOTES_KEPT)),
        Ok(Report::Recalled(report)) => report.problems.truncate(NOTES_KEPT),
        Err(_) => {}
    }
    store
        .end_job(id, state, &Outcome { report, usage })
        .unwrap_or_else(|error| tracing::warn!("job {id}: {error}"));
}

impl Home {
    /// Someone must then call [`Self::run_queue`].
    pub fn queue(&self, request: Request) -> Result<i64> {
        self.store
            .add_job(JobState::Queued, &Summary { title: request.title(), request: Some(request) })
    }

    /// The newest `limit` up to `last`, newest first.
    pub fn jobs(&self, last: i64, limit: i64) -> Result<Vec<Job>> {
        if let Some(_nobody_is_running_any) = Lock::try_take(&self.path)? {
            bury(&self.store);
        }
        self.store.jobs(last, limit)
    }

    pub fn job(&self, id: i64) -> Result<Job> {
        let job = self.jobs(id, 1)?.pop().filter(|job| job.id == id);
        job.ok_or_else(|| failed(format!("there is no job {id}; see 'entail job list'")))
    }

    pub fn cancel_job(&self, id: i64) -> Result<()> {
        let moved = self.store.move_job(id, JobState::Queued, JobState::Cancelled)?
            || self.store.move_job(id, JobState::Running, JobState::Cancelling)?;
        match self.job(id)?.state {
            state if state.has_ended() && !moved => {
                Err(failed(format!("job {id} has already ended: {state}")))
            }
            _ => Ok(()),
        }
    }

    /// Waits for the home, and runs jobs until none is queued. It returns at once if another runner is
    /// already waiting, since that one will see whatever has been queued.
    pub fn run_queue(&self, stop: &Cancel) -> Result<()> {
        let Some(lock) = Lock::queue(&self.path)? else { return Ok(()) };
        let (session, store) = (self.session_under(lock, stop)?, &*self.store);
        let (results, ended) = mpsc::channel();
        let (mut running, mut alone) = (HashMap::<i64, Cancel>::new(), true);
        std::thread::scope(|scope| {
            loop {
                let queued =
                    store.jobs_in(JobState::Queued)?.into_iter().filter(|_| !stop.is_set());
                for id in queued.take(MAX_RUNNING_JOBS - running.len()) {
                    let request = store
                        .jobs::<Summary, Outcome>(id, 1)?
                        .pop()
                        .and_then(|job| job.request.request);
                    let Some(request) = request else { continue };
                    if !store.move_job(id, JobState::Queued, JobState::Running)? {
                        continue;
                    }
                    alone &= running.is_empty();
                    let (cancel, results, planner) =
                        (running.entry(id).or_default().clone(), results.clone(), &session.planner);
                    scope.spawn(move || {
                        let client =
                            Client { planner, progress: &Progress::default(), cancel: &cancel };
                        results.send((id, request.run_in(Ground::Back, self, client))).ok();
                    });
                }
                if running.is_empty() {
                    return Ok(());
                }
                let cancelling = store.jobs_in(JobState::Cancelling)?;
                running
                    .iter()
                    .filter(|(id, _)| stop.is_set() || cancelling.contains(id))
                    .for_each(|(_, cancel)| cancel.set());
                if let Ok((id, result)) = ended.recv_timeout(Cancel::POLL) {
                    running.remove(&id);
                    // Whoever waits for the last job then finds the home free.
                    let usage =
                        running.is_empty().then(|| session.planner.park()).filter(|_| alone);
                    alone |= running.is_empty();
                    end(store, id, &result, usage);
                }
            }
        })
    }
}

impl Session {
    /// Runs a job here and now, and puts the cartridges away. `entail job cancel` sets `cancel`.
    pub fn run(
        &self,
        request: &Request,
        progress: &Progress,
        cancel: &Cancel,
    ) -> (Result<Report>, Usage) {
        let store = &*self.home.store;
        // With the catalogue's disk full, a recall must still work.
        let id = store
            .add_job(JobState::Running, &Summary { title: request.title(), request: None })
            .ok();
        let (working, over) = mpsc::channel::<()>();
        let result = std::thread::scope(|scope| {
            scope.spawn(move || {
                while over.recv_timeout(Duration::from_millis(250))
                    == Err(mpsc::RecvTimeoutError::Timeout)
                {
                    if store.jobs_in(JobState::Cancelling).is_ok_and(|ids| !ids.is_empty()) {
                        cancel.set();
                    }
                }
            });
            let _working = working;
            request.run(&self.home, Client { planner: &self.planner, progress, cancel })
        });
        let usage = self.planner.park();
        id.into_iter().for_each(|id| end(store, id, &result, Some(usage)));
        (result, usage)
    }
}
