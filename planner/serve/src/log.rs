//! The log of operators' actions. Each entry's hash covers the one before it.
//!
//! It is in clear and outlives every redaction, so it takes only fields that are known to name no
//! path, selector, consent unit or digest.

use entail_api::Result;
use entail_codec::order::Hash;
use entail_planner::{Store, admin::LogRow};
use entail_remote::admin::{LogCheck, LogEntry};
use jiff::Timestamp;
use serde_json::Value;

const PAGE_ENTRIES: i64 = 5000;
const FIELD_BYTES: usize = 4096;
const FIELDS: &str = "actor approvers compute_only custodians decision derivation force institution jurisdictions loci locus min_cell \
    point purpose scope site threshold visibility affinity barcode barcodes citation class code collection collections domain \
    drive erase expires from holder hosts id into lease limit mark media name offsite older_than op \
    partial pool regroup repack retention rights role share_across_units sparse version versions";

pub(crate) fn detail(request: &Value) -> Value {
    let given =
        |value: &Value| !(value.is_null() || *value == false || *value == Value::Array(vec![]));
    let fields = FIELDS.split(' ').filter_map(|name| {
        let value = request.get(name).filter(|value| given(value))?;
        let fits = value.to_string().len() <= FIELD_BYTES;
        Some((name.to_owned(), if fits { value.clone() } else { "(too long)".into() }))
    });
    Value::Object(fields.collect())
}

fn origin(store: &Store) -> Hash {
    Hash::of(&("entail log", store.archive()))
}

fn seal(before: &str, row: &LogRow) -> Hash {
    Hash::of(&(before, row.number, row.time, &row.actor, &row.action, &row.detail))
}

/// Returns the entry's number.
pub fn append(store: &Store, actor: &str, action: &str, detail: &Value) -> Result<i64> {
    let LogRow { number, hash, .. } = store.catalogue.transaction(|db| {
        let (last, before) = db.log_head()?.unwrap_or((0, origin(store).to_string()));
        let mut row = LogRow {
            number: last + 1,
            time: Timestamp::now().as_second(),
            actor: actor.to_owned(),
            action: action.to_owned(),
            detail: detail.to_string(),
            hash: String::new(),
        };
        row.hash = seal(&before, &row).to_string();
        db.add_to_log(&row).map(|()| row)
    })?;
    // This copy of the hash is out of reach of whoever can rewrite the database.
    tracing::info!(number, actor, action, hash, "logged");
    Ok(number)
}

pub(crate) fn page(store: &Store, after: i64) -> Result<Vec<LogEntry>> {
    let entry = |LogRow { number, time, actor, action, detail, hash }| {
        let time = Timestamp::from_second(time).unwrap_or_default();
        LogEntry { number, time, actor, action, detail, hash }
    };
    Ok(store.catalogue.db().log(after, PAGE_ENTRIES)?.into_iter().map(entry).collect())
}

pub(crate) fn verify(store: &Store, mut anchor: Option<Hash>) -> Result<LogCheck> {
    let (mut entries, mut head) = (0, origin(store));
    let problem = 'pages: loop {
        anchor.take_if(|anchor| *anchor == head);
        let rows = store.catalogue.db().log(entries, PAGE_ENTRIES)?;
        if rows.is_empty() {
            let lost =
                "the anchor is not in the chain: the log has been cut short or written again";
            break anchor.map(|_| lost.to_owned());
        }
        for row in rows {
            let hash = seal(&head.to_string(), &row);
            if row.number != entries + 1 || row.hash != hash.to_string() {
                break 'pages Some(format!("entry {} has been changed or removed", entries + 1));
            }
            anchor.take_if(|anchor| *anchor == hash);
            (entries, head) = (row.number, hash);
        }
    };
    Ok(LogCheck { entries, head, problem })
}
