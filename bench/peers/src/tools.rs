//! The `entail` command with default settings, beside other tools that encrypt and check.

use anyhow::Result;

use crate::kit::{Bench, MIB, heading, row};

pub fn large(bench: &Bench) -> Result<()> {
    let bytes = bench.files("source", 4, 512 * MIB..=512 * MIB, 1)?;
    contest(bench, "4 files of 512 MiB", bytes, [Some(2.0), Some(2.5), Some(1.5)])
}

pub fn small(bench: &Bench) -> Result<()> {
    let bytes = bench.files("source", 50_000, 1..=8192, 2)?;
    contest(bench, "50,000 files of 1 to 8,192 bytes", bytes, [Some(2.0), Some(2.0), None])
}

/// The targets are speed-ups over restic backup, restic restore, and age into tar.
fn contest(bench: &Bench, title: &str, bytes: u64, targets: [Option<f64>; 3]) -> Result<()> {
    let restore = |script: &str, copy: &str| {
        let seconds = bench.time("rm -rf copy; mkdir copy", script, 2 * bytes)?;
        bench.sh(&format!("diff -r source {copy}")).map(|_| seconds)
    };
    let archive_s = bench.time("rm -rf home; entail init", "entail archive source c", 3 * bytes)?;
    let recall_s = restore("entail recall c copy", "copy")?;
    let lost = bench.json("entail where c . --json")?["data"]
        .as_object()
        .and_then(|data| data.keys().next().cloned());
    bench.sh(&format!("entail sim destroy {}", lost.unwrap_or_default()))?;
    let degraded_s = restore("entail recall c copy", "copy")?;
    let backup = "restic backup --compression off source";
    let backup_s =
        bench.time("rm -rf home copy restic restic-cache; restic init", backup, 3 * bytes)?;
    let restore_s = restore("restic restore latest --target copy", "copy/source")?;
    bench.sh(
        "rm -rf restic; age-keygen -o age.key; tar c source | age -e -i age.key -o source.age",
    )?;
    let age_s = restore("age -d -i age.key source.age | tar x -C copy", "copy/source")?;

    heading(title);
    let rows = [
        ("`archive`", archive_s, "restic backup", backup_s, targets[0]),
        ("`recall`", recall_s, "restic restore", restore_s, targets[1]),
        ("`recall`", recall_s, "age into tar", age_s, targets[2]),
        ("`recall`, a cartridge lost", degraded_s, "restic restore", restore_s, None),
    ];
    for (what, own_s, peer, peer_s, target) in rows {
        let (times, wording) = (peer_s / own_s, format!("{}x", target.unwrap_or_default()));
        let target = target.map(|target| (wording.as_str(), times >= target));
        row(what, &format!("{own_s:.2} s, {times:.1}x"), &format!("{peer} {peer_s:.2} s"), target);
    }
    Ok(())
}
