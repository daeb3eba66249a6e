//! A job, and how it ended.

mod command;
mod filter;
mod folders;
mod processes;
mod watch;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        atomic::AtomicBool,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{Error, ExecutionEnvironment, ImageConfig, OutputFile, error::At};

pub const STDERR_TAIL_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub wall: Duration,
    /// Of all processes together, swap included. Pages of files that the kernel can drop do not count.
    pub memory_bytes: u64,
    /// Threads count too.
    pub processes: u64,
    pub output_bytes: u64,
    /// Files and folders, in `/out` and in `/scratch` each.
    pub output_entries: u64,
    pub scratch_bytes: u64,
    /// The size of `/tmp`, and of `/dev/shm`. Both are memory, on top of `memory_bytes`.
    pub tmp_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            wall: Duration::from_secs(3600),
            memory_bytes: 2 << 30,
            processes: 256,
            output_bytes: 16 << 30,
            output_entries: 1_000_000,
            scratch_bytes: 1 << 30,
            tmp_bytes: 512 << 20,
        }
    }
}

/// Keep `out` and `scratch` inside a folder that other users cannot enter: until the run ends, the
/// program chooses the permissions of what it writes.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// From [`unpack`](crate::unpack). Any number of jobs can share it.
    pub root: PathBuf,
    /// Gives variables and the working folder, which is `/tmp` otherwise.
    pub image: ImageConfig,
    pub argv: Vec<String>,
    /// By the name that each has under `/in`.
    pub inputs: BTreeMap<String, PathBuf>,
    /// Read-only files or folders, by their path inside, such as `/params.json`. Each hides whatever
    /// the image has under the first part of that path.
    pub files: BTreeMap<String, PathBuf>,
    /// An empty folder.
    pub out: PathBuf,
    pub scratch: Option<PathBuf>,
    pub limits: Limits,
}

/// Processor time and memory are sampled, so they can miss the last 10 ms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub wall: Duration,
    pub cpu: Duration,
    pub peak_memory_bytes: u64,
}

/// Either way, every process of the job is gone.
pub type Outcome = Result<Success, Failure>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Success {
    pub usage: Usage,
    /// In order of path.
    pub files: Vec<OutputFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub cause: Cause,
    pub usage: Usage,
    /// The last [`STDERR_TAIL_BYTES`]. It can hold anything that the program has read.
    pub stderr_tail: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    #[error("its command or its working folder is not in the image, or cannot be run")]
    NotStarted,
    #[error("it exited with status {0}")]
    Exit(u8),
    /// As in a shell, an exit status of 128 + n looks the same.
    #[error("it was killed by signal {0}")]
    Signal(u8),
    #[error("it ran past its time limit")]
    Time,
    #[error("it used more memory than its limit")]
    Memory,
    #[error("it had more processes and threads than its limit")]
    Processes,
    #[error("it wrote more to /out than its limit")]
    Output,
    #[error("it wrote more to /scratch than its limit")]
    Scratch,
    /// The program chose the path, so it is as private as standard error.
    #[error(
        "{0:?} is not a readable, regular file or folder, with a UTF-8 name, at most 64 folders deep"
    )]
    Irregular(String),
    #[error("it was cancelled")]
    Cancelled,
}

/// A bubblewrap that is known to work. Make one and share it.
#[derive(Debug)]
pub struct Sandbox {
    program: PathBuf,
    environment: ExecutionEnvironment,
    filter: Vec<u8>,
}

impl Sandbox {
    /// Finds `bwrap` on the `PATH`, and tries it.
    pub fn new() -> Result<Self, Error> {
        let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin".into());
        let mut places = std::env::split_paths(&path).map(|folder| folder.join("bwrap"));
        Self::with(&places.find(|place| place.is_file()).ok_or(Error::Missing)?)
    }

    /// Tries the bubblewrap at `program`.
    pub fn with(program: &Path) -> Result<Self, Error> {
        let program = program.canonicalize().map_err(|_| Error::Missing)?;
        let ask = |arguments: &[&str]| {
            let answer = Command::new(&program).args(arguments).stdin(Stdio::null()).output();
            let answer = answer.at("run", &program)?;
            let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
            match answer.status.success() {
                true => Ok(text(&answer.stdout)),
                false => Err(Error::Unusable(text(&answer.stderr))),
            }
        };
        let version = ask(&["--version"])?;
        ask(&[command::ISOLATION, &["--ro-bind", "/", "/", "--proc", "/proc", "/bin/true"]]
            .concat())?;
        let environment = ExecutionEnvironment::here(version.trim_start_matches("bubblewrap "))?;
        Ok(Self { program, environment, filter: filter::compile()? })
    }

    pub fn environment(&self) -> &ExecutionEnvironment {
        &self.environment
    }

    /// Runs a job to its end, or until another thread sets `cancel`.
    pub fn run(&self, job: &Job, cancel: &AtomicBool) -> Result<Outcome, Error> {
        watch::run(self, job, cancel)
    }

    /// Likewise, and calls `tick` on this thread after each `cadence`. The limits hold however long that
    /// takes. The program runs on meanwhile, so read its scratch through [`snapshot`](crate::snapshot).
    pub fn run_ticking(
        &self,
        job: &Job,
        cancel: &AtomicBool,
        cadence: Duration,
        mut tick: impl FnMut(),
    ) -> Result<Outcome, Error> {
        let (running, ended) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let watcher = scope.spawn(move || {
                let _running = running;
                self.run(job, cancel)
            });
            while ended.recv_timeout(cadence) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
            watcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
