//! The completeness ledger: what each status needs, and whether the bag bears the ledger out.

use std::collections::{BTreeSet, HashMap, HashSet};

use jsonc_parser::ast::{Object, Value};

use super::{CUSTODIAN, LEDGER, UNDETERMINED, label};
use crate::{
    bag::{Bag, TEXT_BYTES},
    json::{self, Document},
    report::{Report, shown},
    tagfile::Info,
};

pub const PRESENT: &str = "present";

pub fn resolution(any_undetermined: bool) -> &'static str {
    if any_undetermined { "unresolved" } else { "resolved" }
}

pub fn has_date(text: &str) -> bool {
    let is_year = |run: &str| run.len() == 4 && (run.starts_with("19") || run.starts_with("20"));
    text.split(|c: char| !c.is_ascii_digit()).any(is_year)
}

/// How a component falls short of the floor for its status.
pub fn shortfalls<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Vec<String> {
    let has = |key: &str| get(key).is_some_and(|text| !text.trim().is_empty());
    let status = get("status").unwrap_or_default();
    let reason = (has("reason"), "a reason");
    let floor = match status {
        PRESENT => vec![(has("path") || has("external_ref"), "a path or an external_ref")],
        "withheld" => vec![(has("evidence"), "evidence of the intent"), reason],
        "not-applicable" | "unrecoverable" => vec![reason],
        UNDETERMINED => {
            vec![(get("review").is_some_and(has_date), "a review with its date"), reason]
        }
        _ => {
            let known = "present, withheld, not-applicable, unrecoverable or undetermined";
            return vec![format!("has the status '{}', which is not {known}", shown(status))];
        }
    };
    let unmet = floor.into_iter().filter(|(is_met, _)| !is_met);
    unmet.map(|(_, what)| format!("is {status}, and so needs {what}")).collect()
}

/// Each `#name`, and each heading that starts with `#`, in lower case with hyphens.
fn anchors(text: &str) -> HashSet<String> {
    let in_name = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    let marked = text.split('#').skip(1).filter_map(|rest| rest.split(|c| !in_name(c)).next());
    let headings = text.lines().filter_map(|line| line.strip_prefix('#')).map(|heading| {
        Vec::from_iter(heading.split(|c| !in_name(c)).filter(|word| !word.is_empty())).join("-")
    });
    let all = marked.map(String::from).chain(headings.map(|heading| heading.to_lowercase()));
    all.filter(|anchor| !anchor.is_empty()).collect()
}

/// Evidence or a review may be a list or an object, and then counts by its text.
fn text<'a>(value: &'a Value<'_>, source: &'a str) -> Option<&'a str> {
    let range = match value {
        Value::StringLit(string) => return Some(&string.value),
        Value::Object(object) if !object.properties.is_empty() => object.range,
        Value::Array(array) if !array.elements.is_empty() => array.range,
        _ => return None,
    };
    source.get(range.start..range.end)
}

pub fn check(bag: &Bag<'_>, source: &str, ledger: &Document<'_>, info: &Info, report: &mut Report) {
    let components = ledger.top.get_object("components").filter(|it| !it.properties.is_empty());
    let Some(components) = components else {
        return bag.about(LEDGER, report).fault(1, "it has no components");
    };
    let narrative = bag.text(CUSTODIAN, TEXT_BYTES, report).unwrap_or_default();
    let anchors = anchors(&narrative);
    let (mut about, mut undetermined) = (bag.about(LEDGER, report), BTreeSet::new());
    for property in &components.properties {
        let name = shown(property.name.as_str());
        let Value::Object(component) = &property.value else {
            if property.value.as_null_keyword().is_none() {
                about.fault(
                    ledger.line(property),
                    format!("{name} must be an object with a status"),
                );
            }
            continue;
        };
        let keys = component.properties.iter();
        let texts: HashMap<_, _> =
            keys.filter_map(|it| Some((it.name.as_str(), text(&it.value, source)?))).collect();
        let get = |key: &str| texts.get(key).copied();
        let line_of = |key| component.get(key).map(|property| ledger.line(property));
        for shortfall in shortfalls(get) {
            about.fault(ledger.line(property), format!("{name} {shortfall}"));
        }
        if get("status") == Some(UNDETERMINED) {
            undetermined.insert(property.name.as_str());
        }
        if let Some(path) = json::text(component, "path").filter(|_| get("status") == Some(PRESENT))
            && bag.find(path.trim_start_matches("./").trim_end_matches('/')).is_none()
        {
            about.fault(
                line_of("path"),
                format!("{name} is at {}, which is not in the bag", shown(path)),
            );
        }
        if let Some(pointer) = get("custodian_note") {
            let (file, anchor) = pointer.split_once('#').unzip();
            let is_narrative = [CUSTODIAN, "CUSTODIAN.txt"].contains(&file.unwrap_or(pointer));
            if !is_narrative || anchor.is_some_and(|anchor| !anchors.contains(anchor)) {
                let message = format!("{} is not an anchor in {CUSTODIAN}", shown(pointer));
                about.fault(line_of("custodian_note"), message);
            }
        }
    }
    let due = resolution(!undetermined.is_empty());
    let rollup = ledger.top.get_object("rollup");
    if let Some(rollup) = rollup.filter(|rollup| !agrees(rollup, due, &undetermined)) {
        about.fault(
            ledger.line(rollup),
            format!("the rollup differs from the components, which are {due}"),
        );
    }
    let models = json::text(&ledger.top, "model_id").zip(info.get(label::MODEL));
    if models.is_some_and(|(own, declared)| own != declared) {
        let line = ledger.top.get("model_id").map(|property| ledger.line(property));
        about.warn(line, format!("model_id differs from {}", label::MODEL));
    }
    let opposite = resolution(undetermined.is_empty());
    for field in info.all(label::RESOLUTION).filter(|field| field.value == opposite) {
        let why =
            undetermined.first().map_or("no component".to_owned(), |it| shown(it).to_string());
        let message = format!("{} must be {due}, since {why} is undetermined", label::RESOLUTION);
        bag.about("bag-info.txt", report).fault(field.line, message);
    }
}

fn agrees(rollup: &Object<'_>, resolution: &str, undetermined: &BTreeSet<&str>) -> bool {
    let listed = rollup.get_array("undetermined").map(|list| {
        BTreeSet::from_iter(list.elements.iter().filter_map(|it| Some(&*it.as_string_lit()?.value)))
    });
    json::text(rollup, "resolution").is_none_or(|own| own == resolution)
        && listed.is_none_or(|listed| listed == *undetermined)
}
