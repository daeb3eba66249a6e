//! `entail gc` and `entail redact`: the two ways in which data leaves.

use anyhow::Result;
use entail_api::verbs::{Gc, OrderRecord, OrderState, Redact, Redaction, Redactions};

use crate::{
    context::{Context, complete_if},
    print::{self, count},
    recall::selector,
};

const PATHS_SHOWN: usize = 50;

pub fn gc(context: &Context, verb: &Gc) -> Result<()> {
    let collected = context.ask(verb)?;
    collected.spared.iter().for_each(|why| print::log(format_args!("left alone: {why}")));
    context.emit(&collected, || {
        let (expired, freed) = if verb.dry_run { ("Would expire", "would be") } else { ("Expired", "are") };
        let versions = if collected.expired.is_empty() { "no version".to_owned() } else { print::list(&collected.expired) };
        format!("{expired} {versions}. {} {freed} no longer needed; 'entail repack' reclaims their room.", print::size(collected.freed_bytes))
    })
}

fn what(
    Redaction {
        order,
        paths,
        entries,
        objects,
        bytes,
        shared_objects,
        other_entries,
        expired_versions,
        versions,
        extracts,
        promoted,
        ..
    }: &Redaction,
) -> String {
    let mut text: String =
        paths.iter().take(PATHS_SHOWN).map(|path| format!("  {path}\n")).collect();
    if order.files > PATHS_SHOWN as u64 {
        text += &format!("  and {} more\n", order.files - PATHS_SHOWN as u64);
    }
    text += &format!(
        "{} of {}: the keys of {entries} {}, and of {} with {}.\nVersions: {}.\n",
        count(order.files, "file"),
        order.collection,
        if *entries == 1 { "entry" } else { "entries" },
        count(*objects, "object"),
        print::size(*bytes),
        print::list(versions)
    );
    text.extend(extracts.iter().map(|citation| format!("Extract: {citation}\n")));
    text.extend(promoted.iter().map(|(name, files)| {
        format!("Promoted from them: {} of {name}.\n", count(*files, "file"))
    }));
    if *shared_objects > 0 {
        text += &format!(
            "Other files have the same content, so {} will stay readable through them.\n",
            count(*shared_objects, "object")
        );
    }
    if *other_entries > 0 {
        text += &format!(
            "Other content has had these paths, and stays: {}. --prefix takes all that a path has had.\n",
            count(*other_entries, "file")
        );
    }
    if *expired_versions > 0 {
        text += &format!(
            "What is left of {} cannot be searched, and goes too.\n",
            count(*expired_versions, "expired version")
        );
    }
    text
}

pub fn redact(context: &Context, verb: &Redact) -> Result<()> {
    selector(&verb.pick)?;
    let redaction = context.ask(verb)?;
    let OrderRecord { id, state, pending, .. } = &redaction.order;
    context.emit(&redaction, || {
        what(&redaction)
            + &match state {
                OrderState::Preview => format!("Nothing has been destroyed; --yes does it, for good.\nAn approver signs with: entail key approve {id}"),
                OrderState::Pending => format!("Destroyed here, by order {id}.\nIt is PENDING on {}; see 'entail redactions'.", print::list(pending)),
                OrderState::Done => format!("Destroyed, by order {id}."),
            }
            + &if verb.yes {
                format!("\nThe next commit puts the order on tape, or 'entail flush' does now.\nTo show later what it selected, keep this salt: {}", redaction.salt)
            } else {
                String::new()
            }
    })?;
    complete_if(verb.yes)
}

pub fn orders(context: &Context, verb: &Redactions) -> Result<()> {
    let orders = context.ask(verb)?.0;
    let describe = |order: &OrderRecord| {
        let OrderRecord {
            id,
            collection,
            state,
            time,
            authority,
            ordered_by,
            approvers,
            files,
            pending,
            on_tape,
            ..
        } = order;
        let approved =
            (!approvers.is_empty()).then(|| format!(", approved by {}", print::list(approvers)));
        let pending = (!pending.is_empty()).then(|| format!(" on {}", print::list(pending)));
        format!(
            "{id}\n  {} of {collection}, {}, by {}{}\n  Authority: {}\n  {state}{}, and {}on tape",
            count(*files, "file"),
            print::time(*time),
            print::text(ordered_by),
            approved.unwrap_or_default(),
            print::text(authority),
            pending.unwrap_or_default(),
            if *on_tape { "" } else { "not yet " }
        )
    };
    context.emit(&orders, || Vec::from_iter(orders.iter().map(describe)).join("\n"))
}
