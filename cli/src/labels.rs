//! The labels that `entail archive` gives to files: from flags, and from a manifest.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use entail_client::{Labelling, Scope};
use entail_codec::entry::{EntryPath, Label, Labels, Provenance};
use entail_sheet::{Row, Table};

use crate::manifest::PATH_COLUMNS;

const MAX_LABEL_BYTES: usize = 4096;

#[derive(clap::Args)]
#[group(id = "labels")]
#[command(next_help_heading = "Labels. A file keeps those it had; an empty value removes one")]
pub struct Args {
    /// The consent unit: files that are withdrawn together
    #[arg(long, visible_alias = "consent-unit", value_name = "UNIT")]
    unit: Option<String>,
    /// instrument, curated, agent_derived, external or quarantined
    #[arg(long, visible_alias = "provenance-class", value_name = "CLASS")]
    provenance: Option<String>,
    #[arg(long, value_name = "NAME")]
    author: Option<String>,
    /// One of the splits that the collection has declared
    #[arg(long, value_name = "NAME")]
    split: Option<String>,
    /// Any other attribute. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    attr: Vec<String>,
    /// CSV with a column path, for a file or a folder, and a column for each label
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
}

fn setting(key: String, value: &str) -> Result<(String, String)> {
    ensure!(
        !key.is_empty() && key.len() + value.len() <= MAX_LABEL_BYTES,
        "a label has a name, and at most {MAX_LABEL_BYTES} bytes"
    );
    if key != Label::Class.as_ref() || value.is_empty() {
        return Ok((key, value.to_owned()));
    }
    let class =
        value.parse::<Provenance>().map_err(|choices| anyhow!("{choices}, not {value:?}"))?;
    Ok((key, class.to_string()))
}

/// An empty cell says nothing.
pub fn manifest(text: &str, source: &Path) -> Result<BTreeMap<EntryPath, Vec<(String, String)>>> {
    // A title may have the word "file" in it, but a header has a label beside its path.
    let (table, path) = Table::find_with_others(text, &PATH_COLUMNS)?
        .context("no row names the column path beside a label, such as consent_unit; put that header above the others")?;
    let (line, names) = table.header();
    let keys = Vec::from_iter(names.map(Labels::key));
    if let Some((_, twice)) =
        keys.iter().enumerate().find(|(at, key)| !key.is_empty() && keys[..*at].contains(key))
    {
        bail!("line {line}: two columns are named {twice}; rename one");
    }
    let mut by_path = BTreeMap::new();
    table.parse(|row: &Row| {
        ensure!(!row.cell(path).is_empty(), "it names no file");
        let filled =
            keys.iter().enumerate().filter(|&(at, _)| at != path && !row.cell(at).is_empty());
        let settings = filled
            .map(|(at, key)| setting(key.clone(), row.cell(at)))
            .collect::<Result<Vec<_>>>()?;
        let path = Scope::relative(row.cell(path).as_bytes(), source)
            .map_err(|error| anyhow!("{error}"))?;
        let other = by_path.insert(path.clone(), settings.clone());
        ensure!(
            other.is_none_or(|other| other == settings),
            "{path} is listed twice, with different labels"
        );
        Ok(())
    })?;
    ensure!(!by_path.is_empty(), "it lists no file");
    Ok(by_path)
}

impl Args {
    pub fn labelling(self, source: &Path) -> Result<Labelling> {
        let named = [
            (Label::Unit, self.unit),
            (Label::Class, self.provenance),
            (Label::Author, self.author),
            (Label::Split, self.split),
        ];
        let named = named
            .into_iter()
            .filter_map(|(label, value)| Some(setting(label.to_string(), value?.trim())));
        let other = |attr: &String| {
            let (name, value) = attr.split_once('=').context("--attr takes KEY=VALUE")?;
            setting(Labels::key(name), value.trim())
        };
        let all = self.attr.iter().map(other).chain(named).collect::<Result<_>>();
        let all = all.map_err(|error| crate::bad_usage(&error.to_string()))?;
        let by_path = self
            .manifest
            .map(|file| entail_sheet::load(&file, |text| manifest(text, source)))
            .transpose()?;
        Ok(Labelling { all, by_path: by_path.unwrap_or_default() })
    }
}
