//! Finds the drives and pairs each with its place in the changer, by serial number or by trial, and
//! never by device order.

use std::sync::Arc;

use entail_device::{Bus, Changer, Drive, DriveOptions, Element, ElementKind, Fault, Identity};
use entail_wave::Failure;
use serde::Serialize;

use crate::{
    Settings, node_failure,
    robot::{Robot, holds},
    roster::Roster,
};

pub struct Equipment {
    pub robot: Option<Robot>,
    /// With each one's address in the changer.
    pub drives: Vec<(Drive, Option<u16>)>,
    /// The serial numbers of drives that cannot be used, and why.
    pub absent: Vec<(String, String)>,
    pub roster: Roster,
}

pub fn element_of(elements: &[Element], serial: &str) -> Option<u16> {
    let reports = |element: &&Element| element.drive_serial.as_deref() == Some(serial);
    elements.iter().find(reports).map(|element| element.address)
}

/// The drive elements with no serial number, or with one cut short, as tgt cuts its last.
fn unnamed(elements: &[Element], drives: &[Identity]) -> Vec<u16> {
    let named: Vec<_> =
        drives.iter().filter_map(|drive| element_of(elements, &drive.serial)).collect();
    let is_stump = |reported: &str| drives.iter().any(|drive| drive.serial.starts_with(reported));
    (elements.iter())
        .filter(|element| element.kind == ElementKind::Drive && !named.contains(&element.address))
        .filter(|element| element.drive_serial.as_deref().is_none_or(is_stump))
        .map(|element| element.address)
        .collect()
}

pub fn connect(bus: &Arc<dyn Bus>, settings: &Settings) -> Result<Equipment, Failure> {
    let roster = Roster::open(settings.state.clone())?;
    let open_robot =
        |serial: &String| Robot::new(Changer::open(bus.clone(), serial).map_err(node_failure)?);
    let mut robot = settings.changer.as_ref().map(open_robot).transpose()?;
    let on_bus = entail_device::scan(&**bus).map_err(node_failure)?.drives;
    let elements = robot.as_ref().map(|robot| robot.elements.clone()).unwrap_or_default();
    let mut spare = unnamed(&elements, &on_bus);
    let mut serials = settings.drives.clone();
    if serials.is_empty() {
        let inside = |drive: &&Identity| {
            robot.is_none() || !spare.is_empty() || element_of(&elements, &drive.serial).is_some()
        };
        serials = on_bus.iter().filter(inside).map(|drive| drive.serial.clone()).collect();
    }

    // The key is the archive's, so whichever host has the archive takes over from one that died.
    let reservation_key = u64::from_be_bytes(std::array::from_fn(|i| settings.archive.0[i])) | 1;
    let (mut drives, mut absent) = (Vec::new(), Vec::new());
    for serial in serials {
        let open = if settings.take_over.contains(&serial) { Drive::preempt } else { Drive::open };
        match open(bus.clone(), &serial, DriveOptions { reservation_key, append_only: true }) {
            Ok(drive) if drive.max_record_bytes() < settings.block_size.record_bytes() => {
                let most_bytes = drive.max_record_bytes();
                let reason = format!(
                    "drive {serial} takes records of {most_bytes} bytes at most; run 'entail doctor'"
                );
                absent.push((serial, reason));
            }
            Ok(drive) => {
                let remembered = roster.drive(&serial).element.filter(|at| spare.contains(at));
                let element = element_of(&elements, &serial).or(remembered);
                spare.retain(|&at| Some(at) != element);
                drives.push((drive, element));
            }
            Err(error) if error.fault() == Fault::Reserved => {
                let mend =
                    format!("if that host is dead, run 'entail drive resume {serial} --take'");
                absent.push((serial, format!("{error}; {mend}")));
            }
            Err(error) => absent.push((serial, error.to_string())),
        }
    }
    if let Some(robot) = &mut robot {
        robot.empty_picker()?;
        if drives.iter().any(|(_, element)| element.is_none()) {
            pair_by_trial(robot, &mut drives, &spare, settings, &roster)?;
        }
        for (drive, _) in drives.extract_if(.., |(_, element)| element.is_none()) {
            let serial = drive.identity().serial.clone();
            absent.push((serial.clone(), format!("drive {serial} was not found in the changer")));
        }
    }
    absent.iter().for_each(|(_, reason)| tracing::warn!("{reason}"));
    Ok(Equipment { robot, drives, absent, roster })
}

/// Moves one of our cartridges to each unnamed element, and sees which drive gets it.
fn pair_by_trial(
    robot: &mut Robot,
    drives: &mut [(Drive, Option<u16>)],
    elements: &[u16],
    settings: &Settings,
    roster: &Roster,
) -> Result<(), Failure> {
    let mut unpaired: Vec<_> = drives.iter_mut().filter(|(_, element)| element.is_none()).collect();
    for (drive, _) in &mut unpaired {
        drive.unload().map_err(node_failure)?;
    }
    let ours = |element: &Element| holds(element).filter(|barcode| settings.pool.contains(barcode));
    for &address in elements {
        if robot.at(address).and_then(ours).is_some() {
            // A drive of another host keeps its cartridge, and is then passed over.
            robot.stow(address).ok();
        }
    }
    // A drive that still shows a cartridge would answer to every trial.
    unpaired.retain_mut(|(drive, _)| drive.has_cartridge().is_ok_and(|has| !has));
    for &address in elements {
        let Some(probe) = robot.full(ElementKind::Slot).find_map(ours) else { break };
        if unpaired.is_empty() || robot.at(address).is_some_and(|element| element.full) {
            continue;
        }
        robot.fetch(&probe, address)?;
        let loaded = |(drive, _): &mut &mut (Drive, Option<u16>)| {
            (0..10).any(|_| {
                drive.has_cartridge().is_ok_and(|has| has) || {
                    drive.sleep(std::time::Duration::from_millis(500));
                    false
                }
            })
        };
        if let Some(at) = unpaired.iter_mut().position(loaded) {
            let (drive, element) = unpaired.remove(at);
            *element = Some(address);
            roster.update_drive(&drive.identity().serial, |record| record.element = Some(address));
            drive.unload().map_err(node_failure)?;
        }
        robot.stow(address)?;
    }
    Ok(())
}

/// What is attached to this machine. Nothing is moved or reserved to find out.
#[derive(Debug, Default, Serialize)]
pub struct Survey {
    pub libraries: Vec<SurveyedLibrary>,
    pub lone_drives: Vec<Identity>,
    pub problems: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct SurveyedLibrary {
    pub changer: Identity,
    pub drives: Vec<Identity>,
    /// The changer does not name all its drives, so some of these may turn out not to be its own.
    pub by_trial: bool,
    pub barcodes: Vec<String>,
}

pub fn survey(bus: &Arc<dyn Bus>) -> Result<Survey, Failure> {
    let scan = entail_device::scan(&**bus).map_err(node_failure)?;
    let problems = scan.problems.iter().map(ToString::to_string).collect();
    let mut survey = Survey { libraries: Vec::new(), lone_drives: scan.drives.clone(), problems };
    for changer in scan.changers {
        match Changer::open(bus.clone(), &changer.serial).and_then(|mut open| open.inventory()) {
            Ok(elements) => {
                let inside = |drive: &mut Identity| element_of(&elements, &drive.serial).is_some();
                let data = |barcode: &String| !entail_device::is_cleaning_barcode(barcode);
                survey.libraries.push(SurveyedLibrary {
                    changer,
                    drives: survey.lone_drives.extract_if(.., inside).collect(),
                    by_trial: !unnamed(&elements, &scan.drives).is_empty(),
                    barcodes: elements.into_iter().filter_map(|e| e.barcode).filter(data).collect(),
                });
            }
            Err(error) => survey.problems.push(error.to_string()),
        }
    }
    if let Some(library) = survey.libraries.iter_mut().find(|library| library.by_trial) {
        library.drives.append(&mut survey.lone_drives);
    }
    Ok(survey)
}
