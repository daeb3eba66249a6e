//! `entail bin`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use bytesize::ByteSize;
use entail_api::{CollectionName, Error};
use entail_bin::{Cache, Fetch, Limits, Settings, State, Stored, Survey, Treatment};
use entail_client::{Client, Note};
use serde::Serialize;
use serde_json::json;

use crate::{
    context::{Context, Cost, complete_if},
    print::{self, count, size},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    /// The collection for a corpus that names none yet [default: a new one]
    #[arg(long, global = true, value_name = "NAME")]
    collection: Option<CollectionName>,
    /// Leave out what matches, in gitignore syntax. May be repeated
    #[arg(long, global = true, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Where this machine keeps its copies [default: ~/.cache/entail]
    #[arg(long, global = true, env = "ENTAIL_BIN_CACHE", value_name = "DIR")]
    cache: Option<PathBuf>,
    /// Past this, the copies that have gone longest unused are dropped
    #[arg(
        long,
        global = true,
        env = "ENTAIL_BIN_CACHE_SIZE",
        value_name = "SIZE",
        default_value = "10GB"
    )]
    cache_size: ByteSize,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Store files, and write a wrapper with the text of each
    Ingest {
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// Where the wrappers go [default: beside each file]
        #[arg(long, value_name = "DIR")]
        into: Option<PathBuf>,
        #[command(flatten)]
        pdfs: PdfArgs,
    },
    /// Store every binary in a folder, and add a pointer to the .md beside each. Nothing is deleted
    Migrate {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        #[command(flatten)]
        pdfs: PdfArgs,
    },
    /// Bring binaries into the cache in one recall, and print their paths
    Fetch {
        /// Wrappers, or folders of them
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
        /// The publisher's bytes, and not the smaller working copy
        #[arg(long)]
        original: bool,
    },
    /// Drop binaries from the cache, if the archive has them verified on tape
    Evict {
        /// Wrappers, or folders of them
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
    },
    /// Check that the archive can give back what each wrapper points to. It mounts nothing
    Verify {
        /// Wrappers, or folders of them
        #[arg(value_name = "PATH", default_value = ".")]
        paths: Vec<PathBuf>,
    },
    /// Say which binaries this machine has. It needs no archive
    Status {
        /// Wrappers, or folders of them
        #[arg(value_name = "PATH", default_value = ".")]
        paths: Vec<PathBuf>,
        /// Of the publisher's bytes, and not the working copy
        #[arg(long)]
        original: bool,
    },
}

#[derive(clap::Args)]
struct PdfArgs {
    /// Store PDFs only as they are
    #[arg(long, alias = "no-optimise")]
    no_optimize: bool,
    /// For each run of Ghostscript or Poppler
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    time_limit: u32,
    /// Likewise, of address space
    #[arg(long, value_name = "SIZE", default_value = "4GiB")]
    memory_limit: ByteSize,
}

impl PdfArgs {
    fn treatment(&self) -> Treatment {
        let time = std::time::Duration::from_secs(self.time_limit.into());
        let limits = Limits { time, memory_bytes: self.memory_limit.0 };
        Treatment { optimise: !self.no_optimize, limits }
    }
}

/// Prints a report, with the mounts that it took if those are known. Status 1 if it has `problems`.
fn tell(
    context: &Context,
    report: &impl Serialize,
    cost: Option<Cost>,
    problems: &[Note],
    text: impl FnOnce() -> String,
) -> Result<()> {
    let mut value = json!(report);
    value["mounts"] = json!(cost.map_or(Some(0), |cost| cost.usage.map(|usage| usage.mounts)));
    print::notes("failed:", problems);
    context.emit(&value, text)?;
    if !problems.is_empty() {
        print::log(format_args!("INCOMPLETE: {} failed.", count(problems.len() as u64, "path")));
    }
    complete_if(problems.is_empty())
}

fn stored_text(report: &Stored) -> String {
    let mut text = String::new();
    for file in &report.stored {
        let (path, before) = (&file.path, size(file.source_bytes));
        text += &match &file.reason {
            _ if file.optimized => {
                format!("{path}: {before}, optimised to {}\n", size(file.binary_bytes))
            }
            Some(reason) => format!("{path}: {before}, kept as it is: {reason}\n"),
            None => format!("{path}: {before}\n"),
        };
    }
    if report.resumed > 0 {
        text += &format!(
            "Finished {} for a run that was cut short.\n",
            count(report.resumed, "wrapper")
        );
    }
    if report.collections.is_empty() {
        return text + "There was no binary to store.";
    }
    let (files, collections) =
        (count(report.stored.len() as u64, "file"), print::list(&report.collections));
    let (unchanged, read, sent) =
        (report.unchanged, size(report.read_bytes), size(report.sent_bytes));
    text + &format!(
        "Stored {files} in {collections}, verified on tape; {unchanged} unchanged. Read {read}, sent {sent}."
    )
}

fn store(
    context: &Context,
    work: impl FnOnce(Client<'_>) -> entail_api::Result<Stored>,
) -> Result<()> {
    let (report, cost) = context.as_client(work).map_err(|error| match error.downcast_ref() {
        Some(Error::Cancelled) => {
            anyhow::anyhow!("interrupted. Run the same command again to finish")
        }
        _ => error,
    })?;
    print::notes("skipped", &report.skipped);
    tell(context, &report, Some(cost), &report.problems, || stored_text(&report))
}

fn fetch(context: &Context, survey: &Survey, cache: &Cache, original: bool) -> Result<()> {
    let mut fetch = Fetch::new(survey, cache, original, &context.cancel);
    let recalled = fetch.needs_archive().then(|| context.as_client(|client| fetch.recall(client)));
    let (cost, report) = (recalled.transpose()?.map(|((), cost)| cost), fetch.finish());
    print::log(format_args!(
        "Recalled {}, {}.",
        count(report.recalled, "object"),
        size(report.tape_bytes)
    ));
    if report.cache_bytes > cache.budget_bytes {
        let (used, budget) = (size(report.cache_bytes), size(cache.budget_bytes));
        print::log(format_args!(
            "The cache holds {used} until its next use, which is over its {budget}."
        ));
    }
    tell(context, &report, cost, &report.problems, || {
        Vec::from_iter(report.binaries.iter().filter_map(|binary| binary.path.as_deref()))
            .join("\n")
    })
}

fn status(context: &Context, survey: &Survey, cache: &Cache, original: bool) -> Result<()> {
    let (binaries, used_bytes) = (survey.binaries(cache, original), cache.used_bytes());
    let folder = cache.folder().to_string_lossy();
    let report = json!({
        "binaries": binaries,
        "cache": { "folder": folder, "used_bytes": used_bytes, "budget_bytes": cache.budget_bytes },
        "not_migrated": survey.not_migrated,
        "problems": survey.problems,
    });
    print::notes("not migrated:", &survey.not_migrated);
    tell(context, &report, None, &survey.problems, || {
        let rows = binaries.iter().map(|binary| {
            let state = if binary.state == State::Cached { "cached" } else { "not_downloaded" };
            let collection = binary.collection.as_ref().map_or("?".into(), ToString::to_string);
            [
                binary.wrapper.clone(),
                state.into(),
                size(binary.bytes),
                collection,
                binary.key.to_string(),
            ]
        });
        let absent = binaries.iter().filter(|binary| binary.state == State::NotDownloaded).count();
        format!(
            "{}\n{}, {absent} not downloaded{}. The cache in {folder} holds {} of {}.",
            print::table(["WRAPPER", "STATE", "SIZE", "COLLECTION", "KEY"], rows),
            count(binaries.len() as u64, "wrapper"),
            if absent > 0 { " (see 'entail bin fetch')" } else { "" },
            size(used_bytes),
            size(cache.budget_bytes),
        )
    })
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    match &args.verb {
        Verb::Migrate { folder, .. } => {
            folder.read_dir().with_context(|| folder.display().to_string())?;
            context.provide_home()?;
        }
        Verb::Ingest { .. } => context.provide_home()?,
        _ => {}
    }
    let settings = &Settings {
        cache: Cache::new(args.cache.as_deref(), args.cache_size.0)?,
        collection: args.collection,
        excludes: args.exclude,
        private: context.private_folders(),
    };
    let (cache, survey) =
        (&settings.cache, |paths: Vec<PathBuf>| Survey::new(&paths, settings, &context.cancel));
    match args.verb {
        Verb::Ingest { files, into, pdfs } => store(context, |client| {
            entail_bin::ingest(client, &files, into.as_deref(), settings, pdfs.treatment())
        }),
        Verb::Migrate { folder, pdfs } => store(context, |client| {
            entail_bin::migrate(client, &folder, settings, pdfs.treatment())
        }),
        Verb::Fetch { paths, original } => fetch(context, &survey(paths)?, cache, original),
        Verb::Status { paths, original } => status(context, &survey(paths)?, cache, original),
        Verb::Evict { paths } => {
            let survey = survey(paths)?;
            let (report, cost) =
                context.as_client(|client| entail_bin::evict(client, survey, cache))?;
            tell(context, &report, Some(cost), &report.problems, || {
                format!("Evicted {}, {}.", count(report.objects, "object"), size(report.bytes))
            })
        }
        Verb::Verify { paths } => {
            let survey = survey(paths)?;
            let (report, cost) = context.as_client(|client| entail_bin::verify(client, survey))?;
            print::notes("not migrated:", &report.not_migrated);
            tell(context, &report, Some(cost), &report.problems, || {
                format!("On tape: the binaries of {}.", count(report.verified, "wrapper"))
            })
        }
    }
}
