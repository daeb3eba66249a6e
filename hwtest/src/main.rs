//! One suite for any library: simulated, emulated or real.
//!
//! The [`device`] checks call the driver and compare it with mtx and sg3_utils. The [`product`]
//! checks run the `entail` binary as an operator would. Each check starts from empty drives and
//! makes whatever it needs, so any can run alone.

mod device;
mod product;
mod report;
mod site;
mod tool;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::Parser;

use crate::{report::Tally, site::Site};

/// Tests Entail against a tape library. It OVERWRITES the cartridges named, and moves no others.
#[derive(Parser)]
struct Options {
    /// Use a simulated library
    #[arg(long, conflicts_with_all = ["changer", "drives", "scratch", "small", "worm", "cleaner"])]
    simulate: bool,
    /// The changer, as 'entail library scan' names it
    #[arg(long, value_name = "SERIAL", required_unless_present = "simulate")]
    changer: Option<String>,
    /// The drives to use, which must be empty
    #[arg(
        long,
        value_name = "SERIALS",
        value_delimiter = ',',
        required_unless_present = "simulate"
    )]
    drives: Vec<String>,
    /// Rewritable cartridges to overwrite; most checks need three
    #[arg(
        long,
        value_name = "BARCODES",
        value_delimiter = ',',
        required_unless_present = "simulate"
    )]
    scratch: Vec<String>,
    /// Six more, of which the end-of-tape check fills three
    #[arg(long, value_name = "BARCODES", value_delimiter = ',')]
    small: Vec<String>,
    /// What each of those holds
    #[arg(long, value_name = "MIB", default_value_t = 24)]
    small_mib: u64,
    /// Two blank WORM cartridges, which the suite uses up
    #[arg(long, value_name = "BARCODES", value_delimiter = ',')]
    worm: Vec<String>,
    /// The library's only cleaning cartridge, to be used once
    #[arg(long, value_name = "BARCODE")]
    cleaner: Option<String>,
    /// A shell command that raises TapeAlert flag $FLAG (decimal; $MASK in hex) on drive $DRIVE
    #[arg(long, value_name = "COMMAND")]
    alert_command: Option<String>,
    /// The binary to test [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    entail: Option<PathBuf>,
    /// Run only the checks whose names start so, such as 'device' or 'entail/worm'
    #[arg(value_name = "CHECK")]
    only: Vec<String>,
}

fn run(options: Options) -> Result<Tally> {
    let all = || device::CHECKS.iter().chain(product::CHECKS);
    for start in &options.only {
        ensure!(all().any(|(name, _)| name.starts_with(start)), "no check is named {start}");
    }
    let only = options.only.clone();
    let site = Site::open(options)?;
    let mut tally = Tally::default();
    for (name, check) in all() {
        if only.is_empty() || only.iter().any(|start| name.starts_with(start)) {
            tally.run(name, || {
                let (outcome, tidied) = (check(&site), site.tidy());
                outcome.and_then(|seen| tidied.map(|()| seen))
            });
        }
    }
    Ok(tally)
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(tally) => {
            println!("{tally}");
            ExitCode::from(u8::from(tally.failed > 0))
        }
        Err(error) => {
            eprintln!("entail-hwtest: {error:#}");
            ExitCode::FAILURE
        }
    }
}
