//! Drives the real planner and node through random work while their power, disks and tapes fail, and
//! checks the promises after every step. `docs/safety.md` has the method.
//!
//! The product has no hook for this. Faults enter where real ones do: in the SCSI [`bus`], and in the
//! `fsync` of the [`disk`].

mod bus;
mod disk;
mod machine;
mod model;
mod schedule;

use std::{
    collections::BTreeMap,
    process::ExitCode,
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use clap::Parser;

/// A schedule that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 0)]
    first_seed: u64,
    #[arg(long, default_value_t = 1)]
    schedules: u64,
    /// Each schedule has from 2 to this many pieces of work
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u16).range(2..=1000))]
    steps: u16,
    /// Ignore every sync of a file or folder whose path has this in it. Some schedule should then fail
    #[arg(long, value_name = "TEXT")]
    without_sync: Option<String>,
    /// Print each step, and the log
    #[arg(long, short)]
    verbose: bool,
}

/// How often each thing has happened.
pub type Counts = BTreeMap<String, u64>;

fn main() -> ExitCode {
    let args = Args::parse();
    args.verbose.then(|| {
        tracing_subscriber::fmt()
            .without_time()
            .with_writer(std::io::stderr)
            .with_max_level(tracing_subscriber::filter::LevelFilter::INFO)
            .init()
    });
    let (starting, started) = mpsc::channel();
    std::thread::spawn(move || {
        let mut seed = 0;
        loop {
            match started.recv_timeout(PATIENCE) {
                Ok(next) => seed = next,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    eprintln!("seed {seed} has hung");
                    std::process::exit(1);
                }
            }
        }
    });
    let mut counts = Counts::new();
    for seed in args.first_seed..args.first_seed + args.schedules {
        starting.send(seed).ok();
        let mut steps = Vec::new();
        let mut tell = |step: String| {
            args.verbose.then(|| eprintln!("== {step}"));
            steps.push(step);
        };
        if let Err(error) =
            schedule::run(seed, args.steps, args.without_sync.clone(), &mut counts, &mut tell)
        {
            eprintln!("seed {seed} failed: {error:#}\n  {}", steps.join("\n  "));
            return ExitCode::FAILURE;
        }
    }
    println!("{} schedules kept every promise.", args.schedules);
    counts.iter().for_each(|(what, count)| println!("{count:>9} {what}"));
    ExitCode::SUCCESS
}
