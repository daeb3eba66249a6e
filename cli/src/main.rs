//! The `entail` binary: argument parsing and printing only.

mod archive;
mod context;
mod demo;
mod drive;
mod init;
mod job;
mod labels;
mod library;
mod manifest;
mod measure;
mod order;
mod print;
mod recall;
mod sim;
mod verbs;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};
use context::{Context, Incomplete};

/// A tape archive. Exit status: 0 done, 1 failed or incomplete, 2 bad usage.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// Where the catalogue, keys and stage are [default: ~/.local/share/entail]
    #[arg(
        long,
        global = true,
        env = "ENTAIL_HOME",
        value_name = "DIR",
        help_heading = "Everywhere"
    )]
    home: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Everywhere")]
    json: bool,
    /// Log retries too; twice for more
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Everywhere")]
    verbose: u8,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Archive a folder, recall it, lose a cartridge and recall it again, in a temporary home
    Demo(demo::Args),
    /// Make a home. The first archive makes a simulated one by itself
    Init(init::Args),
    /// Put a folder's new and changed files, or a stream, on tape
    Archive(Box<archive::Args>),
    /// Restore a version to a folder, or as a tar
    Recall(recall::Args),
    /// Stream one file to standard output
    Cat(recall::CatArgs),
    /// May I delete this folder? Status 0 only if all of it is on tape
    Check(archive::CheckArgs),
    #[command(flatten)]
    Catalogue(verbs::Verb),
    /// Follow and cancel archives and recalls
    #[command(subcommand)]
    Job(job::Verb),
    /// See, drain, clean and test drives
    #[command(subcommand)]
    Drive(drive::Verb),
    /// Find libraries, and move cartridges in and out
    #[command(subcommand)]
    Library(library::Verb),
    /// Check that this machine can keep its drives streaming
    Doctor,
    /// Print extents of a cartridge in the quickest reading order
    Order(order::Args),
    /// Measure GB per drive-hour
    #[command(subcommand)]
    Bench(Bench),
    /// Do damage to the simulated library
    #[command(subcommand)]
    Sim(sim::Verb),
}

#[derive(Subcommand)]
enum Bench {
    /// Model a day of a whole plant, beside other policies
    Plant(entail_plant::Args),
    /// Time a drive on named cartridges, beside the model's prediction
    Drive(measure::Args),
}

fn run(Cli { home, json, verbose, verb }: Cli) -> anyhow::Result<()> {
    let context = &Context::new(home, json, verbose);
    match verb {
        Verb::Demo(args) => demo::run(context, args),
        Verb::Init(args) => init::run(context, args),
        Verb::Archive(args) => archive::run(context, *args),
        Verb::Recall(args) => recall::run(context, args),
        Verb::Cat(args) => recall::cat(context, args),
        Verb::Check(args) => archive::check(context, args),
        Verb::Catalogue(verb) => verbs::run(context, verb),
        Verb::Job(verb) => job::run(context, verb),
        Verb::Drive(verb) => drive::run(context, verb),
        Verb::Library(verb) => library::run(context, verb),
        Verb::Doctor => library::doctor(context),
        Verb::Order(args) => order::run(args, json),
        Verb::Bench(Bench::Plant(args)) => entail_plant::run(args, json),
        Verb::Bench(Bench::Drive(args)) => measure::run(context, args),
        Verb::Sim(verb) => sim::run(context, verb),
    }
}

fn main() -> ExitCode {
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    let reader_left = error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|e| e.kind() == std::io::ErrorKind::BrokenPipe);
    if !reader_left && !error.is::<Incomplete>() {
        print::log(format_args!("entail: {error:#}"));
    }
    ExitCode::FAILURE
}
