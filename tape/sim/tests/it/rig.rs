//! A library in a temporary folder, and records whose content follows from their number.

use std::{fmt::Debug, ops::Range};

use entail_device::{
    Changer, Drive, DriveOptions, Element, ElementKind, Error, Fault, RECORD_SLACK_BYTES, Read,
    Written,
};
use entail_sim::{Effect, Injection, Library, Quirks, Spec, Trigger};
use tempfile::TempDir;

pub const RECORD_BYTES: usize = 64 * 1024;
pub const FIRST: &str = "E00001L9";
pub const SECOND: &str = "E00002L9";
pub const OPTIONS: DriveOptions = DriveOptions { reservation_key: 0xE27A11, append_only: true };

pub struct Rig {
    pub library: Library,
    pub dir: TempDir,
}

impl Rig {
    pub fn new() -> Self {
        Self::of(Spec::default())
    }

    pub fn with(quirks: Quirks) -> Self {
        Self::of(Spec { quirks, ..Spec::default() })
    }

    pub fn of(spec: Spec) -> Self {
        let dir = TempDir::new().unwrap();
        Self { library: Library::create(dir.path(), &spec).unwrap(), dir }
    }

    /// As the next process would see it.
    pub fn reopen(&mut self) {
        self.library = Library::open(self.dir.path()).unwrap();
    }

    pub fn serial(&self, drive: usize) -> String {
        self.library.drive_serials().unwrap().remove(drive)
    }

    pub fn drive(&self, drive: usize) -> Drive {
        Drive::open(self.library.bus(), &self.serial(drive), OPTIONS).unwrap()
    }

    pub fn changer(&self) -> Changer {
        Changer::open(self.library.bus(), &self.library.changer_serial().unwrap()).unwrap()
    }

    pub fn element(&self, wanted: impl Fn(&Element) -> bool) -> Element {
        self.changer().inventory().unwrap().into_iter().find(wanted).unwrap()
    }

    pub fn holder(&self, barcode: &str) -> Element {
        self.element(|element| element.barcode.as_deref() == Some(barcode))
    }

    pub fn empty(&self, kind: ElementKind) -> u16 {
        self.element(|element| element.kind == kind && !element.full).address
    }

    pub fn bay(&self, drive: usize) -> u16 {
        self.element(|element| element.drive_serial == Some(self.serial(drive))).address
    }

    pub fn carry(&self, barcode: &str, to: u16) -> Result<(), Error> {
        self.changer().move_medium(self.holder(barcode).address, to).map(drop)
    }

    /// Moves a cartridge into a drive, and opens that without loading.
    pub fn feed(&self, barcode: &str, drive: usize) -> Drive {
        self.carry(barcode, self.bay(drive)).unwrap();
        self.drive(drive)
    }

    pub fn mount(&self, barcode: &str, drive: usize) -> Drive {
        let mut drive = self.feed(barcode, drive);
        drive.load().unwrap();
        drive
    }

    /// The first drive, after `count` records and a flush.
    pub fn written(&self, count: u64) -> Drive {
        let mut drive = self.mount(FIRST, 0);
        write_all(&mut drive, 0..count);
        drive.write_filemarks(0).unwrap();
        drive
    }

    pub fn inject(&self, effect: Effect, when: Trigger) {
        self.library.inject(Injection::new(effect, when)).unwrap();
    }
}

fn record(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(RECORD_BYTES / 8)
}

pub fn write(drive: &mut Drive, number: u64) -> Result<Written, Error> {
    let mut buffer = record(number);
    let crc32c = crc_fast::crc32_iscsi(&buffer);
    buffer.extend([0; RECORD_SLACK_BYTES]);
    drive.write(&mut buffer, RECORD_BYTES, crc32c)
}

pub fn write_all(drive: &mut Drive, numbers: Range<u64>) {
    numbers.for_each(|number| assert_eq!(write(drive, number).unwrap(), Written::Ok));
}

pub fn read(drive: &mut Drive) -> Result<Read, Error> {
    drive.read(&mut vec![0; RECORD_BYTES + RECORD_SLACK_BYTES], RECORD_BYTES)
}

/// What reading that record gives.
pub fn intact(number: u64) -> Read {
    Read::Record { length: RECORD_BYTES, crc32c: crc_fast::crc32_iscsi(&record(number)) }
}

#[track_caller]
pub fn assert_holds(drive: &mut Drive, count: u64) {
    drive.locate(0).unwrap();
    for number in 0..count {
        assert_eq!(read(drive).unwrap(), intact(number), "block {number}");
    }
    assert_eq!(read(drive).unwrap(), Read::EndOfData);
}

#[track_caller]
pub fn fault<T: Debug>(result: Result<T, Error>) -> Fault {
    result.unwrap_err().fault()
}

/// Recovers, and returns where the data ends.
pub fn resume(drive: &mut Drive) -> Result<u64, Error> {
    drive.recover()?;
    drive.load()?;
    drive.space_to_end()
}
