//! Archiving and recalling.

use std::fs;

use anyhow::{Context, Result, ensure};
use entail_device::{ElementKind, Fault};
use serde_json::Value;

use super::{
    home::{Home, items, number, some},
    tree,
};
use crate::{report::or_skip, site::Site, tool::succeed};

const TREE_BYTES: u64 = 12 << 20;

/// Adds files to the folder `in`, and archives that as the collection `c`.
fn archive(home: &Home, prefix: &str, bytes: u64) -> Result<Vec<String>> {
    let names = tree::fill(&home.path("in"), prefix, bytes)?;
    home.json(&["archive", "in", "c"])?;
    Ok(names)
}

/// Exactly these files must come back. Returns the recall's report.
fn recall(home: &Home, version: &str, options: &[&str], names: &[String]) -> Result<Value> {
    let report = home.json(&[&["recall", version, "out"], options].concat())?;
    tree::compare(&home.path("in"), &home.path("out"), names)?;
    fs::remove_dir_all(home.path("out"))?;
    Ok(report)
}

fn archived(site: &Site) -> Result<(Home, Vec<String>)> {
    let home = Home::erased(site, some(&site.options.scratch, 3, "--scratch")?)?;
    let names = archive(&home, "a", TREE_BYTES)?;
    Ok((home, names))
}

pub fn archive_and_verify(site: &Site) -> Result<String> {
    let (home, first) = archived(site)?;
    let both = [first.clone(), archive(&home, "b", TREE_BYTES / 4)?].concat();
    let report = recall(&home, "c", &[], &both)?;
    ensure!(number(&report, "decoded_bytes")? == 0, "a healthy recall needed parity: {report}");
    recall(&home, "c@1", &[], &first)?;
    home.json(&["check", "in", "c"])?;
    fs::write(home.path("in").join(&first[2]), "changed")?;
    home.refuses(&["check", "in", "c"], &first[2])?;
    Ok(format!("{} files in two versions came back; check notices a changed one", both.len()))
}

pub fn ordered_recall(site: &Site) -> Result<String> {
    let (home, mut names) = archived(site)?;
    let whole: Vec<u8> =
        names.iter().flat_map(|name| fs::read(home.path("in").join(name))).flatten().collect();
    fs::write(home.path("in/whole"), &whole[..whole.len() / 2])?;
    home.json(&["archive", "in", "c"])?;
    let streamed = succeed(&mut home.command(&["cat", "c", "whole"]))?.stdout;
    ensure!(streamed == whole[..whole.len() / 2], "cat gave other bytes, or in another order");

    names.retain(|name| name.ends_with(['3', '7']));
    let report = recall(&home, "c", &["--glob", "a*[37]"], &names)?;
    ensure!(number(&report, "decoded_bytes")? == 0, "a healthy recall needed parity: {report}");
    Ok(format!("{} scattered files, and {} bytes in order by cat", names.len(), streamed.len()))
}

pub fn degraded_recall(site: &Site) -> Result<String> {
    or_skip(site.vacancy(ElementKind::MailSlot)?, "no mail slot is empty")?;
    let (home, names) = archived(site)?;
    let places = home.json(&["where", "c", &names[5]])?;
    let holder = home.pool.iter().find(|barcode| places["data"].get(barcode).is_some());
    let holder = holder.with_context(|| format!("no data cartridge in {places}"))?;
    home.json(&["library", "export", holder])?;
    ensure!(site.find(holder)?.kind == ElementKind::MailSlot, "{holder} is not in a mail slot");
    let decoded_bytes = number(&recall(&home, "c", &[], &names)?, "decoded_bytes")?;
    ensure!(decoded_bytes > 0, "nothing was decoded, though {holder} was away");
    home.json(&["library", "import", holder])?;
    let report = recall(&home, "c", &[], &names)?;
    ensure!(number(&report, "decoded_bytes")? == 0, "{holder} is back, but not read: {report}");
    Ok(format!("{decoded_bytes} bytes decoded without {holder}, and none once it was back"))
}

/// Three cartridges at 2+1 hold less than twice what one does.
pub fn end_of_tape(site: &Site) -> Result<String> {
    let home = Home::erased(site, some(&site.options.small, 6, "--small")?)?;
    let names = archive(&home, "a", (site.options.small_mib << 20) * 9 / 4)?;
    recall(&home, "c", &[], &names)?;
    let list = home.json(&["cartridge", "list"])?;
    let count =
        |state: &str| items(&list).map(|all| all.iter().filter(|c| c["state"] == state).count());
    let (full, open) = (count("full")?, count("open")?);
    ensure!(full > 0 && full + open == home.pool.len(), "{list}");
    Ok(format!("{full} cartridges filled, the archive went on, and all came back"))
}

pub fn worm(site: &Site) -> Result<String> {
    let home = Home::new(site, "1+1", some(&site.options.worm, 2, "--worm")?)?;
    let names = [archive(&home, "a", 2 << 20)?, archive(&home, "b", 2 << 20)?].concat();
    // To another archive they hold nothing of value, so only their kind protects them.
    let other = Home::new(site, "1+1", &home.pool)?;
    other.refuses(&["cartridge", "label", &home.pool[0], "--erase"], "WORM")?;

    let mut drive = site.mount_cartridge(&home.pool[0], &site.options.drives[0])?;
    let overwritten = drive.write_filemarks(1).err().context("the drive overwrote block 0")?;
    ensure!(overwritten.fault() == Fault::Overwrite, "{overwritten}");
    drop(drive);
    site.tidy()?;
    recall(&home, "c", &[], &names)?;
    Ok(format!("two passes came back; an erase was refused, and so was {overwritten}"))
}
