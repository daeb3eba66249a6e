//! Runs somebody else's program over somebody else's data.
//!
//! 1. [`unpack`] makes a root file system from a tar or an OCI layout.
//! 2. [`Sandbox::run`] runs a [`Job`] over that root in bubblewrap, and gives an [`Outcome`].
//! 3. [`check`] holds what it wrote against the [`Declared`] outputs.
//!
//! The program sees this and nothing else:
//!
//! | Path | What |
//! |---|---|
//! | `/` | The image, read-only |
//! | `/in/NAME` | Each input, read-only |
//! | `/out` | The only way out |
//! | `/scratch` | Writable, if the job has one |
//! | `/tmp`, `/dev/shm` | Memory of a limited size, discarded at the end |
//!
//! Bubblewrap sets no limits, and a control group is seldom to be had without privilege. So a thread
//! measures the whole process tree every 10 ms and kills it once it is past one. Where the kernel has a
//! limit of its own (processes, the size of a file or a tmpfs), that stands behind the thread.
//!
//! Run it as a user of its own. The program has that user's id on the host, with no capabilities; the
//! kernel exempts root from its limit on processes, and root owns the nodes in `/dev`.

mod contract;
mod environment;
mod error;
mod image;
mod rationed;
mod run;
mod tree;

pub use self::{
    contract::{
        Breach, Column, Contract, Declared, Delivered, Format, Kind, MinCell, ROW_BYTES_MAX, Rows,
        check, validate,
    },
    environment::ExecutionEnvironment,
    error::Error,
    image::{ImageConfig, ImageLimits, unpack},
    run::{Cause, Failure, Job, Limits, Outcome, STDERR_TAIL_BYTES, Sandbox, Success, Usage},
    tree::{OutputFile, snapshot},
};
