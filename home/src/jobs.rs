//! Jobs: archives and recalls, run by the command that asked or queued for a runner.
//!
//! A runner takes the home and runs all that is queued through one planner, so jobs that may wait
//! share mounts. It ends when the queue is empty.

use std::{collections::HashMap, sync::mpsc, time::Duration};

use entail_api::{Call, Error, Result, failed};
use entail_client::{Client, Progress};
pub use entail_planner::JobState;
use entail_planner_server::jobs::{self as record, Summary};
use entail_remote::{
    Remote,
    admin::{CancelJob, JobList, ListJobs},
    wire::Ending,
};
use entail_wave::{Cancel, Usage};
use serde::{Deserialize, Serialize};
use serde_json::Value;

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
pub struct Outcome {
    pub report: Result<Report, String>,
    /// Known if the job had the drives to itself.
    pub usage: Option<Usage>,
    pub simulated: bool,
}

/// How a job ended, and what is kept of that.
fn conclude(result: &Result<Report>, usage: Option<Usage>, simulated: bool) -> (Ending, Value) {
    let ending = match result {
        Ok(report) if report.problems().is_empty() => Ending::Done,
        Err(Error::Cancelled) => Ending::Cancelled,
        _ => Ending::Failed,
    };
    let mut report = result.clone().map_err(|error| error.to_string());
    match &mut report {
        Ok(Report::Archived(report)) => [&mut report.problems, &mut report.skipped]
            .into_iter()
            .for_each(|notes| notes.truncate(NOTES_KEPT)),
        Ok(Report::Recalled(report)) => report.problems.truncate(NOTES_KEPT),
        Err(_) => {}
    }
    (ending, serde_json::to_value(Outcome { report, usage, simulated }).unwrap_or_default())
}

/// Tells a planner elsewhere how its session's job ended.
pub fn end_remote(planner: &Remote, result: &Result<Report>) {
    let (ending, outcome) = conclude(result, None, planner.is_simulated());
    // A failure to reach the planner is then the job's own result.
    planner.end_job(ending, &outcome).unwrap_or_else(|error| tracing::debug!("{error}"));
}

impl Home {
    fn add_job(&self, state: JobState, request: &Request) -> Result<i64> {
        let owner = entail_client::call(&Cancel::default()).caller;
        let queued = (state == JobState::Queued).then(|| entail_codec::encode(request));
        // No token has such a name.
        let owner = format!("{owner} (in the home)");
        self.store.add_job(state, &Summary { title: request.title(), owner, request: queued })
    }

    fn end_job(&self, id: i64, result: &Result<Report>, usage: Option<Usage>) {
        let (ending, outcome) = conclude(result, usage, self.simulator.is_some());
        record::end(&self.store, id, ending, &outcome.to_string())
            .unwrap_or_else(|error| tracing::warn!("job {id}: {error}"));
    }

    /// Someone must then call [`Self::run_queue`].
    pub fn queue(&self, request: Request) -> Result<i64> {
        let _lock = self.demand_no_planner()?;
        self.add_job(JobState::Queued, &request)
    }

    pub fn jobs(&self, verb: ListJobs) -> Result<JobList> {
        if let Ok(_no_planner) = self.demand_no_planner()
            && let Some(_nobody_is_running_any) = Lock::try_take(&self.path)?
        {
            record::bury(&self.store);
        }
        record::list(&self.store, verb, None)
    }

    pub fn cancel_job(&self, verb: &CancelJob, call: &Call) -> Result<JobList> {
        let _lock = self.demand_no_planner()?;
        self.jobs(ListJobs { id: Some(verb.id), limit: None })?;
        self.desk(&self.looking()).ask(verb, call)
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
                        .jobs::<Summary, String>(id, 1)?
                        .pop()
                        .and_then(|job| job.request.request);
                    let Some(request) = request else { continue };
                    let request: Request = entail_codec::decode(&request).map_err(failed)?;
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
                    self.end_job(id, &result, usage);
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
        let id = self.home.add_job(JobState::Running, request).ok();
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
        id.into_iter().for_each(|id| self.home.end_job(id, &result, Some(usage)));
        (result, usage)
    }
}
