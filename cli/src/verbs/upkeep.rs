//! `entail status`, `scrub`, `repair`, `repack` and `flush`.

use anyhow::Result;
use entail_api::verbs::{
    CollectionSafety, Cost, Flush, Repack, Repair, Safety, Scrub, ScrubResult, Status,
};

use crate::{
    context::{Context, complete_if},
    print::{self, count, list, size},
};

fn margins(collections: &[CollectionSafety]) -> String {
    let row = |safety: &CollectionSafety| {
        let CollectionSafety { collection, margin, stripes, stripes_short, stripes_off_policy } =
            safety;
        let margin =
            if *margin < 0 { "DATA LOST".to_owned() } else { count(*margin as u64, "cartridge") };
        [
            collection.clone(),
            margin,
            stripes.to_string(),
            stripes_short.to_string(),
            stripes_off_policy.to_string(),
        ]
    };
    print::table(
        ["COLLECTION", "CAN LOSE", "STRIPES", "SHORT", "OF ANOTHER CODE"],
        collections.iter().map(row),
    )
}

fn lines(safety: &Safety) -> Vec<String> {
    let (stripes, fragments) =
        (count(safety.stripes_short, "stripe"), count(safety.fragments_to_repair, "fragment"));
    let mut lines = vec![match safety.worst_margin {
        None => "Every stripe has its full margin.".to_owned(),
        Some(..0) => format!(
            "DATA MAY BE LOST: of {stripes}, at least one lacks more members than its parity covers; run 'entail repair'.\n\
             'entail check' names the files of a folder that are hit, and 'entail archive --resend' stores them again."
        ),
        Some(margin) => format!(
            "{fragments} of {stripes} must be rebuilt, and the weakest can lose {margin} more; run 'entail repair'."
        ),
    }];
    lines.extend(
        (!safety.collections.is_empty()).then(|| format!("\n{}\n", margins(&safety.collections))),
    );
    lines.extend(
        safety
            .lagging
            .then(|| "The catalogue lags the cartridges; run 'entail catch-up'.".to_owned()),
    );
    let lists = [
        ("Missing", list(&safety.missing)),
        ("Vaulted", list(&safety.vaulted)),
        ("Pick list, which a recall is waiting for", list(&safety.pick_list)),
        ("Offsite copies still in the library", list(&safety.to_vault)),
        ("Libraries that are down", list(&safety.libraries_down)),
    ];
    lines.extend(
        lists
            .iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(title, list)| format!("{title}: {list}.")),
    );
    lines.push(format!(
        "Not yet on tape: {} of unfinished commits, and {}.",
        size(safety.bytes_not_on_tape),
        count(safety.records_not_on_tape, "record")
    ));
    lines.extend(safety.oldest_check.as_ref().map(|(barcode, time)| {
        format!("Longest unchecked: {barcode}, since {}.", print::time(*time))
    }));
    lines.push(format!("{} left.", count(safety.blank_cartridges, "blank cartridge")));
    lines.extend(safety.key_copies.iter().map(|copy| {
        format!("Key file {}: {}.", copy.path, copy.problem.as_deref().unwrap_or("current"))
    }));
    lines.extend(
        (safety.key_copies.len() < 2)
            .then(|| "It has no other copy; 'entail key copy' makes one.".to_owned()),
    );
    lines.extend(
        (safety.orders_pending > 0)
            .then(|| "An order to destroy keys is pending; see 'entail redactions'.".to_owned()),
    );
    lines
}

pub fn status(context: &Context, verb: &Status) -> Result<()> {
    let safety = context.ask(verb)?;
    context.emit(&safety, || lines(&safety).join("\n"))?;
    complete_if(safety.worst_margin.is_none() && !safety.lagging)
}

pub fn scrub(context: &Context, verb: &Scrub) -> Result<()> {
    let results = context.ask(verb)?.0;
    for ScrubResult { barcode, sound, fragments, bytes, problem } in &results {
        let problem = problem.as_ref().map(|problem| format!("; {problem}")).unwrap_or_default();
        print::log(format_args!(
            "{barcode}: {sound} of {} sound, {}{problem}",
            count(*fragments, "fragment"),
            size(*bytes)
        ));
    }
    let damaged = list(
        results
            .iter()
            .filter(|result| result.sound < result.fragments)
            .map(|result| &result.barcode),
    );
    context.emit(&results, || match damaged.is_empty() {
        true => {
            format!("Scrubbed {}, and found no damage.", count(results.len() as u64, "cartridge"))
        }
        false => format!("Not all of {damaged} could be read; run 'entail repair'."),
    })?;
    complete_if(damaged.is_empty())
}

fn cost(
    Cost { read_bytes, written_bytes, cartridges_read, cartridges_written, drive_hours }: &Cost,
) -> String {
    format!(
        "It would read {} from {}, and write {} to {}: {drive_hours:.2} drive-hours (modelled).",
        size(*read_bytes),
        count(*cartridges_read, "cartridge"),
        size(*written_bytes),
        count(*cartridges_written, "cartridge")
    )
}

pub fn repair(context: &Context, verb: &Repair) -> Result<()> {
    let repaired = context.ask(verb)?;
    repaired.reasons.iter().for_each(print::log);
    context.emit(&repaired, || {
        let beyond = match repaired.beyond_repair {
            0 => String::new(),
            failed => format!(" {failed} could not be."),
        };
        let what = format!("{}, {}", count(repaired.fragments, "fragment"), size(repaired.bytes));
        match verb.dry_run {
            true => format!("Dry run: {what} would be rebuilt.{beyond}\n{}", cost(&repaired.cost)),
            false => format!("Rebuilt {what}, verified on tape.{beyond}"),
        }
    })?;
    complete_if(repaired.beyond_repair == 0)
}

pub fn repack(context: &Context, verb: &Repack) -> Result<()> {
    let done = context.ask(verb)?;
    done.problems.iter().for_each(print::log);
    context.emit(&done, || {
        let what = format!(
            "{} moved, and {} written anew",
            count(done.fragments_moved, "fragment"),
            count(done.stripes_rewritten, "stripe")
        );
        let mut lines = vec![if verb.dry_run {
            format!("Dry run: {what}.\n{}", cost(&done.cost))
        } else {
            format!("{what}, verified on tape.")
        }];
        let fates = [
            ("Released, for 'entail cartridge label --erase'", &done.released),
            ("Retired, being WORM", &done.retired),
        ];
        lines.extend(
            fates
                .iter()
                .filter(|(_, barcodes)| !barcodes.is_empty())
                .map(|(fate, barcodes)| format!("{fate}: {}.", list(*barcodes))),
        );
        lines.join("\n")
    })?;
    complete_if(done.problems.is_empty())
}

pub fn flush(context: &Context, verb: &Flush) -> Result<()> {
    let flushed = context.ask(verb)?;
    context.emit(&flushed, || format!("Put {} on tape.", count(flushed.records, "record")))
}
