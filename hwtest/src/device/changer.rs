//! The robot and its inventory.

use anyhow::{Result, ensure};
use entail_device::{ElementKind, Fault};

use crate::{
    report::or_skip,
    site::{Site, is_bay_of},
    tool::second_opinion,
};

/// An element as mtx shows it: its kind, whether it is full, and the barcode.
type Line = (ElementKind, bool, Option<String>);

fn parse_mtx(line: &str) -> Option<Line> {
    let (name, content) = line.trim().split_once(':')?;
    let kind = match name {
        _ if name.starts_with("Data Transfer Element") => ElementKind::Drive,
        _ if name.ends_with("IMPORT/EXPORT") => ElementKind::MailSlot,
        _ if name.starts_with("Storage Element") => ElementKind::Slot,
        _ => return None,
    };
    let tag = content.split_once("VolumeTag").map(|(_, tag)| tag.trim_matches([' ', '=']));
    let full = content.starts_with("Full");
    Some((kind, full, tag.filter(|tag| full && !tag.is_empty()).map(str::to_owned)))
}

/// With a cartridge in a drive, so that each kind of line is compared.
pub fn inventory(site: &Site) -> Result<String> {
    drop(site.mount(&site.options.drives[0])?);
    let status = second_opinion("mtx", &site.robot()?.identity().path, &["status"])?;
    let mut theirs: Vec<Line> = status.lines().filter_map(parse_mtx).collect();
    theirs.sort_by_key(|line| line.0 as u8);
    let elements = site.inventory()?.into_iter().filter(|at| at.kind != ElementKind::Picker);
    let ours: Vec<Line> = elements.map(|at| (at.kind, at.full, at.barcode)).collect();
    ensure!(ours == theirs, "we see {ours:?}, but mtx {theirs:?}");
    Ok(format!("{} elements, as mtx has them", ours.len()))
}

/// Moves a cartridge to an empty element of this kind and back.
fn round_trip(site: &Site, kind: ElementKind) -> Result<String> {
    let barcode = &site.options.scratch[0];
    let from = site.find(barcode)?.address;
    let to = or_skip(site.vacancy(kind)?, &format!("no {kind} is empty"))?;
    let (before, mut robot) = (site.inventory()?, site.robot()?);
    robot.move_medium(from, to)?;
    ensure!(site.find(barcode)?.address == to, "{barcode} is not in {kind} {to}");
    robot.move_medium(to, from)?;
    let mut pairs = before.into_iter().zip(site.inventory()?);
    let changed = pairs.find(|(before, after)| before.barcode != after.barcode);
    ensure!(changed.is_none(), "after the move back: {changed:?}");
    Ok(format!("{barcode} went to {kind} {to} and back"))
}

pub fn moves(site: &Site) -> Result<String> {
    let seen = round_trip(site, ElementKind::Slot)?;
    let [one, other, ..] = &site.options.scratch[..] else { return Ok(seen) };
    let (from, full) = (site.find(one)?.address, site.find(other)?.address);
    let refusal = site.robot()?.move_medium(from, full).err().map(|error| error.fault());
    ensure!(refusal == Some(Fault::DestinationFull), "a move to a full slot met {refusal:?}");
    Ok(format!("{seen}; a full slot refused it"))
}

pub fn mail_slot(site: &Site) -> Result<String> {
    round_trip(site, ElementKind::MailSlot)
}

/// A cartridge sent to a drive's element must turn up in that drive and no other.
pub fn pairing(site: &Site) -> Result<String> {
    let mut seen = Vec::new();
    for serial in &site.options.drives {
        drop(site.mount(serial)?);
        for other in site.options.drives.iter().filter(|other| *other != serial) {
            ensure!(!site.drive(other)?.has_cartridge()?, "{other} has {serial}'s cartridge too");
        }
        let bay = site.find(&site.options.scratch[0])?;
        let by = if is_bay_of(&bay, serial) { "serial number" } else { "trial" };
        seen.push(format!("{serial} at {} by {by}", bay.address));
    }
    Ok(seen.join(", "))
}
