//! An operator's verbs, and the drives' health.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use entail_device::{ElementKind, is_cleaning_barcode, scsi::tape_alert::HARDWARE_A};
use entail_sim::{Effect, Injection, Library, Trigger};
use serde_json::Value;

use super::home::{Home, items, number};
use crate::{
    report::{or_skip, skip_unless},
    site::Site,
    tool::{said, succeed},
};

/// They measure the machine, which in an emulator is slow or small.
const ADVISORY_CHECKS: [&str; 2] = ["stage speed", "CPU pinning"];

fn one_cartridge(site: &Site) -> Result<Home> {
    Home::new(site, "2+1", &site.options.scratch[..1])
}

fn self_test_on(home: &Home, serial: &str) -> Result<Value> {
    home.json(&["drive", "test", serial, &home.pool[0], "--erase", "--size", "4MiB"])
}

pub fn scan(site: &Site) -> Result<String> {
    let (home, simulated) = (one_cartridge(site)?, site.options.simulate.then_some("--simulated"));
    let printed = succeed(home.command(&["library", "scan"]).args(simulated))?.stdout;
    let config: toml::Table = String::from_utf8(printed)?.parse()?;
    let library = serde_json::to_value(config.get("library"))?;
    ensure!(library["changer"] == *site.changer, "it proposes {library}");
    let drives = items(&library["drives"])?;
    let missed = site.options.drives.iter().find(|serial| !drives.iter().any(|d| d == *serial));
    ensure!(missed.is_none(), "{missed:?} is not in {library}");
    Ok(format!("its configuration has the changer and {} drives", drives.len()))
}

pub fn doctor(site: &Site) -> Result<String> {
    let output = one_cartridge(site)?.command(&["doctor", "--json"]).output()?;
    let findings: Value = serde_json::from_slice(&output.stdout).with_context(|| said(&output))?;
    let findings = items(&findings)?;
    ensure!(findings.iter().any(|finding| finding["name"] == "drives"), "{findings:?}");
    let mut seen = format!("{} findings", findings.len());
    for finding in findings.iter().filter(|finding| finding["ok"] != true) {
        ensure!(ADVISORY_CHECKS.iter().any(|name| finding["name"] == *name), "{finding}");
        seen += &format!("; advice on {}", finding["name"]);
    }
    Ok(seen)
}

pub fn label(site: &Site) -> Result<String> {
    let (ours, theirs) = (one_cartridge(site)?, one_cartridge(site)?);
    let barcode = &ours.pool[0];
    ours.json(&["cartridge", "label", barcode, "--erase"])?;
    theirs.refuses(&["cartridge", "label", barcode], "another archive")?;
    let shown = ours.json(&["cartridge", "show", barcode, "--load"])?.to_string();
    ensure!(shown.contains("of this archive"), "after a refused label: {shown}");
    Ok(format!("{barcode} keeps its label when another archive asks for it"))
}

pub fn self_test(site: &Site) -> Result<String> {
    let home = one_cartridge(site)?;
    for serial in &site.options.drives {
        let report = self_test_on(&home, serial)?;
        ensure!(number(&report, "bytes")? >= 4 << 20, "{report}");
    }
    Ok(format!("{} drives", site.options.drives.len()))
}

fn raise(site: &Site, serial: &str, flag: u8) -> Result<()> {
    if site.options.simulate && site.options.alert_command.is_none() {
        let alert = Injection::new(Effect::TapeAlert { flag }, Trigger::AfterWrites(0));
        return Ok(Library::open(&site.simulator())?.inject(alert.on_drive(serial))?);
    }
    let script = or_skip(site.options.alert_command.as_ref(), "needs --alert-command")?;
    let (decimal, mask) = (flag.to_string(), format!("{:x}", 1u64 << (flag - 1)));
    let variables = [("DRIVE", serial), ("FLAG", &decimal), ("MASK", &mask)];
    succeed(Command::new("sh").args(["-c", script]).envs(variables)).map(drop)
}

fn status_of(home: &Home, serial: &str) -> Result<String> {
    let all = home.json(&["drive", "status"])?;
    let status = items(&all)?.iter().find(|drive| drive["serial"] == serial);
    Ok(status.with_context(|| format!("{serial} is not in {all}"))?.to_string())
}

pub fn tape_alert(site: &Site) -> Result<String> {
    let (home, serial) = (one_cartridge(site)?, &site.options.drives[0]);
    raise(site, serial, HARDWARE_A)?;
    self_test_on(&home, serial)?;
    let status = status_of(&home, serial)?;
    ensure!(status.contains("fenced") && status.contains("TapeAlert: hardware fault"), "{status}");
    home.json(&["drive", "resume", serial])?;
    self_test_on(&home, serial)?;
    let status = status_of(&home, serial)?;
    ensure!(!status.contains("fenced"), "after it was resumed: {status}");
    Ok(format!("a hardware flag fenced {serial} until it was resumed"))
}

pub fn cleaning(site: &Site) -> Result<String> {
    let cleaner = or_skip(site.options.cleaner.as_ref(), "needs --cleaner")?;
    let mut barcodes = site.inventory()?.into_iter().filter_map(|element| element.barcode);
    let alone = barcodes.all(|barcode| barcode == *cleaner || !is_cleaning_barcode(&barcode));
    skip_unless(alone, "entail might take another of the library's cleaning cartridges")?;
    let (home, serial) = (one_cartridge(site)?, &site.options.drives[0]);
    home.json(&["drive", "clean", serial])?;
    ensure!(site.find(cleaner)?.kind == ElementKind::Slot, "{cleaner} was not put back");
    self_test_on(&home, serial)?;
    Ok(format!("{cleaner} is back in a slot, and {serial} passes its self-test"))
}
