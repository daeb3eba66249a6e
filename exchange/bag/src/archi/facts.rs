//! The one file that an archivist writes.

use std::collections::BTreeMap;

use entail_api::{Result, failed};
use serde_json::{Map, json};
use toml::{Table, Value};

use super::{
    UNDETERMINED, label, ledger,
    profile::{self, RULES},
};
use crate::{report::shown, tagfile::OXUM};

pub const TEMPLATE: &str = include_str!("../../facts.toml");
const MAX_BYTES: usize = 1 << 20;
const DERIVED: [&str; 4] = [label::BAGGED, OXUM, label::VERSION, label::RESOLUTION];
const NOTES: [&str; 6] =
    ["capture_date", "capture_agent", "review", "rationale", "handling", "signature"];
const COMPONENT_KEYS: [&str; 7] =
    ["status", "path", "external_ref", "evidence", "reason", "review", "note"];

pub type Texts = BTreeMap<String, String>;

#[derive(Debug, Default)]
pub struct Facts {
    /// By label of bag-info.txt.
    pub(super) fields: Texts,
    pub(super) notes: Texts,
    pub(super) components: BTreeMap<String, Texts>,
    pub(super) published_sha256: Texts,
    pub(super) architecture: Map<String, serde_json::Value>,
    pub(super) tokenizer: Map<String, serde_json::Value>,
}

/// `ARCHI-License-Class` and `licence class` are both `license_class`.
pub fn key(name: &str) -> String {
    let name = name.trim().to_lowercase().replace(['-', ' '], "_");
    let name = name.replace("licence", "license").replace("organisation", "organization");
    name.strip_prefix("archi_").map_or(name.clone(), String::from)
}

/// A word of a vocabulary, however it was typed.
fn word(text: &str) -> String {
    text.to_lowercase().replace(['_', ' '], "-")
}

#[derive(Default)]
struct Reading {
    facts: Facts,
    problems: Vec<String>,
}

impl Facts {
    /// The error lists all that is wrong or missing.
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(failed("the limit is 1 MiB"));
        }
        let mut reading = Reading::default();
        let table = text.parse::<Table>().map_err(|e| failed(e.to_string().trim_end()))?;
        for (name, value) in reading.keyed("", Value::Table(table)) {
            reading.take(name, value);
        }
        reading.check();
        let Reading { facts, problems } = reading;
        problems.is_empty().then_some(facts).ok_or_else(|| super::layer::listed(&problems))
    }

    pub(crate) fn has_field(&self, label: &str) -> bool {
        let labels = self.fields.keys().map(String::as_str).chain([profile::IDENTIFIER_LABEL]);
        labels.into_iter().any(|own| own.eq_ignore_ascii_case(label))
    }

    pub(super) fn field(&self, label: &str) -> &str {
        self.fields.get(label).map_or("", String::as_str)
    }

    pub(super) fn note(&self, name: &str) -> Option<&str> {
        self.notes.get(name).map(String::as_str)
    }
}

impl Reading {
    fn table(&mut self, name: &str, value: Value) -> Table {
        let Value::Table(table) = value else {
            self.problems.push(format!("{name} must be a table, under [{name}]"));
            return Table::new();
        };
        table
    }

    fn keyed(&mut self, name: &str, value: Value) -> BTreeMap<String, Value> {
        let mut keyed = BTreeMap::new();
        for (own, value) in self.table(name, value) {
            if keyed.insert(key(&own), value).is_some() {
                self.problems.push(format!("{} is given twice", shown(&key(&own))));
            }
        }
        keyed
    }

    /// `None` if it is empty.
    fn text(&mut self, name: &str, value: Value) -> Option<String> {
        let text = match value {
            Value::String(text) => text.trim().replace("\r\n", "\n"),
            Value::Integer(number) => number.to_string(),
            Value::Datetime(time) => time.to_string(),
            _ => {
                self.problems.push(format!("{} must be text, in quotes", shown(name)));
                return None;
            }
        };
        let is_gap = text.eq_ignore_ascii_case(UNDETERMINED);
        Some(if is_gap { UNDETERMINED.to_owned() } else { text }).filter(|text| !text.is_empty())
    }

    fn take(&mut self, name: String, value: Value) {
        let stated = RULES.fields.iter().filter(|(label, _)| !DERIVED.contains(&label.as_str()));
        match (name.as_str(), stated.into_iter().find(|(label, _)| key(label) == name)) {
            (_, Some((label, rule))) => {
                let Some(mut text) = self.text(&name, value) else { return };
                if !rule.values.is_empty() {
                    text = word(&text);
                } else if label == label::JURISDICTION && text != UNDETERMINED {
                    text = text.to_uppercase();
                }
                let problem = profile::demand(label, &text);
                self.problems.extend(problem.map(|problem| format!("{name} {problem}")));
                self.facts.fields.insert(label.clone(), text);
            }
            (note, _) if NOTES.contains(&note) => {
                let text = self.text(note, value);
                self.facts.notes.extend(text.map(|text| (name, text)));
            }
            ("components", _) => {
                let components = self.keyed(&name, value);
                components.into_iter().for_each(|(name, value)| self.component(name, value));
            }
            ("published_sha256", _) => {
                for (path, digest) in self.table(&name, value) {
                    let digest = self.text(&format!("{name}.{path}"), digest).unwrap_or_default();
                    self.facts.published_sha256.insert(path, digest.to_lowercase());
                }
            }
            ("architecture", _) => self.facts.architecture = self.descriptors(&name, value),
            ("tokenizer", _) => self.facts.tokenizer = self.descriptors(&name, value),
            _ => self.problems.push(format!("{} is no fact; see 'entail bag facts'", shown(&name))),
        }
    }

    fn descriptors(&mut self, name: &str, value: Value) -> Map<String, serde_json::Value> {
        let mut descriptors = Map::new();
        for (key, value) in self.keyed(name, value) {
            let value = match value {
                Value::Integer(number) => Some(json!(number)),
                Value::Float(number) if number.is_finite() => Some(json!(number)),
                Value::Boolean(truth) => Some(json!(truth)),
                Value::Array(list) if list.iter().all(Value::is_str) => Some(json!(list)),
                other => self.text(&format!("{name}.{key}"), other).map(Into::into),
            };
            descriptors.extend(value.map(|value| (key, value)));
        }
        descriptors
    }

    fn component(&mut self, name: String, value: Value) {
        let (full_name, mut component) = (format!("components.{}", shown(&name)), Texts::new());
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            self.problems.push(format!("{full_name} must be named in letters, digits and _"));
        }
        for (key, value) in self.keyed(&full_name, value) {
            if !COMPONENT_KEYS.contains(&key.as_str()) {
                let (key, known) = (shown(&key), COMPONENT_KEYS.join(", "));
                self.problems.push(format!("{full_name} has {key}, which is not one of {known}"));
            } else if let Some(text) = self.text(&format!("{full_name}.{key}"), value) {
                component.insert(key.clone(), if key == "status" { word(&text) } else { text });
            }
        }
        self.facts.components.extend((!component.is_empty()).then_some((name, component)));
    }

    fn check(&mut self) {
        let Self { facts, problems } = self;
        let optional = [&DERIVED[..], &[label::PARAMETERS, label::PRECISION]].concat();
        let needed = RULES.fields.keys().filter(|label| !optional.contains(&label.as_str()));
        let missing = needed.filter(|label| !facts.fields.contains_key(*label)).map(|it| key(it));
        let unnoted = NOTES[..2].iter().filter(|name| facts.note(name).is_none());
        let missing = missing.chain(unnoted.map(|name| name.to_string()));
        problems.extend(missing.map(|name| format!("{name} is missing")));

        let is_time = |text: &str| {
            text.get(..10).is_some_and(profile::is_date)
                && (text.len() == 10
                    || text.parse::<jiff::civil::DateTime>().is_ok()
                    || text.parse::<jiff::Timestamp>().is_ok())
        };
        if let Some(date) =
            facts.note("capture_date").filter(|&it| it != UNDETERMINED && !is_time(it))
        {
            problems.push(format!("capture_date is '{}', but must start YYYY-MM-DD", shown(date)));
        }
        let review = facts.notes.get("review").cloned();
        if review.as_ref().is_some_and(|review| !ledger::has_date(review)) {
            problems.push("review must have its date, as in 'accession review, 2026-06'".into());
        }
        let lacking = match facts.field(label::BASIS) {
            "rights-holder-hash" if facts.published_sha256.is_empty() => Some("[published_sha256]"),
            "rights-holder-signature" if facts.note("signature").is_none() => Some("signature"),
            UNDETERMINED if review.is_none() => Some("review"),
            _ => None,
        };
        let basis = facts.field(label::BASIS);
        problems.extend(
            lacking.map(|what| format!("authenticity_basis is {basis}, and so needs {what}")),
        );
        for (name, component) in &mut facts.components {
            let is_undetermined = component.get("status").is_some_and(|it| it == UNDETERMINED);
            if let Some(review) = review.clone().filter(|_| is_undetermined) {
                component.entry("review".into()).or_insert(review);
            }
            let shortfalls = ledger::shortfalls(|key| component.get(key).map(String::as_str));
            problems.extend(shortfalls.iter().map(|it| format!("components.{} {it}", shown(name))));
        }
    }
}
