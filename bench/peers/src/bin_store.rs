//! `entail bin`, beside the programs that do the unavoidable part of its work.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use entail_bin::pdf::GHOSTSCRIPT_OPTIONS;

use crate::kit::{Bench, heading, row};

const WRAPPERS: u64 = 10_000;

/// Up to 16 distinct PDFs of under 600 KiB, the largest that there are.
const GATHER: &str = r#"
mkdir pdfs
find -H found -type f -size -600k \( -name '*.pdf' -o -name '*.pdf.gz' \) -printf '%s %p\n' | sort -rn |
    sed -n '1,16s/^[0-9]* //p' | while read -r path; do
    zcat -f "$path" >one
    mv one "pdfs/$(sha256sum <one | cut -c-16).pdf"
done
ls pdfs | wc -l"#;

pub fn ingest(bench: &Bench, pdfs: &Path) -> Result<()> {
    std::os::unix::fs::symlink(pdfs.canonicalize()?, bench.path("found"))?;
    let count: usize = bench.sh(GATHER)?.trim().parse()?;
    ensure!(
        count >= 8,
        "give --pdfs with 8 PDFs or more, or 'apt install debian-history packaging-tutorial'"
    );
    // Like Entail, it takes the largest first, and reads a copy's text only if the copy is smaller.
    let steps = format!(
        "pdftotext pdfs/$1 out/$1.before; gs {} -sOutputFile=out/$1 pdfs/$1
         if [ $(stat -c%s out/$1) -lt $(stat -c%s pdfs/$1) ]; then pdftotext out/$1 out/$1.after; fi",
        GHOSTSCRIPT_OPTIONS.join(" ")
    );
    fs::write(bench.path("steps"), steps)?;
    let ingest = "entail bin ingest pdfs/* --into corpus --cache cache --json >report";
    let bare_s =
        bench.time("rm -rf out; mkdir out", "ls -S pdfs | xargs -n1 -P$(nproc) sh steps", 0)?;
    let own_s = bench.time("rm -rf home corpus cache; entail init", ingest, 0)?;
    let report = bench.json("cat report")?;
    let stored = report["stored"].as_array().map_or(&[][..], |stored| stored);
    ensure!(stored.len() == count, "not every PDF was stored");
    let megabytes =
        |field| stored.iter().filter_map(|file| file[field].as_f64()).sum::<f64>() / 1e6;
    let optimised = stored.iter().filter(|file| file["optimized"] == true).count();
    let (before, after) = (megabytes("source_bytes"), megabytes("binary_bytes"));
    heading(&format!(
        "{count} PDFs of {before:.1} MB; {optimised} are optimised, which leaves {after:.1} MB"
    ));
    row(
        "`bin ingest`",
        &format!("{own_s:.2} s, {:.2}x", own_s / bare_s),
        &format!("gs and pdftotext on every core {bare_s:.2} s"),
        Some(("1.1x", own_s <= 1.1 * bare_s)),
    );
    Ok(())
}

pub fn verify(bench: &Bench) -> Result<()> {
    bench.files("corpus", WRAPPERS, 4096..=8192, 12)?;
    let body = "A line of the text that was extracted from the binary.\n".repeat(200);
    for file in bench.sh("find corpus -type f")?.lines() {
        let file = bench.path(file);
        let wrapper = format!("---\ntitle: \"A report\"\ntags: [one, two]\n---\n{body}");
        fs::write(file.with_extension("md"), wrapper)?;
        fs::rename(&file, file.with_extension("docx"))?;
    }
    let command = |verb: &str| format!("entail bin {verb} corpus --cache cache --json");
    bench.sh(&command("migrate"))?;
    let again = bench.json(&command("migrate"))?;
    ensure!(again["unchanged"] == WRAPPERS && again["read_bytes"] == 0, "it did the work again");
    ensure!(bench.json(&command("verify"))?["verified"] == WRAPPERS, "not everything verified");
    let grep_s = bench.time("true", "grep -rhm1 --include='*.md' binary_key corpus", 0)?;
    heading("10,000 wrappers, each beside its binary");
    for (what, verb) in [("`bin verify`", "verify"), ("A second `bin migrate`", "migrate")] {
        let own_s = bench.time("true", &command(verb), 0)?;
        let beside = format!("grep for their keys {grep_s:.2} s");
        row(what, &format!("{own_s:.2} s"), &beside, Some(("1 s", own_s < 1.0)));
    }
    Ok(())
}
