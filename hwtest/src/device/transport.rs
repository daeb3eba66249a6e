//! Commands, replies and data across the bus.

use std::fs;

use anyhow::{Context, Result, ensure};
use entail_device::{Drive, DriveOptions, Fault};

use super::records::{self, RECORD_BYTES};
use crate::{
    report::{or_skip, skip_unless},
    site::{DRIVE_OPTIONS, Site},
    tool::second_opinion,
};

const ALLOW_DIRECT_IO: &str = "/sys/module/sg/parameters/allow_dio";

pub fn identity(site: &Site) -> Result<String> {
    let scan = entail_device::scan(&*site.bus()?)?;
    let drives = site.options.drives.iter().map(|serial| (serial, &scan.drives));
    let mut seen = Vec::new();
    for (serial, list) in drives.chain([(&site.changer, &scan.changers)]) {
        let found = list.iter().find(|device| device.serial == *serial);
        let found = found.with_context(|| format!("the scan missed {serial}"))?;
        let theirs = second_opinion("sg_inq", &found.path, &[])?;
        for (field, ours) in [
            ("Vendor identification:", &found.vendor),
            ("Product identification:", &found.product),
            ("Product revision level:", &found.revision),
            ("Unit serial number:", &found.serial),
        ] {
            let theirs = theirs.lines().find_map(|line| line.trim().strip_prefix(field));
            ensure!(theirs.map(str::trim) == Some(ours), "{field} {ours}, but sg_inq: {theirs:?}");
        }
        seen.push(format!("{} {} {}", found.vendor, found.product, found.revision));
    }
    seen.dedup();
    Ok(format!("as sg_inq has them: {}", seen.join(", ")))
}

pub fn sense(site: &Site) -> Result<String> {
    let loaded = site.drive(&site.options.drives[0])?.load();
    let error = loaded.err().context("an empty drive loaded")?;
    ensure!(error.fault() == Fault::NoCartridge, "{:?}: {error}", error.fault());
    Ok(error.to_string())
}

pub fn reservation(site: &Site) -> Result<String> {
    let serial = &site.options.drives[0];
    let drive = site.drive(serial)?;
    skip_unless(drive.features().reservations, "the drive has no persistent reservations")?;
    let path = drive.identity().path.clone();
    let held = || -> Result<bool> {
        let said = second_opinion("sg_persist", &path, &["--in", "--read-reservation"])?;
        Ok(said.contains(&format!("{:#x}", DRIVE_OPTIONS.reservation_key)))
    };
    ensure!(held()?, "sg_persist does not show our key");
    let rival = DriveOptions { reservation_key: 1, ..DRIVE_OPTIONS };
    let refusal = Drive::open(site.bus()?, serial, rival).err().map(|error| error.fault());
    ensure!(refusal == Some(Fault::Reserved), "another key met {refusal:?}");
    drop(drive);
    ensure!(!held()?, "sg_persist shows our key after the drive was closed");
    Ok("sg_persist sees it taken and released; another key is refused".to_owned())
}

/// sg's buffer is 32 KiB until it is raised, and the longest record claimed must really pass.
pub fn reserved_buffer(site: &Site) -> Result<String> {
    let mut drive = site.mount(&site.options.drives[0])?;
    let longest = drive.max_record_bytes();
    ensure!(longest >= RECORD_BYTES, "records of only {longest} bytes; run 'entail doctor'");
    let record = [records::noise(longest)];
    records::overwrite(&mut drive, &record)?;
    records::expect_last_file(&mut drive, &record)?;
    Ok(format!("the longest record, of {longest} bytes, came back"))
}

/// The kernel says after each record whether it copied it.
pub fn io_mode(site: &Site) -> Result<String> {
    let setting = fs::read_to_string(ALLOW_DIRECT_IO).ok().filter(|_| !site.options.simulate);
    let allowed = or_skip(setting, "this library is not behind the sg driver")?.trim() == "1";
    let mut drive = site.mount(&site.options.drives[0])?;
    let records = records::many(4);
    records::overwrite(&mut drive, &records)?;
    let wrote = drive.features().direct_io;
    records::expect_last_file(&mut drive, &records)?;
    let read = drive.features().direct_io;
    ensure!(
        [wrote, read] == [allowed; 2],
        "direct I/O allowed: {allowed}, taken for writes: {wrote}, taken for reads: {read}"
    );
    Ok(format!("{} I/O both ways", if allowed { "direct" } else { "copied" }))
}
