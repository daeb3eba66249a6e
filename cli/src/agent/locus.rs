//! `entail locus`.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use entail_locus::Locus;
use entail_remote::Remote;
use entail_wave::Cancel;

use crate::context::{Context, bad_usage};

#[derive(clap::Args)]
pub struct Args {
    /// The site that it is at [default: the planner's only one]
    #[arg(long)]
    site: Option<String>,
    /// For images, runs and tasks' scratch. Inputs are in clear there while a run lasts [default: locus in the home]
    #[arg(long, value_name = "DIR")]
    work: Option<PathBuf>,
    /// How many builds and promotions at once
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=16))]
    jobs: u8,
}

pub fn run(context: &Context, Args { site, work, jobs }: Args) -> Result<()> {
    if !context.is_remote() {
        return Err(bad_usage(
            "give --planner URL; with no planner in service, each command runs its own transforms",
        ));
    }
    let (folder, token) = (
        work.map_or_else(|| context.home_path().map(|home| home.join("locus")), Ok)?,
        context.token()?,
    );
    let (folder, mut said) = (std::path::absolute(folder)?, String::new());
    if rustix::process::geteuid().is_root() {
        tracing::warn!(
            "the kernel's limits on processes do not bind root; run a locus as a user of its own"
        );
    }
    context.catch_signals()?;
    while !context.cancel.is_set() {
        let mut say = |state: String| {
            (state != std::mem::replace(&mut said, state.clone())).then(|| context.say(&state))
        };
        let served = match Remote::connect(&context.planners, &token, &Cancel::default()) {
            Ok(remote) => {
                let locus = Locus::new(&remote, folder.clone(), site.clone());
                let lock = locus.lock()?;
                locus.announce().and_then(|()| {
                    say(locus.problem().map_or("The locus is at work".into(), |why| {
                        format!("The locus can only promote and flush: {why}")
                    }));
                    locus.serve(&lock, jobs.into(), Duration::from_secs(1), &context.cancel)?;
                    locus.flush_tasks(true)
                })
            }
            Err(error) => Err(error),
        };
        match served {
            Err(error) if ["UNAUTHORIZED", "FORBIDDEN", "BAD_REQUEST"].contains(&error.code()) => {
                return Err(error.into());
            }
            Err(error) => _ = say(format!("Waiting for the planner: {error}")),
            Ok(()) => break,
        }
        std::thread::sleep(5 * Cancel::POLL);
    }
    Ok(())
}
