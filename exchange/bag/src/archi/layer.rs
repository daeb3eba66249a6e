//! The ARCHI/ tag files: the archivist's facts, joined to what the payload tells.

use std::collections::BTreeMap;

use entail_api::{Error, Result, failed, parse_path};
use entail_codec::entry::EntryPath;
use serde_json::{Map, Value, json};

use super::{
    CUSTODIAN, Facts, MODEL_FOLDER, UNDETERMINED,
    facts::{Texts, key},
    label,
    ledger::{self, PRESENT},
    profile::{IDENTIFIER_LABEL, RULES},
    prose,
};
use crate::{
    json::pretty,
    model::{Descriptors, Model},
    payload::Payload,
    report::shown,
};

/// Those that a release is expected to account for, beyond the five that its files may show.
const BEYOND_THE_PAYLOAD: [&str; 4] =
    ["training_data", "training_code", "intermediate_checkpoints", "evaluation_results"];

pub struct Layer<'a> {
    pub(super) facts: &'a Facts,
    model: Model,
    /// Those of bag-info.txt.
    pub fields: Texts,
    pub(super) components: BTreeMap<String, Texts>,
}

pub fn listed(problems: &[String]) -> Error {
    match problems {
        [only] => failed(only),
        _ => failed(format!("{} problems:\n  {}", problems.len(), problems.join("\n  "))),
    }
}

pub fn anchor(component: &str) -> String {
    component.replace('_', "-")
}

fn in_bag(path: &EntryPath) -> String {
    format!("{MODEL_FOLDER}/{}", String::from_utf8_lossy(&path.0))
}

impl<'a> Layer<'a> {
    /// It reads only headers and small files, so a missing fact is found before anything is copied.
    pub fn new(facts: &'a Facts, payload: &Payload<'_>) -> Result<Self> {
        let (model, mut problems) = (Model::survey(payload)?, Vec::new());
        let (mut fields, mut components) = (facts.fields.clone(), facts.components.clone());
        let count = model.parameter_count().map(|count| count.to_string());
        for (label, found) in [(label::PARAMETERS, count), (label::PRECISION, model.precision())] {
            match found {
                _ if fields.contains_key(label) => {}
                Ok(found) => drop(fields.insert(label.into(), found)),
                Err(why) => {
                    problems.push(format!("give {}, or \"{UNDETERMINED}\": {why}", key(label)))
                }
            }
        }
        let mut place = |text: &str, what: &str| {
            let path = parse_path(text.as_bytes()).ok().filter(|path| payload.has(path));
            path.is_none()
                .then(|| problems.push(format!("{what}: the model has no {}", shown(text))));
            path.as_ref().map(in_bag).unwrap_or_default()
        };
        facts.published_sha256.keys().for_each(|path| drop(place(path, "published_sha256")));
        for (name, component) in &mut components {
            if let Some(path) = component.get_mut("path") {
                *path = place(path, &format!("components.{name}"));
            }
        }
        let beyond = BEYOND_THE_PAYLOAD.map(|name| (name, None));
        for (name, found) in model.components().into_iter().chain(beyond) {
            let unfound = "It was not found in the payload, and the review did not establish why.";
            let entries = match (found.as_ref().map(in_bag), facts.note("review")) {
                _ if components.contains_key(name) => continue,
                (Some(path), _) => vec![("status", PRESENT.to_owned()), ("path", path)],
                (None, Some(review)) if name != "weights" => {
                    let entries =
                        [("status", UNDETERMINED), ("review", review), ("reason", unfound)];
                    entries.map(|(key, text)| (key, text.to_owned())).into()
                }
                (None, _) => {
                    let or = if name == "weights" {
                        ""
                    } else {
                        ", or give review to mark it undetermined"
                    };
                    problems.push(format!(
                        "{name} was not found; account for it under [components.{name}]{or}"
                    ));
                    continue;
                }
            };
            let entries = entries.into_iter().map(|(key, text)| (key.to_owned(), text));
            components.insert(name.to_owned(), entries.collect());
        }
        let mut layer = Self { facts, model, fields, components };
        let derived = [
            (label::RESOLUTION, ledger::resolution(!layer.undetermined().is_empty())),
            (label::VERSION, &RULES.about["Version"]),
            (IDENTIFIER_LABEL, &RULES.about[IDENTIFIER_LABEL]),
        ];
        layer.fields.extend(derived.map(|(label, value)| (label.to_owned(), value.to_owned())));
        problems.is_empty().then_some(layer).ok_or_else(|| listed(&problems))
    }

    pub fn undetermined(&self) -> Vec<String> {
        let components = self.components.iter().filter(|(_, it)| it["status"] == UNDETERMINED);
        components.map(|(name, _)| name.clone()).collect()
    }

    /// Each file's name and content. `sha256` gives that of a file of the release.
    pub fn files(&self, sha256: impl Fn(&EntryPath) -> String) -> Result<Vec<(String, String)>> {
        for (path, published) in &self.facts.published_sha256 {
            let found = sha256(&parse_path(path.as_bytes())?);
            if found != *published {
                let (path, published) = (shown(path), shown(published));
                return Err(failed(format!(
                    "{path} has the SHA-256 {found}, but {published} was published"
                )));
            }
        }
        let (model, facts) = (&self.model, self.facts);
        let descriptors = [
            ("MODEL", self.identity(sha256)),
            ("ARCHITECTURE", described(&model.architecture, &facts.architecture)),
            ("TOKENIZER", described(&model.tokenizer, &facts.tokenizer)),
            ("PROVENANCE", self.provenance()),
            ("COMPLETENESS", self.ledger()),
        ];
        let descriptors = descriptors.map(|(name, mut value)| {
            value["schema"] = json!(format!("archi-{}/0.1", name.to_lowercase()));
            value["model_id"] = json!(self.fields[label::MODEL]);
            (format!("ARCHI/{name}.json"), pretty(&value))
        });
        let texts =
            [("ARCHI/README.txt", prose::readme(self)), (CUSTODIAN, prose::custodian(self))];
        Ok(texts
            .map(|(name, text)| (name.to_owned(), text))
            .into_iter()
            .chain(descriptors)
            .collect())
    }

    fn identity(&self, sha256: impl Fn(&EntryPath) -> String) -> Value {
        let files = self.model.weights.iter().map(|file| {
            let (index, shards) = file.shard;
            let mut entry = json!({
                "path": in_bag(&file.path), "role": "weights", "format": file.format, "bytes": file.bytes,
                "shard_index": index, "shard_count": shards, "sha256": sha256(&file.path),
            });
            if let Some(header) = &file.header {
                entry["tensors"] = json!(header.tensors);
                entry["elements_by_type"] = json!(header.elements);
            }
            entry
        });
        let basis = |label| match self.facts.fields.contains_key(label) {
            true => "stated by the archivist",
            false => "counted over every tensor in the weight files' headers",
        };
        let count = &self.fields[label::PARAMETERS];
        json!({
            "family": self.fields[label::FAMILY],
            "parameter_count": count.parse::<u64>().map_or_else(|_| json!(count), |it| json!(it)),
            "parameter_count_basis": basis(label::PARAMETERS),
            "precision": self.fields[label::PRECISION],
            "precision_basis": basis(label::PRECISION),
            "weight_files": Vec::from_iter(files),
        })
    }

    fn provenance(&self) -> Value {
        let (facts, source) = (self.facts, &self.fields[label::SOURCE]);
        // In user@host/path, what follows the @ is no revision.
        let pinned =
            source.rsplit_once('@').filter(|(url, at)| url.contains('/') && !at.contains('/'));
        let (url, revision) = pinned.unwrap_or((source, UNDETERMINED));
        let mut authenticity = json!({
            "basis": self.fields[label::BASIS], "published_sha256": facts.published_sha256,
        });
        for name in ["signature", "review"] {
            facts.note(name).into_iter().for_each(|text| authenticity[name] = json!(text));
        }
        json!({
            "capture": {
                "source": url, "revision": revision,
                "timestamp": facts.note("capture_date"), "agent": facts.note("capture_agent"),
            },
            "bagged": { "date": crate::today(), "software": crate::AGENT },
            "authenticity": authenticity,
        })
    }

    fn ledger(&self) -> Value {
        let mut components = json!(self.components);
        for (name, _) in self.components.iter().filter(|(_, it)| it["status"] != PRESENT) {
            components[name]["custodian_note"] = json!(format!("{CUSTODIAN}#{}", anchor(name)));
        }
        if !self.facts.components.contains_key("weights") {
            let sizes = self.model.weights.iter().map(|file| file.bytes);
            components["weights"]["files"] = json!(sizes.len());
            components["weights"]["bytes"] = json!(sizes.sum::<u64>());
        }
        let resolution = &self.fields[label::RESOLUTION];
        json!({
            "components": components,
            "rollup": { "resolution": resolution, "undetermined": self.undetermined() },
        })
    }
}

/// What neither the payload nor the archivist says is marked, and named under `gaps`.
fn described(found: &Descriptors, stated: &Map<String, Value>) -> Value {
    let (mut record, mut gaps) = (Map::new(), Map::new());
    for (name, value) in &found.values {
        if value.is_none() && !stated.contains_key(*name) {
            gaps.insert(name.to_string(), json!("No file of the release was found to state it."));
        }
        record.insert(name.to_string(), value.clone().unwrap_or(json!(UNDETERMINED)));
    }
    record.extend(stated.clone());
    let mut record = Value::Object(record);
    record["as_released"] = json!(Vec::from_iter(found.files.iter().map(in_bag)));
    record["stated_by_archivist"] = json!(Vec::from_iter(stated.keys()));
    record["gaps"] = Value::Object(gaps);
    record
}
