//! What outlives a process, apart from the cartridges' contents.

use std::ops::Range;

use entail_device::{ElementKind, scsi::attributes::Attribute};
use entail_order::Media;
use serde::{Deserialize, Serialize};

use crate::{CartridgeKind, Error, Injection, Spec, spec::MAX_DRIVES};

pub(crate) const PICKER: u16 = 0;
pub(crate) const FIRST_DRIVE: u16 = 1;
const FIRST_MAIL_SLOT: u16 = 501;
const FIRST_SLOT: u16 = 1001;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub drives: Vec<DriveState>,
    pub cartridges: Vec<CartridgeState>,
    pub injections: Vec<(u32, Injection)>,
    /// The last number given to a device, a cartridge or an injection.
    last_id: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DriveState {
    /// Not zero.
    pub id: u32,
    pub serial: String,
    pub generation: u8,
    /// The number in its path.
    pub node: u32,
    pub dead: bool,
    pub dirty: bool,
    pub cannot_read: bool,
    pub writes_for_itself: bool,
    pub alerts: Vec<u8>,
    /// This host's key.
    pub registered: Option<u64>,
    pub holder: Option<Holder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Holder {
    ThisHost,
    OtherHost { key: u64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CartridgeState {
    pub id: u32,
    pub barcode: String,
    /// The barcode that it came with, which names its files.
    pub file: String,
    pub kind: CartridgeKind,
    pub media: Media,
    /// An element address, or `None` on the operator's shelf.
    pub place: Option<u16>,
    pub source: Option<u16>,
    /// In a drive's mouth, not threaded.
    pub ejected: bool,
    pub mounts: u32,
    pub calibrated: bool,
    pub write_protected: bool,
    pub no_end_of_data: bool,
    pub will_not_load: bool,
    pub will_not_eject: bool,
    pub unreadable_blocks: Vec<u64>,
    pub host_attributes: Vec<Attribute>,
    /// It has a second partition, with attributes of its own.
    #[serde(default)]
    pub divided: bool,
    #[serde(default)]
    pub second_attributes: Vec<Attribute>,
    /// Formats, and flushes while it was divided.
    #[serde(default)]
    pub changes: u32,
}

impl CartridgeState {
    pub fn move_to(&mut self, place: Option<u16>) {
        (self.source, self.place, self.ejected) = (self.place, place, false);
        self.mounts += u32::from(place.and_then(drive_index).is_some());
    }
}

pub(crate) fn drive_address(index: usize) -> u16 {
    FIRST_DRIVE + index as u16
}

/// The drive bay at an address, occupied or not.
pub(crate) fn drive_index(address: u16) -> Option<usize> {
    address.checked_sub(FIRST_DRIVE).filter(|&index| index < MAX_DRIVES).map(usize::from)
}

/// Ten characters, as on real drives. The seed keeps two libraries' numbers apart.
pub(crate) fn serial_number(prefix: char, spec: &Spec, id: u32) -> String {
    format!("{prefix}{:04}{id:05}", spec.seed % 10_000)
}

impl State {
    pub fn new(spec: &Spec) -> Result<Self, Error> {
        let mut state = Self::default();
        let generation = (7..=10).find(|&generation| spec.media.fits_drive(generation));
        for _ in 0..spec.drives {
            let drive = state.new_drive(spec, generation.unwrap_or_default());
            state.drives.push(drive);
        }

        let suffix = spec.media.suffix();
        let (prefix, digits) = (&spec.barcode_prefix, 6 - spec.barcode_prefix.len());
        let data = |number| format!("{prefix}{number:0digits$}{suffix}");
        let cleaners = 1..=spec.cleaning_cartridges;
        let disguised = if spec.quirks.disguised_cleaners { spec.cleaning_cartridges } else { 0 };
        let worm = |number| format!("W{number:05}{}", spec.media.worm_suffix().unwrap_or(suffix));
        let stock = (1..=disguised)
            .map(|number| (data(number), CartridgeKind::Cleaning))
            .chain((1..=spec.cartridges).map(|n| (data(disguised + n), CartridgeKind::Data)))
            .chain((1..=spec.worm_cartridges).map(|number| (worm(number), CartridgeKind::Worm)))
            .chain(
                cleaners
                    .skip(disguised.into())
                    .map(|number| (format!("CLN{number:03}CU"), CartridgeKind::Cleaning)),
            );
        for ((barcode, kind), slot) in stock.zip(FIRST_SLOT..) {
            state.add_cartridge(spec, &barcode, kind).place = spec.changer.then_some(slot);
        }
        if spec.quirks.cartridge_in_drive {
            let first = state.cartridges.first_mut().filter(|_| spec.drives > 0);
            let missing =
                || Error::Refused("there is no cartridge or no drive to start with".into());
            first.ok_or_else(missing)?.move_to(Some(FIRST_DRIVE));
        }
        Ok(state)
    }

    pub fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    pub fn new_drive(&mut self, spec: &Spec, generation: u8) -> DriveState {
        let id = self.next_id();
        let serial = serial_number('D', spec, id);
        DriveState { id, serial, generation, node: id, ..DriveState::default() }
    }

    /// Puts a blank cartridge on the shelf.
    pub fn add_cartridge(
        &mut self,
        spec: &Spec,
        barcode: &str,
        kind: CartridgeKind,
    ) -> &mut CartridgeState {
        let cartridge = CartridgeState {
            id: self.next_id(),
            barcode: barcode.to_owned(),
            file: barcode.to_owned(),
            kind,
            media: Media::of_barcode(barcode).unwrap_or(spec.media),
            place: None,
            source: None,
            ejected: false,
            mounts: 0,
            calibrated: false,
            write_protected: false,
            no_end_of_data: false,
            will_not_load: false,
            will_not_eject: false,
            unreadable_blocks: Vec::new(),
            host_attributes: Vec::new(),
            divided: false,
            second_attributes: Vec::new(),
            changes: 0,
        };
        self.cartridges.push_mut(cartridge)
    }

    pub fn arm(&mut self, injection: Injection) {
        let id = self.next_id();
        self.injections.push((id, injection));
    }

    pub fn addresses(&self, spec: &Spec, kind: ElementKind) -> Range<u16> {
        let (first, count) = match kind {
            ElementKind::Picker => (PICKER, 1),
            ElementKind::Slot => (FIRST_SLOT, spec.slots() as u16),
            ElementKind::MailSlot => (FIRST_MAIL_SLOT, spec.mail_slots),
            ElementKind::Drive => (FIRST_DRIVE, self.drives.len() as u16),
        };
        first..first + count
    }

    pub fn first_empty(&self, spec: &Spec, kind: ElementKind) -> Option<u16> {
        self.addresses(spec, kind).find(|&address| self.at(address).is_none())
    }

    pub fn at(&self, address: u16) -> Option<&CartridgeState> {
        self.cartridges.iter().find(|cartridge| cartridge.place == Some(address))
    }

    pub fn at_mut(&mut self, address: u16) -> Option<&mut CartridgeState> {
        self.cartridges.iter_mut().find(|cartridge| cartridge.place == Some(address))
    }

    /// By its barcode, or by the six characters that some libraries report.
    pub fn cartridge(&mut self, barcode: &str) -> Result<&mut CartridgeState, Error> {
        let named = |found: &&mut CartridgeState| {
            found.barcode == barcode || found.barcode.get(..6) == Some(barcode)
        };
        self.cartridges.iter_mut().find(named).ok_or_else(|| Error::NoCartridge(barcode.to_owned()))
    }

    pub fn drive_index(&self, serial: &str) -> Result<usize, Error> {
        let found = self.drives.iter().position(|drive| drive.serial == serial);
        found.ok_or_else(|| Error::NoDrive(serial.to_owned()))
    }
}
