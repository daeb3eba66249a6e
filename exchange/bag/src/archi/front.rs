//! The files at the front of a tape, which say what is on it.

use std::collections::BTreeMap;

use entail_codec::entry::EntryPath;
use entail_ltfs::NewVolume;
use entail_wave::RawMedium;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    UNDETERMINED, label,
    tape::{MANIFEST, README, REPEATED},
};
use crate::{export::SourceBag, json::pretty, report::shown};

/// A tape of other bags is no ARCHI tape, and must not look like one.
const PLAIN_README: &str = "README.txt";
pub const NAMES: [&str; 3] = [README, MANIFEST, PLAIN_README];

/// What only the archivist can say of a tape. What is not given is marked as undetermined.
#[derive(Default)]
pub struct TapeFacts {
    pub title: Option<String>,
    pub series: Option<String>,
    pub agent: Option<String>,
    pub jurisdiction: Option<String>,
    pub rationale: Option<String>,
    pub contact: Option<String>,
}

fn stated(fact: &Option<String>) -> &str {
    fact.as_deref().map(str::trim).filter(|text| !text.is_empty()).unwrap_or(UNDETERMINED)
}

pub fn files(
    volume: &NewVolume,
    medium: &RawMedium,
    bags: &[&SourceBag<'_>],
    facts: &TapeFacts,
) -> Vec<(&'static str, String)> {
    if !bags.iter().all(|bag| bag.is_archi) {
        return vec![(PLAIN_README, readme(volume, bags, facts, ""))];
    }
    let more = format!(
        "Each holds one released machine-learning model, and its ARCHI/README.txt explains it.\n\
         {MANIFEST} lists the bags, each with the SHA-256 of its tagmanifest-sha256.txt.\n"
    );
    vec![
        (README, readme(volume, bags, facts, &more)),
        (MANIFEST, pretty(&manifest(volume, medium, bags, facts))),
    ]
}

fn readme(volume: &NewVolume, bags: &[&SourceBag<'_>], facts: &TapeFacts, more: &str) -> String {
    let line = |bag: &&SourceBag<'_>| {
        let about = bag.info.get(label::DESCRIPTION).map(|text| format!(": {}", shown(text)));
        format!(
            "  {}/ ({} files, {} bytes){}\n",
            shown(&bag.name),
            bag.files,
            bag.payload_bytes,
            about.unwrap_or_default()
        )
    };
    let of_bags = bags.iter().filter_map(|bag| bag.info.get(label::CONTACT)).unique().join(", ");
    let contact =
        facts.contact.clone().or((!of_bags.is_empty()).then(|| of_bags + " (from the bags)"));
    format!(
        "{}\n\nThis tape is an LTFS volume, and nothing on it is encrypted. Each folder at its root is a whole\n\
         BagIt bag (RFC 8493), which can be copied and checked without the others.\n{more}\n{}\n\
         Why these were chosen: {}\nWritten: {}\nContact: {}\n",
        volume.name,
        String::from_iter(bags.iter().map(line)),
        stated(&facts.rationale),
        crate::today(),
        stated(&contact),
    )
}

fn manifest(
    volume: &NewVolume,
    medium: &RawMedium,
    bags: &[&SourceBag<'_>],
    facts: &TapeFacts,
) -> Value {
    let entry = |bag: &&SourceBag<'_>| {
        let digest = hex::encode(&bag.sha256[&EntryPath(b"tagmanifest-sha256.txt".into())]);
        let mut entry = json!({ "path": bag.name, "bag_root_digest": format!("sha256:{digest}") });
        REPEATED.iter().for_each(|(key, label)| entry[key] = json!(bag.info.get(label)));
        entry
    };
    let tally =
        |label| BTreeMap::from_iter(bags.iter().filter_map(|bag| bag.info.get(label)).counts());
    let (payload_bytes, capacity) =
        (bags.iter().map(|bag| bag.payload_bytes).sum::<u64>(), medium.capacity_bytes);
    json!({
        "schema": "archi-tape/0.1",
        "tape_id": format!("urn:uuid:{}", volume.uuid),
        "tape_title": volume.name,
        "series": stated(&facts.series),
        "medium": { "type": medium.media, "native_capacity_bytes": capacity, "ltfs": true },
        "written": {
            "date": crate::today(), "agent": stated(&facts.agent), "host_jurisdiction": stated(&facts.jurisdiction),
        },
        "selection_rationale": stated(&facts.rationale),
        "bags": Vec::from_iter(bags.iter().map(entry)),
        "rollup": {
            "bag_count": bags.len(),
            "total_payload_bytes": payload_bytes,
            "cartridge_used_fraction": (payload_bytes as f64 / capacity as f64 * 1e4).round() / 1e4,
            "free_bytes": capacity.saturating_sub(payload_bytes),
            "license_classes": tally(label::LICENSE_CLASS),
            "origin_jurisdictions": tally(label::JURISDICTION),
        },
    })
}
