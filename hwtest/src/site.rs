//! The library under test, and the part of it that the suite may touch.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use entail_device::{Bus, Changer, Drive, DriveOptions, Element, ElementKind, SgBus};
use entail_sim::{Library, Spec};
use tempfile::TempDir;

use crate::Options;

/// Append-only mode would outlast a check, and refuse the next program's writes.
pub const DRIVE_OPTIONS: DriveOptions =
    DriveOptions { reservation_key: 0x6877_7465_7374, append_only: false };
/// How long a drive may take to notice a cartridge, in tenths of a second.
const INSERTION_POLLS: u32 = 50;

pub struct Site {
    pub options: Options,
    pub changer: String,
    pub work: TempDir,
    /// Each of our cartridges, and the slot in which it was found.
    slots: Vec<(String, u16)>,
}

impl Site {
    pub fn open(options: Options) -> Result<Self> {
        let changer = options.changer.clone().unwrap_or_default();
        let mut site = Self { options, changer, work: TempDir::new()?, slots: Vec::new() };
        if site.options.simulate {
            site.simulate()?;
        }
        let (inventory, options) = (site.inventory()?, &site.options);
        let lists = [&options.scratch, &options.small, &options.worm];
        for barcode in lists.into_iter().flatten().chain(&options.cleaner) {
            let found = holder(&inventory, barcode)?;
            ensure!(found.kind == ElementKind::Slot, "put {barcode} in a slot first");
            ensure!(
                site.slots.iter().all(|(known, _)| known != barcode),
                "{barcode} is named twice"
            );
            site.slots.push((barcode.clone(), found.address));
        }
        for serial in &options.drives {
            let loaded = inventory.iter().any(|at| at.full && is_bay_of(at, serial));
            ensure!(!loaded && !site.drive(serial)?.has_cartridge()?, "empty drive {serial} first");
        }
        Ok(site)
    }

    fn simulate(&mut self) -> Result<()> {
        let spec = Spec {
            drives: 3,
            cartridges: 9,
            worm_cartridges: 2,
            cartridge_bytes: Some(self.options.small_mib << 20),
            ..Spec::default()
        };
        let library = Library::create(&self.simulator(), &spec)?;
        let data = |number| format!("E{number:05}L9");
        self.changer = library.changer_serial().context("the simulator has no changer")?;
        self.options.drives = library.drive_serials()?;
        self.options.scratch = (1..=3).map(data).collect();
        self.options.small = (4..=9).map(data).collect();
        self.options.worm = vec!["W00001LZ".to_owned(), "W00002LZ".to_owned()];
        self.options.cleaner = Some("CLN001CU".to_owned());
        Ok(())
    }

    /// The folder of the simulated library.
    pub fn simulator(&self) -> PathBuf {
        self.work.path().join("library")
    }

    pub fn bus(&self) -> Result<Arc<dyn Bus>> {
        Ok(match self.options.simulate {
            true => Library::open(&self.simulator())?.bus(),
            false => Arc::new(SgBus),
        })
    }

    pub fn robot(&self) -> Result<Changer> {
        Ok(Changer::open(self.bus()?, &self.changer)?)
    }

    pub fn drive(&self, serial: &str) -> Result<Drive> {
        Ok(Drive::open(self.bus()?, serial, DRIVE_OPTIONS)?)
    }

    pub fn inventory(&self) -> Result<Vec<Element>> {
        Ok(self.robot()?.inventory()?)
    }

    pub fn find(&self, barcode: &str) -> Result<Element> {
        holder(&self.inventory()?, barcode).cloned()
    }

    pub fn vacancy(&self, kind: ElementKind) -> Result<Option<u16>> {
        let inventory = self.inventory()?;
        Ok(inventory.iter().find(|at| at.kind == kind && !at.full).map(|at| at.address))
    }

    pub fn carry(&self, barcode: &str, to: u16) -> Result<()> {
        Ok(self.robot()?.move_medium(self.find(barcode)?.address, to).map(drop)?)
    }

    /// Loads the first scratch cartridge.
    pub fn mount(&self, serial: &str) -> Result<Drive> {
        self.mount_cartridge(&self.options.scratch[0], serial)
    }

    /// If the changer does not name that drive, as tgt does not its last, each empty drive that it
    /// leaves unnamed is tried.
    pub fn mount_cartridge(&self, barcode: &str, serial: &str) -> Result<Drive> {
        self.tidy()?;
        let mut bays = self.inventory()?;
        match bays.iter().any(|at| is_bay_of(at, serial)) {
            true => bays.retain(|at| is_bay_of(at, serial)),
            false => bays.retain(|at| at.kind == ElementKind::Drive && at.drive_serial.is_none()),
        }
        for bay in bays.iter().filter(|bay| !bay.full) {
            self.carry(barcode, bay.address)?;
            let mut drive = self.drive(serial)?;
            for _ in 0..INSERTION_POLLS {
                if drive.has_cartridge()? {
                    drive.load()?;
                    return Ok(drive);
                }
                drive.sleep(Duration::from_millis(100));
            }
            drop(drive);
            self.tidy()?;
        }
        bail!("no drive element of the changer leads to drive {serial}")
    }

    /// Puts our cartridges back where they were found.
    pub fn tidy(&self) -> Result<()> {
        let inventory = self.inventory()?;
        for (barcode, slot) in &self.slots {
            let found = holder(&inventory, barcode)?;
            if found.kind == ElementKind::Drive {
                let may_hold = |serial: &&String| {
                    found.drive_serial.as_ref().is_none_or(|named| named == *serial)
                };
                for serial in self.options.drives.iter().filter(may_hold) {
                    self.drive(serial)?.unload()?;
                }
            }
            // A slot that has been taken meanwhile is as good as any other.
            let to = match inventory.iter().any(|at| at.address == *slot && at.full) {
                true if found.kind == ElementKind::Slot => continue,
                true => self.vacancy(ElementKind::Slot)?.context("no slot is empty")?,
                false => *slot,
            };
            self.carry(barcode, to).with_context(|| format!("putting {barcode} back"))?;
        }
        Ok(())
    }
}

pub fn is_bay_of(element: &Element, serial: &str) -> bool {
    element.drive_serial.as_deref() == Some(serial)
}

fn holder<'a>(inventory: &'a [Element], barcode: &str) -> Result<&'a Element> {
    let found = inventory.iter().find(|element| element.barcode.as_deref() == Some(barcode));
    found.with_context(|| format!("cartridge {barcode} is not in the library"))
}
