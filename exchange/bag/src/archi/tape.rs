//! The root of a tape: its manifest, and the four rules that bind that to the bags.

use std::collections::HashSet;

use entail_codec::entry::EntryPath;
use jsonc_parser::ast::Object;

use super::label;
use crate::{
    bag::{Bag, TEXT_BYTES},
    digest::Algorithm,
    json::{self, Document},
    report::{Report, shown},
    store::Kind,
    tagfile::{OXUM, leads_outside},
    validate,
};

pub const MANIFEST: &str = "ARCHIMEDES-TAPE.json";
pub const README: &str = "TAPE-README.txt";
/// What the manifest repeats of each bag's bag-info.txt.
pub const REPEATED: [(&str, &str); 5] = [
    ("model_id", label::MODEL),
    ("payload_oxum", OXUM),
    ("license_class", label::LICENSE_CLASS),
    ("ledger_resolution", label::RESOLUTION),
    ("origin_jurisdiction", label::JURISDICTION),
];

pub fn is_root(top: &Bag<'_>) -> bool {
    [MANIFEST, README].iter().any(|name| top.find(name).is_some())
}

fn root_digest(bag: &Bag<'_>) -> Option<String> {
    let file = &bag.items[bag.find("tagmanifest-sha256.txt")?];
    let digests = bag.store.digests(&[file], &[Algorithm::Sha256]).pop()?.ok()?;
    Some(format!("sha256:{}", digests.hex(Algorithm::Sha256)))
}

pub fn check(top: &Bag<'_>, report: &mut Report) {
    report.tape = true;
    for name in [README, MANIFEST].into_iter().filter(|name| top.find(name).is_none()) {
        top.about(name, report).fault(None, "the root of a tape must have this file");
    }
    top.text(README, TEXT_BYTES, report);
    let Some(text) = top.text(MANIFEST, TEXT_BYTES, report) else { return };
    let Some(manifest) = Document::parse(&text, &mut top.about(MANIFEST, report)) else { return };
    let Some(bags) = manifest.top.get_array("bags") else {
        return top.about(MANIFEST, report).fault(1, "it has no list of bags");
    };
    let mut listed = HashSet::new();
    for entry in &bags.elements {
        let path = entry.as_object().and_then(|entry| json::text(entry, "path"));
        let path = path.unwrap_or_default().trim_start_matches("./").trim_end_matches('/');
        let problem = match entry.as_object() {
            _ if leads_outside(path) => "is not a plain path on the tape",
            _ if top.kind(path) != Some(Kind::Folder) => "is not on the tape",
            Some(entry) if listed.insert(EntryPath(path.into())) => {
                check_bag(top, path, entry, &manifest, report);
                continue;
            }
            _ => "is listed twice",
        };
        let message = format!("the bag '{}' {problem}", shown(path));
        top.about(MANIFEST, report).fault(manifest.line(entry), message);
    }
    let declarations = top.items.iter().filter(|item| item.path.split().1 == b"bagit.txt");
    for folder in declarations.map(|item| item.path.split().0) {
        let ends = (0..=folder.len()).filter(|&at| folder.get(at).is_none_or(|&byte| byte == b'/'));
        if !ends.into_iter().any(|end| listed.contains(&EntryPath(folder[..end].into()))) {
            top.about(folder, report).fault(None, format!("this bag is not in {MANIFEST}"));
        }
    }
    let (rollup, count) = (manifest.top.get_object("rollup"), bags.elements.len());
    let stated = rollup.and_then(|rollup| rollup.get_number("bag_count"));
    if stated.and_then(|stated| stated.value.parse().ok()) != Some(count) {
        let line = stated.map(|it| manifest.line(it)).or(rollup.map(|it| manifest.line(it)));
        top.about(MANIFEST, report).fault(line, format!("rollup.bag_count must be {count}"));
    }
}

fn check_bag(
    top: &Bag<'_>,
    path: &str,
    entry: &Object<'_>,
    manifest: &Document<'_>,
    report: &mut Report,
) {
    let bag = Bag::at(top.store, EntryPath(path.into()));
    let digest = root_digest(&bag);
    let info = validate::check(bag, true, report);
    let line =
        |key| entry.get(key).map_or(manifest.line(entry), |property| manifest.line(property));
    let (mut about, path) = (top.about(MANIFEST, report), shown(path));
    let stated = json::text(entry, "bag_root_digest").unwrap_or_default();
    if let Some(digest) = digest.filter(|digest| !digest.eq_ignore_ascii_case(stated)) {
        about.fault(
            line("bag_root_digest"),
            format!("the bag_root_digest of {path} must be {digest}"),
        );
    }
    for (key, label) in REPEATED {
        if json::text(entry, key).zip(info.get(label)).is_some_and(|(own, bags)| own != bags) {
            about.warn(line(key), format!("{key} differs from the {label} of {path}"));
        }
    }
}
