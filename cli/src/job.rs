//! `entail job`, and how an archive or a recall becomes one.

use std::{
    fs::File,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context as _, Result, bail};
use entail_api::{Error, Period, Urgency};
use entail_home::{
    Home,
    jobs::{Job, JobState},
    request::Request,
};
use entail_wave::Cancel;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    context::{Context, complete_if, with_bar},
    print::{self, Told},
};

#[derive(clap::Args)]
pub struct When {
    /// Queue the job, print its number, and run it in the background
    #[arg(long)]
    pub no_wait: bool,
    /// Let a queued job wait to share mounts, so long as it is done by then: 8h, or 2030-01-31T06:00Z
    #[arg(long, value_name = "WHEN", value_parser = deadline, conflicts_with = "urgent")]
    deadline: Option<Timestamp>,
    /// Go ahead of other queued jobs
    #[arg(long)]
    urgent: bool,
}

fn deadline(text: &str) -> Result<Timestamp, &'static str> {
    let time = text.parse().map(Period::hence).or_else(|_| text.parse());
    time.map_err(|_| "give a length of time such as 90m or 8h, or a time with its zone such as 2030-01-31T06:00Z")
}

impl When {
    pub fn urgency(&self) -> Urgency {
        match self.deadline {
            Some(time) if self.no_wait => return Urgency::By(time),
            Some(_) => {
                print::log("Only queued jobs share mounts, so this one starts now; see --no-wait.")
            }
            None => {}
        }
        if self.urgent { Urgency::Urgent } else { Urgency::Prompt }
    }
}

pub fn submit(context: &Context, request: Request, when: &When) -> Result<()> {
    let home = &context.home()?;
    if when.no_wait {
        let id = home.queue(request)?;
        start_runner(home)?;
        print::log(format_args!("Queued; 'entail job wait {id}' follows it."));
        return context.emit(&json!({ "id": id }), || id.to_string());
    }
    let (session, started) = (context.session(home)?, Instant::now());
    let (report, usage) = with_bar(|progress| session.run(&request, progress, &context.cancel));
    let report = match (report, request) {
        (Err(Error::Cancelled), Request::Archive { .. }) => {
            bail!(
                "interrupted, and no version was committed. Run the same command again to resume: a folder's passes that verified are kept"
            )
        }
        (Err(Error::Cancelled), _) => {
            bail!("interrupted. Run the same command again to resume: finished files are kept")
        }
        (report, _) => context.refusing(report)?,
    };
    let seconds = Some(started.elapsed().as_secs_f64());
    let told =
        Told { report: &report, usage: Some(usage), seconds, simulated: home.simulator.is_some() };
    told.log_notes();
    context.emit(&told.json(), || told.text())?;
    complete_if(report.problems().is_empty())
}

/// In a process group of its own, so that a Ctrl-C meant for something else does not reach it.
fn start_runner(home: &Home) -> Result<()> {
    let log = File::options().create(true).append(true).open(home.path.join("jobs.log"))?;
    let mut runner = Command::new(std::env::current_exe()?);
    runner.arg("--home").arg(&home.path).args(["job", "run"]).current_dir("/").process_group(0);
    runner
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log)
        .spawn()
        .context("cannot start 'entail job run'")?;
    Ok(())
}

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the newest jobs
    List {
        #[arg(long, value_name = "N", default_value_t = 50)]
        last: u32,
    },
    /// Show how a job stands, or how it ended
    Show { id: i64 },
    /// Wait for a job to end. Status 0 only if it is done
    Wait { id: i64 },
    /// Stop a job, and wait until it has stopped. What has verified on tape is kept
    Cancel { id: i64 },
    /// Run the queue until it is empty. --no-wait starts this by itself
    Run,
}

pub fn run(context: &Context, verb: Verb) -> Result<()> {
    let home = &context.home()?;
    match verb {
        Verb::List { last } => {
            let jobs = home.jobs(i64::MAX, last.into())?;
            let row = |job: &Job| {
                [
                    job.id.to_string(),
                    job.state.to_string(),
                    print::time(job.created),
                    job.request.title.clone(),
                ]
            };
            let brief: Vec<_> = jobs.iter().rev().map(brief).collect();
            context.emit(&brief, || {
                print::table(["JOB", "STATE", "CREATED", "WHAT"], jobs.iter().rev().map(row))
            })
        }
        Verb::Show { id } => show(context, home, &home.job(id)?),
        Verb::Wait { id } => {
            let job = wait(home, id)?;
            show(context, home, &job).and(complete_if(job.state == JobState::Done))
        }
        Verb::Cancel { id } => {
            home.cancel_job(id)?;
            show(context, home, &wait(home, id)?)
        }
        Verb::Run => context.catch_signals().and_then(|()| Ok(home.run_queue(&context.cancel)?)),
    }
}

fn wait(home: &Home, id: i64) -> Result<Job> {
    // Its runner may have gone with a restart of the machine.
    if home.job(id)?.state == JobState::Queued {
        start_runner(home)?;
    }
    loop {
        match home.job(id)? {
            job if job.state.has_ended() => return Ok(job),
            _ => std::thread::sleep(Cancel::POLL),
        }
    }
}

fn brief(job: &Job) -> Value {
    json!({ "id": job.id, "state": job.state, "created": job.created, "title": job.request.title })
}

fn show(context: &Context, home: &Home, job: &Job) -> Result<()> {
    let (mut value, mut text) =
        (brief(job), format!("Job {} ({}): {}", job.id, job.request.title, job.state));
    match job.outcome.as_ref().map(|outcome| (&outcome.report, outcome.usage)) {
        Some((Ok(report), usage)) => {
            let told = Told { report, usage, seconds: None, simulated: home.simulator.is_some() };
            told.log_notes();
            (value["result"], text) = (told.json(), format!("{text}\n{}", told.text()));
        }
        Some((Err(error), _)) if job.state == JobState::Failed => {
            (value["error"], text) = (json!(error), format!("{text}\n{error}"))
        }
        _ if job.state.has_ended() => text += "\nRun the same command again to resume.",
        _ => {}
    }
    context.emit(&value, || text)
}
