//! `entail ltfs`, and `entail bag export`.

use std::path::PathBuf;

use anyhow::Result;
use entail_api::{PathText, Selector};
use entail_bag::{ExportOptions, Exported, ExportedVolume, TapeFacts};
use entail_codec::entry::Escaped;
use entail_ltfs::{Cartridge, Entry, Kind, Volume};
use entail_wave::Barcode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::{
    context::{Context, bad_usage, complete_if},
    print::{self, count},
};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the files of an LTFS volume
    List(Part),
    /// Copy the files of an LTFS volume to a folder, in the quickest order
    Import {
        #[command(flatten)]
        part: Part,
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Replace files that are there
        #[arg(long)]
        overwrite: bool,
    },
}

#[derive(clap::Args)]
pub struct Part {
    barcode: Barcode,
    /// Only this file, or this folder and all below it
    #[arg(long, value_name = "P")]
    prefix: Option<PathText>,
    /// Only what matches. Without a /, it matches a name at any depth. May be repeated
    #[arg(long, value_name = "G")]
    glob: Vec<String>,
}

impl Part {
    /// Also returns why the volume's index may not be its last.
    fn with<T>(
        self,
        context: &Context,
        work: impl FnOnce(&Volume<'_>, &Selector) -> entail_api::Result<T>,
    ) -> Result<(T, Vec<String>)> {
        let selector = Selector::new(self.prefix.unwrap_or_default().0, &self.glob);
        let selector = selector.map_err(|error| bad_usage(&error.to_string()))?;
        let ((result, warnings), _) = context.as_client(|client| {
            let cartridge = Cartridge::new(client, self.barcode);
            let volume = Volume::open(&cartridge)?;
            Ok((work(&volume, &selector)?, volume.warnings))
        })?;
        warnings.iter().for_each(|warning| print::log(format_args!("warning: {warning}")));
        Ok((result, warnings))
    }
}

pub fn run(context: &Context, verb: Verb) -> Result<()> {
    let (part, folder, overwrite) = match verb {
        Verb::List(part) => return list(context, part),
        Verb::Import { part, folder, overwrite } => (part, folder, overwrite),
    };
    let (report, warnings) = part.with(context, |volume, selector| {
        entail_ltfs::import(volume, selector, &folder, overwrite)
    })?;
    print::notes("not imported:", &report.problems);
    let mut value = json!(report);
    value["warnings"] = json!(warnings);
    context.emit(&value, || {
        let mut text =
            format!("Imported {}, {}", count(report.files, "file"), print::size(report.bytes));
        if report.present_files > 0 {
            text += &format!("; {} already there", report.present_files);
        }
        if report.with_attributes > 0 {
            text += &format!(
                ". The extended attributes of {} were left out",
                count(report.with_attributes, "path")
            );
        }
        if !report.problems.is_empty() {
            text +=
                &format!(".\nINCOMPLETE: {} failed", count(report.problems.len() as u64, "path"));
        }
        text + "."
    })?;
    complete_if(report.problems.is_empty() && warnings.is_empty())
}

fn list(context: &Context, part: Part) -> Result<()> {
    let ((mut listing, entries), warnings) = part.with(context, |volume, selector| {
        let index = &volume.index;
        let about = json!({
            "name": index.name, "uuid": index.uuid, "version": index.version, "creator": index.creator,
            "generation": index.generation, "block_bytes": volume.label.block_bytes,
        });
        Ok((about, Vec::from_iter(volume.select(selector)?.into_iter().map(|at| index.entries[at].clone()))))
    })?;
    let time =
        |entry: &Entry| jiff::Timestamp::from_second(entry.modified.seconds).unwrap_or_default();
    let describe = |entry: &Entry| {
        let (kind, target) = match &entry.kind {
            Kind::Folder => ("directory", None),
            Kind::File => ("file", None),
            Kind::Symlink(target) => ("symlink", Some(Escaped(target).to_string())),
        };
        json!({ "path": entry.path.to_string(), "kind": kind, "size": entry.bytes, "modified": time(entry), "target": target })
    };
    if context.json {
        (listing["entries"], listing["warnings"]) =
            (entries.iter().map(describe).collect(), json!(warnings));
    }
    let row = |entry: &Entry| {
        let (size, path) = match &entry.kind {
            Kind::Folder => (String::new(), format!("{}/", entry.path)),
            Kind::File => (entry.bytes.to_string(), entry.path.to_string()),
            Kind::Symlink(target) => {
                (String::new(), format!("{} -> {}", entry.path, Escaped(target)))
            }
        };
        format!("{size:>14}  {}  {path}", print::time(time(entry)))
    };
    context.emit(&listing, || Vec::from_iter(entries.iter().map(row)).join("\n"))?;
    complete_if(warnings.is_empty())
}

#[derive(clap::Args)]
pub struct Export {
    #[arg(value_name = "BAG", required = true)]
    bags: Vec<PathBuf>,
    /// The cartridges that may be used, in order. They are written in clear
    #[arg(long, required = true, value_name = "BARCODE", value_delimiter = ',')]
    to: Vec<Barcode>,
    /// Destroy whatever they hold. One with fragments of this archive is refused until a repack has released it
    #[arg(long)]
    erase: bool,
    /// Check the bags and the cartridges, say what would go where, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// The name of each volume [default: its barcode]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// The series that the tapes belong to
    #[arg(long, value_name = "TEXT")]
    series: Option<String>,
    /// Who writes them
    #[arg(long, value_name = "TEXT")]
    agent: Option<String>,
    /// The country in which they are written, such as US
    #[arg(long, value_name = "CODE")]
    jurisdiction: Option<String>,
    /// Why these bags were chosen
    #[arg(long, value_name = "TEXT")]
    rationale: Option<String>,
    /// Whom a finder should write to [default: the bags' own contacts]
    #[arg(long, value_name = "TEXT")]
    contact: Option<String>,
}

pub fn export(context: &Context, args: Export) -> Result<()> {
    let Export { bags, to, erase, dry_run, title, series, agent, jurisdiction, rationale, contact } =
        args;
    let tape = TapeFacts { title, series, agent, jurisdiction, rationale, contact };
    let options = ExportOptions { cartridges: to, erase, dry_run, tape };
    // Each bag keeps its folder open.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).ok();
    // A planner in service logs each write itself.
    if !dry_run && !context.is_remote() {
        context.log_details(
            "bag export",
            &json!({ "barcodes": options.cartridges, "erase": erase }),
        )?;
    }
    let (exported, _) = context.as_client(|client| entail_bag::export(client, &bags, &options))?;
    let Exported { volumes, unused, failure } = &exported;
    let line = |volume: &ExportedVolume| {
        let state = match (dry_run, volume.verified) {
            (true, _) => "would hold",
            (_, true) => "is an LTFS volume, read back and valid, with",
            (_, false) => "is NOT a verified copy of",
        };
        let (bags, size) =
            (print::list(volume.bags.iter().map(|it| print::text(it))), print::size(volume.bytes));
        let faults = String::from_iter(volume.faults.iter().map(|fault| format!("\n  {fault}")));
        format!(
            "{} {state} {bags}: {}, {size}.{faults}",
            volume.barcode,
            count(volume.files, "file")
        )
    };
    let spare = (!unused.is_empty()).then(|| format!("Not needed: {}.", print::list(unused)));
    context.emit(&exported, || Vec::from_iter(volumes.iter().map(line).chain(spare)).join("\n"))?;
    failure.as_ref().map_or(Ok(()), |failure| Err(anyhow::anyhow!("{failure}")))
}
