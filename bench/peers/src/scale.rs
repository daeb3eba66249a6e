//! Memory at size, with the default four drives.

use anyhow::Result;

use crate::kit::{Bench, GIB, heading, row};

const LIMIT_MIB: f64 = 512.0;

fn peak(bench: &Bench, what: &str, command: &str) -> Result<()> {
    let report =
        bench.sh(&format!("env time -f '%M %e' -o peak {command} >/dev/null; cat peak"))?;
    let (kib, seconds) = report.trim().split_once(' ').unwrap_or_default();
    let mib = kib.parse::<f64>()? / 1024.0;
    row(
        what,
        &format!("{mib:.0} MiB resident, {seconds} s"),
        "",
        Some(("512 MiB", mib < LIMIT_MIB)),
    );
    Ok(())
}

pub fn huge(bench: &Bench) -> Result<()> {
    bench.files("source", 1, 20 * GIB..=20 * GIB, 3)?;
    heading("One file of 20 GiB");
    peak(bench, "`archive`", "entail archive source c")?;
    // The recall checks the SHA-256, so the source can make room for the copy.
    bench.sh("rm -r source")?;
    peak(bench, "`recall`", "entail recall c copy")
}

pub fn million(bench: &Bench) -> Result<()> {
    bench.files("source", 1_000_000, 1..=1024, 4)?;
    heading("A million files of 1 to 1,024 bytes");
    peak(bench, "`archive`", "entail archive source c")?;
    let own_s = bench.time(":", "entail archive source c --json >unchanged", 0)?;
    let mounts = &bench.json("cat unchanged")?["mounts"];
    let find_s = bench.time(":", r"find source -printf '%p %s %T@ %C@\n' >/dev/null", 0)?;
    let (measured, beside) =
        (format!("{own_s:.2} s, {mounts} mounts"), format!("`find -printf` {find_s:.2} s"));
    row(
        "`archive`, nothing changed",
        &measured,
        &beside,
        Some(("1.5x its time", own_s <= 1.5 * find_s && mounts == 0)),
    );
    bench.sh("rm -r source")?;
    peak(bench, "`recall`", "entail recall c copy")?;
    bench.sh("rm -r copy home/catalogue")?;
    peak(bench, "`rescue`", "entail rescue")
}
