//! The modelled cost of replacing one full cartridge.

use entail_order::Media;
use entail_policy::Plant;

use crate::kit::{GIB, heading, row};

pub fn run() -> anyhow::Result<()> {
    heading(
        "Drive-hours to rebuild a full LTO-9 cartridge (modelled), beside streaming k in and one out",
    );
    for (k, drives, stage_gib) in
        [(2, 4, 1024), (2, 4, 128), (2, 1, 1024), (10, 14, 1024), (10, 4, 1024)]
    {
        let plant = Plant::published(drives, Media::Lto9, 256 << 10);
        let hours = entail_planner::rebuilding(&plant, k, stage_gib * GIB).drive_hours;
        let one =
            Media::Lto9.capacity_bytes() as f64 / Media::Lto9.native_bytes_per_s() as f64 / 3600.0;
        let beside = format!(
            "{:.1}, or {:.1} with the read-back",
            (k + 1) as f64 * one,
            (k + 2) as f64 * one
        );
        row(
            &format!("k = {k}, {drives} drives, a stage of {stage_gib} GiB"),
            &format!("{hours:.1}"),
            &beside,
            None,
        );
    }
    Ok(())
}
