//! Runs checks, and prints a line for each.

use std::{fmt, time::Instant};

use anyhow::Result;

use crate::site::Site;

/// On success, what it saw.
pub type Check = fn(&Site) -> Result<String>;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Skip(String);

/// Ends a check that this library, or these options, cannot serve.
pub fn skip_unless(possible: bool, why: impl Into<String>) -> Result<()> {
    if possible { Ok(()) } else { Err(Skip(why.into()).into()) }
}

/// Like [`skip_unless`], for something that the check goes on to use.
pub fn or_skip<T>(needed: Option<T>, why: &str) -> Result<T> {
    needed.ok_or_else(|| Skip(why.to_owned()).into())
}

#[derive(Default)]
pub struct Tally {
    passed: u32,
    pub failed: u32,
    skipped: u32,
}

impl Tally {
    pub fn run(&mut self, name: &str, check: impl FnOnce() -> Result<String>) {
        let started = Instant::now();
        let (count, verdict, words) = match check() {
            Ok(seen) => (&mut self.passed, "pass", seen),
            Err(error) if error.is::<Skip>() => (&mut self.skipped, "skip", error.to_string()),
            Err(error) => (&mut self.failed, "FAIL", format!("{error:#}")),
        };
        *count += 1;
        println!("{verdict}  {name:26} {:6.1} s  {words}", started.elapsed().as_secs_f64());
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}
