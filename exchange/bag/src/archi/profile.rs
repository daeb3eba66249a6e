//! Holds a bag to the profile. The lists of fields, values and files come from the document itself.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;

use super::{LEDGER, UNDETERMINED, label, ledger};
use crate::{
    bag::{Bag, TEXT_BYTES},
    json::Document,
    report::{Report, shown},
    store::Kind,
    tagfile::{Info, Version},
};

/// In the form of the BagIt Profiles specification 1.3.0.
pub const PROFILE: &str = include_str!("../../archi-profile-v0.1.json");
pub const IDENTIFIER_LABEL: &str = "BagIt-Profile-Identifier";

#[derive(Deserialize)]
pub struct Profile {
    #[serde(rename = "BagIt-Profile-Info")]
    pub about: BTreeMap<String, String>,
    #[serde(rename = "Bag-Info")]
    pub fields: BTreeMap<String, Rule>,
    #[serde(rename = "Manifests-Required")]
    manifests: Vec<String>,
    #[serde(rename = "Tag-Manifests-Required")]
    tag_manifests: Vec<String>,
    #[serde(rename = "Tag-Files-Required")]
    tag_files: Vec<String>,
}

#[derive(Deserialize)]
pub struct Rule {
    required: bool,
    repeatable: bool,
    #[serde(default)]
    pub values: Vec<String>,
}

pub static RULES: LazyLock<Profile> =
    LazyLock::new(|| serde_json::from_str(PROFILE).expect("the profile is sound"));

pub fn is_declared(info: &Info) -> bool {
    let is_ours = |id: &str| id == RULES.about[IDENTIFIER_LABEL] || id.contains("archi-profile-");
    info.0.iter().any(|field| field.label.to_ascii_uppercase().starts_with("ARCHI-"))
        || info.all(IDENTIFIER_LABEL).any(|field| is_ours(&field.value))
}

/// A year, a month or a day, in the order that nobody misreads.
pub fn is_date(text: &str) -> bool {
    let whole = text.to_owned() + "-01-01".get(text.len().saturating_sub(4)..).unwrap_or_default();
    whole.len() == 10 && whole.as_bytes()[4] == b'-' && whole.parse::<jiff::civil::Date>().is_ok()
}

/// What a field must be, if its value is not that.
pub fn demand(field: &str, value: &str) -> Option<String> {
    let (values, is_gap) = (&RULES.fields.get(field)?.values, value == UNDETERMINED);
    let is_country = matches!(value.len(), 2 | 3) && value.bytes().all(|b| b.is_ascii_uppercase());
    let (holds, needs) = match field {
        _ if !values.is_empty() => (values.iter().any(|it| it == value), values.join(" or ")),
        label::BAGGED => (is_date(value), "YYYY-MM-DD".into()),
        label::RELEASED => (is_gap || is_date(value), "YYYY-MM-DD, or undetermined".into()),
        label::JURISDICTION => (is_gap || is_country, "an ISO 3166 code, or undetermined".into()),
        label::PARAMETERS => (
            is_gap || value.contains(|c: char| c.is_ascii_digit()),
            "a number, a band, or undetermined".into(),
        ),
        label::PRECISION | label::LICENSE => (!value.is_empty(), "given".into()),
        _ => (!value.is_empty() && !is_gap, "given, and cannot be undetermined".into()),
    };
    (!holds).then(|| format!("is '{}', but must be {needs}", shown(value)))
}

pub fn check(bag: &Bag<'_>, version: Version, info: &Info, report: &mut Report) {
    if version != Version::RFC {
        bag.about("bagit.txt", report).fault(1, "ARCHI needs BagIt 1.0");
    }
    if bag.find("fetch.txt").is_some() {
        bag.about("fetch.txt", report).fault(None, "ARCHI does not allow this file");
    }
    let mut about = bag.about("bag-info.txt", report);
    for (name, rule) in &RULES.fields {
        if rule.required && info.get(name).is_none() {
            about.fault(None, format!("ARCHI needs the field {name}"));
        }
        for (number, field) in info.all(name).enumerate() {
            let again = (number > 0 && !rule.repeatable).then(|| "is given again".to_owned());
            if let Some(problem) = again.or_else(|| demand(name, &field.value)) {
                about.fault(field.line, format!("{name} {problem}"));
            }
        }
    }
    let manifests = RULES.manifests.iter().map(|it| format!("manifest-{it}.txt"));
    let tag_manifests = RULES.tag_manifests.iter().map(|it| format!("tagmanifest-{it}.txt"));
    for name in manifests.chain(tag_manifests).chain(RULES.tag_files.iter().cloned()) {
        if bag.kind(&name) != Some(Kind::File) {
            bag.about(&name, report).fault(None, "ARCHI needs this file");
        } else if name.ends_with(".json")
            && let Some(text) = bag.text(&name, TEXT_BYTES, report)
            && let Some(document) = Document::parse(&text, &mut bag.about(&name, report))
            && name == LEDGER
        {
            ledger::check(bag, &text, &document, info, report);
        } else if name == "ARCHI/README.txt" {
            bag.text(&name, TEXT_BYTES, report);
        }
    }
}
