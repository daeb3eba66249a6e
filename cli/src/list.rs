//! `entail ls`, `entail versions` and `entail where`. They read only the catalogue.

use std::io::{BufWriter, Write};

use anyhow::{Result, ensure};
use entail_api::{CollectionName, Selector, Version, VersionRef};
use entail_codec::entry::{Entry, EntryPath, Escaped, Kind};
use jiff::Timestamp;
use serde_json::json;

use crate::{archive::entry_path, context::Context, print, recall::SelectArgs};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "COLLECTION[@VERSION]")]
    version: Option<VersionRef>,
    #[command(flatten)]
    select: SelectArgs,
}

fn version_table(context: &Context, versions: &[Version]) -> Result<()> {
    let row = |version: &Version| {
        let state = if version.committed { "committed" } else { "committing" };
        let Version { collection, version, time, files, bytes, .. } = version;
        [
            collection.clone(),
            version.to_string(),
            state.to_owned(),
            print::time(*time),
            files.to_string(),
            print::size(*bytes),
        ]
    };
    let header = ["COLLECTION", "VERSION", "STATE", "TIME", "FILES", "SIZE"];
    context.emit(&versions, || print::table(header, versions.iter().map(row)))
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let store = context.home()?.store;
    let Some(version) = args.version else { return version_table(context, &store.collections()?) };
    let mut out = BufWriter::new(std::io::stdout().lock());
    let mut separator = "[";
    for entry in store.entries(&version, &args.select.selector()?)?.1 {
        let Entry { path, attributes, kind } = entry?;
        let (name, size, sha256, target) = match &kind {
            _ if path.0.is_empty() => continue,
            Kind::File(content) => ("file", content.size, Some(&content.sha256), None),
            Kind::Symlink(target) => ("symlink", 0, None, Some(Escaped(target).to_string())),
            _ => ("directory", 0, None, None),
        };
        let mtime = Timestamp::new(attributes.mtime.seconds, attributes.mtime.nanoseconds as i32)
            .unwrap_or_default();
        if context.json {
            let (path, mode, sha256) = (path.to_string(), attributes.mode, sha256.map(hex::encode));
            let item = json!({ "path": path, "kind": name, "size": size, "mode": mode, "mtime": mtime, "sha256": sha256, "target": target });
            write!(out, "{}\n{item}", std::mem::replace(&mut separator, ","))?;
        } else {
            let suffix = target.map_or_else(
                || if sha256.is_some() { "" } else { "/" }.to_owned(),
                |target| format!(" -> {target}"),
            );
            writeln!(
                out,
                "{:04o} {size:>13} {} {path}{suffix}",
                attributes.mode,
                print::time(mtime)
            )?;
        }
    }
    if context.json {
        writeln!(out, "{}]", if separator == "[" { "[" } else { "\n" })?;
    }
    Ok(out.flush()?)
}

#[derive(clap::Args)]
pub struct VersionsArgs {
    collection: CollectionName,
}

pub fn versions(context: &Context, args: VersionsArgs) -> Result<()> {
    version_table(context, &context.home()?.store.versions(&args.collection)?)
}

#[derive(clap::Args)]
pub struct WhereArgs {
    #[arg(value_name = "COLLECTION[@VERSION]")]
    version: VersionRef,
    /// A file, or a folder
    #[arg(value_parser = entry_path())]
    path: EntryPath,
}

pub fn whereabouts(context: &Context, WhereArgs { version, path }: WhereArgs) -> Result<()> {
    let store = context.home()?.store;
    let mut entries = store.entries(&version, &Selector::within(path.clone()))?.1.peekable();
    ensure!(entries.peek().is_some(), "{} has no {path}", version.collection);
    let found = store.whereabouts(entries)?;
    let data = found
        .data
        .iter()
        .map(|(barcode, &bytes)| [barcode.to_string(), "data".to_owned(), print::size(bytes)]);
    let rebuild = found
        .rebuild
        .iter()
        .map(|barcode| [barcode.to_string(), "to rebuild it".to_owned(), String::new()]);
    context.emit(&found, || print::table(["BARCODE", "HOLDS", "SIZE"], data.chain(rebuild)))
}
