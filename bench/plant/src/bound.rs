//! Drive time that no schedule can beat on a given placement while it meets every deadline.

use std::{collections::BTreeMap, ops::Range};

use entail_policy::{CartridgeId, Lane, without_repeats};

use crate::{archive::OBJECT_BYTES, day::Script, ingest::Protection, stage::K, workload::Ask};

/// Each block streams once, nothing is spent on positioning, and mounts are as few as can be.
pub fn least_drive_s(script: &Script) -> f64 {
    let site = &script.site;
    let mut wanted: BTreeMap<CartridgeId, (Vec<_>, Vec<_>)> = BTreeMap::new();
    for (request, reads) in script.requests.iter().zip(&script.reads) {
        let by_s = if let Lane::Deadline(by_s) = request.lane { by_s } else { f64::INFINITY };
        for extent in reads.iter().flatten() {
            let (extents, windows_s) = wanted.entry(extent.cartridge).or_default();
            extents.push(extent.blocks.clone());
            windows_s.push(request.at_s..by_s);
        }
    }
    let cycle_s = site.cycle_s();
    let reading_s = wanted.into_values().map(|(extents, windows_s)| {
        let blocks: u64 = without_repeats(extents).iter().map(|run| run.end - run.start).sum();
        site.streaming_s(blocks * site.block_bytes) + mounting_s(windows_s, cycle_s)
    });
    let writes = script.requests.iter().filter(|request| matches!(request.ask, Ask::Write { .. }));
    let trips = match script.protection {
        Protection::Parity => 2.0 * (K + 1) as f64 / K as f64,
        Protection::Copies => 2.0,
    };
    reading_s.sum::<f64>() + trips * site.streaming_s(writes.count() as u64 * OBJECT_BYTES)
}

/// Between windows that do not meet, a cartridge is either mounted again or left in its drive.
fn mounting_s(mut windows_s: Vec<Range<f64>>, cycle_s: f64) -> f64 {
    windows_s.sort_by(|a, b| a.end.total_cmp(&b.end));
    let (mut total_s, mut served_s) = (0.0, f64::NEG_INFINITY);
    for window in windows_s {
        if window.start > served_s {
            total_s += cycle_s.min(window.start - served_s);
            served_s = window.end;
        }
    }
    total_s
}
