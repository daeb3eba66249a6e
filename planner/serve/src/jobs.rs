//! The record of jobs. A job runs where its files are; the catalogue only says how it stands.

use entail_api::{Result, failed};
use entail_planner::{JobState, Store};
use entail_remote::{
    admin::{CancelJob, JobInfo, JobList, ListJobs},
    wire::Ending,
};
use serde::{Deserialize, Serialize};

const DEFAULT_LIMIT: u16 = 50;
const PAGE_JOBS: i64 = 200;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub title: String,
    pub owner: String,
    /// For the home's own runner, if the job is queued.
    pub request: Option<Vec<u8>>,
}

/// Its outcome is JSON.
pub type Job = entail_planner::Job<Summary, String>;

/// Marks the jobs that a dead process left running. The caller has the right to write.
pub fn bury(store: &Store) {
    for state in [JobState::Running, JobState::Cancelling] {
        for id in store.jobs_in(state).unwrap_or_default() {
            store.move_job(id, state, JobState::Interrupted).ok();
        }
    }
}

pub fn end(store: &Store, id: i64, ending: Ending, outcome: &str) -> Result<()> {
    let state = match ending {
        Ending::Done => JobState::Done,
        Ending::Failed => JobState::Failed,
        Ending::Cancelled => JobState::Cancelled,
    };
    store.end_job(id, state, &outcome)
}

/// Ends a job whose client has not said how it went.
pub(crate) fn abandon(store: &Store, id: i64) -> Result<()> {
    store.move_job(id, JobState::Running, JobState::Interrupted)?;
    store.move_job(id, JobState::Cancelling, JobState::Cancelled).map(drop)
}

pub fn list(
    store: &Store,
    ListJobs { id, limit }: ListJobs,
    owner: Option<&str>,
) -> Result<JobList> {
    let visible = |job: &Job| owner.is_none_or(|owner| job.request.owner == owner);
    let describe = |job: Job| JobInfo {
        id: job.id,
        state: job.state.to_string(),
        ended: job.state.has_ended(),
        created: job.created,
        title: job.request.title,
        owner: job.request.owner,
        outcome: job.outcome.filter(|_| id.is_some()).and_then(|text| text.parse().ok()),
    };
    if let Some(id) = id.map(i64::from) {
        let job = store.jobs(id, 1)?.pop().filter(|job| job.id == id && visible(job));
        let unknown = || failed(format!("there is no job {id}; see 'entail job list'"));
        return Ok(JobList(vec![describe(job.ok_or_else(unknown)?)]));
    }
    let (mut found, mut last, limit) =
        (Vec::new(), i64::MAX, limit.unwrap_or(DEFAULT_LIMIT).into());
    while found.len() < limit {
        let page: Vec<Job> = store.jobs(last, PAGE_JOBS)?;
        let Some(oldest) = page.last() else { break };
        last = oldest.id - 1;
        found.extend(page.into_iter().filter(visible).map(describe));
    }
    found.truncate(limit);
    Ok(JobList(found))
}

pub fn cancel(store: &Store, CancelJob { id }: CancelJob, owner: Option<&str>) -> Result<JobList> {
    let look = || list(store, ListJobs { id: Some(id), limit: None }, owner);
    if let Some(job) = look()?.0.iter().find(|job| job.ended) {
        return Err(failed(format!("job {id} has already ended: {}", job.state)));
    }
    store.move_job(id.into(), JobState::Queued, JobState::Cancelled)?;
    store.move_job(id.into(), JobState::Running, JobState::Cancelling)?;
    look()
}
