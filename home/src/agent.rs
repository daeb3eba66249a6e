//! A Purpose's verbs with no planner in service. Nothing works between commands, so each does what is
//! due, stands in for a locus, and waits for what it has started.

use std::time::Duration;

use entail_api::{
    Call, Planner, Result, failed,
    verbs::{AskJob, AskTask, JobStatus, Verb, ask},
};
use entail_locus::Locus;
use entail_wave::Cancel;
use serde_json::{Value, json};

use crate::{Home, Session};

/// The verbs that ask whether a locus has a sandbox, that start work, and that are about a task's scratch.
const PLAN: [&str; 3] = ["prospect", "entail", "intend"];
const START: [&str; 5] = ["realise", "attach", "localise", "promote", "job_status"];
const SCRATCH: [&str; 3] = ["open_task", "task_status", "release"];
const PATIENCE: Duration = Duration::from_millis(5);

impl Home {
    pub fn locus<'a>(&self, planner: &'a dyn Planner) -> Locus<'a> {
        Locus::new(planner, self.locus_folder(), None)
    }

    pub(crate) fn locus_folder(&self) -> std::path::PathBuf {
        self.path.join("locus")
    }

    /// For the owner, and a verb that only looks. It needs no lock.
    pub fn look(&self, verb: &str, request: Value, call: &Call) -> Result<Value> {
        let planner = self.looking();
        PLAN.contains(&verb).then(|| self.locus(&planner).announce()).transpose()?;
        self.desk(&planner).perform(verb, request, call)
    }
}

impl Session {
    pub fn perform(&self, verb: &str, request: Value, call: &Call) -> Result<Value> {
        let perform = || self.home.desk(&self.planner).perform(verb, request.clone(), call);
        if ![&PLAN[..], &START, &SCRATCH].concat().contains(&verb) {
            let reply = perform()?;
            // A page that the shelf has lost is being fetched again.
            let job = request["job"].as_str().filter(|_| {
                verb == "open" && reply["frames"] == json!([]) && reply["eof"] == false
            });
            return job.map_or(Ok(reply), |job| {
                self.perform(AskJob::NAME, json!({ "job": job }), call).and_then(|_| perform())
            });
        }
        let locus = self.home.locus(&self.planner);
        locus.announce()?;
        if PLAN.contains(&verb) {
            return perform();
        }
        let lock = locus.lock()?;
        let mut reply = self.planner.tend().and_then(|()| perform())?;
        let job = [&reply["job"]["id"], &reply["id"]]
            .into_iter()
            .find_map(Value::as_str)
            .map(str::to_owned);
        if let Some(job) = job.clone().filter(|_| START.contains(&verb)) {
            let (stop, wait) = (Cancel::default(), Some("1000y".parse()?));
            let status: JobStatus = std::thread::scope(|scope| {
                let serving = scope.spawn(|| {
                    locus.serve(&lock, 1, PATIENCE, &stop).inspect_err(|_| call.cancel.set())
                });
                let status = ask(&self.planner, &AskJob { job, wait }, call);
                stop.set();
                serving.join().expect("it does not panic").and(status)
            })?;
            // Asked again, a promotion gives its version. One that has failed would start afresh.
            match reply.get_mut("job") {
                Some(_) if status.problem.is_none() => reply = perform()?,
                Some(job) => *job = json!(status),
                None => reply = serde_json::to_value(status).map_err(failed)?,
            }
        }
        locus.flush_tasks(true)?;
        match job.filter(|_| SCRATCH.contains(&verb)) {
            Some(task) => Ok(json!(ask(&self.planner, &AskTask { task }, call)?)),
            None => Ok(reply),
        }
    }
}
