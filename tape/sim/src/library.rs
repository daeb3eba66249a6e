//! The library as its owner sees it: making one, and doing to it what hands and accidents do.

use std::{path::Path, sync::Arc, time::Duration};

use entail_device::{Bus, ElementKind, scsi::sense::Code};
use serde::Serialize;

use crate::{
    CartridgeKind, Error, Injection, Spec, Trigger,
    bus::{Plant, SimBus},
    cartridge::Cartridge,
    changer,
    mechanics::Tally,
    spec::MAX_DRIVES,
    state::{State, drive_address},
    store::Store,
};

/// What the library has done since this process opened it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Stats {
    pub drives: Vec<DriveStats>,
    pub moves: usize,
    pub robot_s: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DriveStats {
    pub serial: String,
    pub clock_s: f64,
    #[serde(flatten)]
    pub tally: Tally,
}

/// A handle to a simulated library. Its clones and its buses share the same devices.
#[derive(Clone)]
pub struct Library(Arc<Plant>);

fn refused<T>(why: impl Into<String>) -> Result<T, Error> {
    Err(Error::Refused(why.into()))
}

impl Library {
    pub fn create(dir: &Path, spec: &Spec) -> Result<Self, Error> {
        Store::create(dir, spec)?;
        Self::open(dir)
    }

    /// Its clocks start at zero.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        Ok(Self(Arc::new(Plant::new(Store::open(dir)?))))
    }

    pub fn bus(&self) -> Arc<dyn Bus> {
        Arc::new(SimBus(self.0.clone()))
    }

    pub fn spec(&self) -> &Spec {
        &self.0.store.spec
    }

    pub fn changer_serial(&self) -> Option<String> {
        self.spec().changer.then(|| changer::serial(self.spec()))
    }

    /// In the order of their element addresses, dead ones included.
    pub fn drive_serials(&self) -> Result<Vec<String>, Error> {
        self.0.store.read(|state| state.drives.iter().map(|drive| drive.serial.clone()).collect())
    }

    /// Lists no drive if the state can no longer be read.
    pub fn stats(&self) -> Stats {
        let serials = self.drive_serials().unwrap_or_default().into_iter().enumerate();
        let drives = serials.map(|(index, serial)| self.0.drive(index).lock().stats(serial));
        let drives = drives.collect();
        let robot = &self.0.changer.lock().robot;
        Stats { drives, moves: robot.moves(), robot_s: robot.busy().as_secs_f64() }
    }

    /// Brings every drive's clock up to the latest, and returns that. In virtual time an idle drive
    /// would otherwise start new work in the past.
    pub fn align_clocks(&self) -> Result<Duration, Error> {
        let drives = self.0.drives()?;
        let latest = drives.iter().map(|drive| drive.lock().now()).max().unwrap_or_default();
        drives.iter().for_each(|drive| drive.lock().wait_until(latest));
        self.0.changer.lock().floor = latest;
        Ok(latest)
    }

    /// Changes the state, and lets the drives see it at once.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> Result<T, Error>) -> Result<T, Error> {
        let result = self.0.store.update(change)?;
        self.0.drives()?.iter().try_for_each(|drive| drive.lock().refresh())?;
        Ok(result)
    }

    pub fn inject(&self, fault: Injection) -> Result<(), Error> {
        let index = self.change(|state| {
            fault.cartridge.iter().try_for_each(|barcode| state.cartridge(barcode).map(drop))?;
            let index = match &fault.drive {
                Some(serial) => state.drive_index(serial)?,
                None if state.drives.is_empty() => return refused("there is no drive"),
                None => 0,
            };
            if fault.when != Trigger::Now {
                state.arm(fault.clone());
            }
            Ok(index)
        })?;
        if fault.when == Trigger::Now { self.0.drive(index).lock().suffer(&fault) } else { Ok(()) }
    }

    /// The injections that have yet to strike.
    pub fn armed(&self) -> Result<Vec<Injection>, Error> {
        self.0.store.read(|state| state.injections.iter().map(|(_, armed)| armed.clone()).collect())
    }

    /// The cartridge is gone from the library, and its files are deleted.
    pub fn destroy(&self, barcode: &str) -> Result<(), Error> {
        let file = self.change(|state| {
            let file = state.cartridge(barcode)?.file.clone();
            state.cartridges.retain(|cartridge| cartridge.file != file);
            Ok(file)
        })?;
        Cartridge::delete(&self.0.store.dir, &file)
    }

    /// Those of its last partition.
    fn files(&self, barcode: &str) -> Result<Cartridge, Error> {
        let found = self.0.store.update(|state| state.cartridge(barcode).cloned())?;
        Cartridge::open(&self.0.store.dir, &found.file, found.divided.into())
    }

    /// Silently changes bytes of one record, by default the middle one of the large records, and
    /// returns its block. With block protection off, a reader gets the wrong bytes.
    pub fn corrupt(&self, barcode: &str, block: Option<u64>) -> Result<u64, Error> {
        let files = self.files(barcode)?;
        let lengths = files.records().iter().map(|record| record.length_bytes);
        let longest_bytes = lengths.clone().max().unwrap_or(0);
        let large = (0..).zip(lengths).filter(|&(_, length)| length > longest_bytes / 2);
        let middle = large.clone().nth(large.count() / 2).map(|(block, _)| block);
        let Some(block) = block.or(middle) else {
            return refused(format!("cartridge {barcode} is blank"));
        };
        match files.records().get(block as usize) {
            Some(record) if record.length_bytes > 0 => files.corrupt(record).map(|()| block),
            _ => refused(format!("cartridge {barcode} has no record at block {block}")),
        }
    }

    /// Replaces what is on a cartridge with records and a filemark, as another program would.
    pub fn write_foreign(&self, barcode: &str, records: &[&[u8]]) -> Result<(), Error> {
        let mut files = self.files(barcode)?;
        files.truncate(0)?;
        for record in records.iter().chain([&&[][..]]) {
            files.append(record, crc_fast::crc32_iscsi(record), 0)?;
        }
        files.sync()?;
        self.change(|_| Ok(()))
    }

    /// An operator puts a cartridge in a mail slot: one from the shelf, or else a new one, whose
    /// barcode decides its medium. With no changer it stays on the shelf.
    pub fn insert(&self, barcode: &str, kind: CartridgeKind) -> Result<(), Error> {
        let is_plain = barcode.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if !is_plain || !(1..=32).contains(&barcode.len()) {
            return refused(format!("{barcode:?} is not 1 to 32 letters and digits"));
        }
        self.use_mail_slots(|state| {
            let place = state.first_empty(self.spec(), ElementKind::MailSlot);
            if self.spec().changer && place.is_none() {
                return refused("no mail slot is empty");
            }
            if state.cartridge(barcode).is_err() {
                if state.cartridges.iter().any(|other| other.file == barcode) {
                    return refused(format!("{barcode} was another cartridge's barcode"));
                }
                // An interrupted destruction may have left files under this name.
                Cartridge::delete(&self.0.store.dir, barcode)?;
                state.add_cartridge(self.spec(), barcode, kind);
            }
            let cartridge = state.cartridge(barcode)?;
            if cartridge.place.is_some() {
                return refused(format!("cartridge {barcode} is already in the library"));
            }
            cartridge.move_to(place.filter(|_| self.spec().changer));
            Ok(())
        })
    }

    /// An operator takes a cartridge from a mail slot to the shelf, where it keeps its data.
    pub fn take(&self, barcode: &str) -> Result<(), Error> {
        self.use_mail_slots(|state| {
            let mail_slots = state.addresses(self.spec(), ElementKind::MailSlot);
            let cartridge = state.cartridge(barcode)?;
            if !cartridge.place.is_some_and(|place| mail_slots.contains(&place)) {
                return refused(format!("cartridge {barcode} is not in a mail slot"));
            }
            cartridge.move_to(None);
            Ok(())
        })
    }

    fn use_mail_slots(
        &self,
        act: impl FnOnce(&mut State) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.change(act)?;
        self.0.changer.lock().attention = Some(Code::MAIL_SLOT_USED);
        Ok(())
    }

    /// An operator shelves the cartridge that a drive has ejected, if any, and puts in one from the
    /// shelf.
    pub fn hand_load(&self, serial: &str, barcode: &str) -> Result<(), Error> {
        self.change(|state| {
            let address = shelve(state, serial)?;
            let cartridge = state.cartridge(barcode)?;
            if cartridge.place.is_some() {
                return refused(format!("cartridge {barcode} is not on the shelf"));
            }
            cartridge.move_to(Some(address));
            Ok(())
        })
    }

    /// An operator shelves the cartridge that a drive has ejected, if any.
    pub fn hand_unload(&self, serial: &str) -> Result<(), Error> {
        self.change(|state| shelve(state, serial).map(drop))
    }

    /// An engineer fits a new drive in the same bay, and returns the old one's cartridge to a slot.
    /// Returns the new serial number.
    pub fn replace_drive(&self, serial: &str) -> Result<String, Error> {
        self.change(|state| {
            let index = state.drive_index(serial)?;
            let home = state.at(drive_address(index)).and_then(|cartridge| cartridge.source);
            let slots = state.addresses(self.spec(), ElementKind::Slot);
            let home = home.filter(|&home| slots.contains(&home) && state.at(home).is_none());
            let home = home.or_else(|| state.first_empty(self.spec(), ElementKind::Slot));
            if let Some(cartridge) = state.at_mut(drive_address(index)) {
                cartridge.will_not_eject = false;
                cartridge.move_to(home.filter(|_| self.spec().changer));
            }
            state.drives[index] = state.new_drive(self.spec(), state.drives[index].generation);
            Ok(state.drives[index].serial.clone())
        })
    }

    /// Fits one more drive, of LTO generation 7 to 10, and returns its serial number.
    pub fn add_drive(&self, generation: u8) -> Result<String, Error> {
        self.change(|state| {
            if !(7..=10).contains(&generation) || state.drives.len() >= MAX_DRIVES.into() {
                return refused(format!("it takes {MAX_DRIVES} drives, of generations 7 to 10"));
            }
            let drive = state.new_drive(self.spec(), generation);
            Ok(state.drives.push_mut(drive).serial.clone())
        })
    }

    /// Each cartridge gets the other's sticker, and keeps its data and its place.
    pub fn swap_barcodes(&self, one: &str, other: &str) -> Result<(), Error> {
        self.change(|state| {
            let (one, other) = (state.cartridge(one)?.clone(), state.cartridge(other)?.clone());
            for cartridge in &mut state.cartridges {
                if cartridge.id == one.id {
                    cartridge.barcode.clone_from(&other.barcode);
                } else if cartridge.id == other.id {
                    cartridge.barcode.clone_from(&one.barcode);
                }
            }
            Ok(())
        })
    }

    /// Slides a cartridge's tab.
    pub fn write_protect(&self, barcode: &str, protected: bool) -> Result<(), Error> {
        self.change(|state| state.cartridge(barcode).map(|found| found.write_protected = protected))
    }
}

/// Empties a drive by hand, and returns its address.
fn shelve(state: &mut State, serial: &str) -> Result<u16, Error> {
    let address = drive_address(state.drive_index(serial)?);
    match state.at_mut(address) {
        Some(cartridge) if cartridge.kind.holds_data() && !cartridge.ejected => {
            return refused(format!("drive {serial} has not ejected {}", cartridge.barcode));
        }
        Some(cartridge) => cartridge.move_to(None),
        None => {}
    }
    Ok(address)
}
