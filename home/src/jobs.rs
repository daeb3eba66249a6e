//! Jobs: archives and recalls, run by the command that asked or queued for a runner.
//!
//! A runner takes the home and runs all that is queued through one planner, so jobs that may wait
//! share mounts. It ends when the queue is empty.

use std::{collections::HashMap, sync::mpsc, time::Duration};

use entail_api::{Error, Result, failed};
use entail_client::{Client, Progress};
pub use entail_planner::JobState;
use entail_planner::Store;
use entail_wave::{Cancel, Usage};
use serde::{Deserialize, Serialize};

use crate::{
    Home, Session,
    lock::Lock,
    request::{Ground, Report, Request},
};

/// Each has threads and buffers of its own.
const MAX_RUNNING_JOBS: usize = 32;
/// The catalogue keeps this many of a job's notes.
const NOTES_KEPT: usize = 1000;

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
                        results
                            .send((
                                id,
                                request.run(
                                    Ground::Back,
                                    Some(id),
                                    &self.private_folders(),
                                    client,
                                ),
                            ))
                            .ok();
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
            request.run(
                Ground::Fore,
                id,
                &self.home.private_folders(),
                Client { planner: &self.planner, progress, cancel },
            )
        });
        let usage = self.planner.park();
        id.into_iter().for_each(|id| end(store, id, &result, Some(usage)));
        (result, usage)
    }
}
