//! What is under a consent unit must stay withdrawable, and nothing in clear on a tape is.

use std::collections::{BTreeSet, HashMap};

use entail_api::{
    Result, Selector, failed,
    verbs::{Collections, Describe, ask},
};
use entail_client::{Client, call};
use entail_codec::entry::Label;

use super::SourceBag;
use crate::CONSENT_LABEL;

const WHY: &str = "which could never be withdrawn from a tape in clear";

/// A bag made from a version says so itself. Any other's files are looked for by their content, at the
/// head of every branch.
pub fn refuse_consented(client: Client<'_>, bags: &[SourceBag<'_>]) -> Result<()> {
    if let Some(bag) = bags.iter().find(|bag| bag.info.get(CONSENT_LABEL).is_some()) {
        return Err(failed(format!(
            "{} was made from files under a consent unit, {WHY}",
            bag.name
        )));
    }
    let files = bags
        .iter()
        .flat_map(|bag| bag.sha256.iter().map(move |(path, sum)| (&sum[..], (bag, path))));
    let (files, call) = (HashMap::<_, _>::from_iter(files), call(client.cancel));
    for newest in ask(client.planner, &Collections {}, &call)?.0 {
        let collection = &newest.collection;
        let branches =
            ask(client.planner, &Describe { collection: collection.parse()? }, &call)?.branches;
        for head in BTreeSet::from_iter(branches.iter().filter_map(|branch| branch.head)) {
            let version = format!("{collection}@{head}");
            for entry in client.planner.entries(&version.parse()?, &Selector::default())?.1 {
                let entry = client.cancel.check().map(|()| entry)??;
                let consented = entry
                    .content()
                    .filter(|it| it.size > 0 && entry.labels.get(Label::Unit).is_some());
                if let Some((bag, path)) =
                    consented.and_then(|content| files.get(&content.sha256[..]))
                {
                    let (own, other) = (bag.on_tape(path), &entry.path);
                    return Err(failed(format!(
                        "{own} is {other} of {version}, under a consent unit, {WHY}"
                    )));
                }
            }
        }
    }
    Ok(())
}
