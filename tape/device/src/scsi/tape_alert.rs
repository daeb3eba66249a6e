//! TapeAlert: the flags by which a drive blames itself, the cartridge or dirt.

use serde::{Serialize, Serializer};

use super::log::{self, Counter, LogPage};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Suspect {
    Cartridge,
    Drive,
    Dirt,
    Cleaner,
    Neither,
}

macro_rules! flags {
    ($($constant:ident = $flag:literal $suspect:ident $name:literal,)*) => {
        $(pub const $constant: u8 = $flag;)*
        const FLAGS: &[(u8, Suspect, &str)] = &[$(($constant, Suspect::$suspect, $name),)*];
    };
}

flags! {
    READ_WARNING = 0x01 Neither "read warning",
    WRITE_WARNING = 0x02 Neither "write warning",
    HARD_ERROR = 0x03 Cartridge "hard error",
    MEDIA = 0x04 Cartridge "damaged medium",
    READ_FAILURE = 0x05 Cartridge "read failure",
    WRITE_FAILURE = 0x06 Cartridge "write failure",
    MEDIA_LIFE = 0x07 Cartridge "cartridge worn out",
    NOT_DATA_GRADE = 0x08 Cartridge "cartridge not data grade",
    WRITE_PROTECT = 0x09 Neither "write-protected",
    NO_REMOVAL = 0x0A Neither "removal prevented",
    CLEANING_MEDIA = 0x0B Neither "cleaning cartridge loaded",
    UNSUPPORTED_FORMAT = 0x0C Neither "unsupported format",
    RECOVERABLE_SNAP = 0x0D Cartridge "recoverable cartridge failure",
    UNRECOVERABLE_SNAP = 0x0E Cartridge "unrecoverable cartridge failure",
    MEMORY_CHIP = 0x0F Cartridge "cartridge memory failure",
    FORCED_EJECT = 0x10 Neither "forced eject",
    READ_ONLY_FORMAT = 0x11 Neither "read-only format",
    DIRECTORY_CORRUPT = 0x12 Cartridge "tape directory corrupt",
    NEARING_MEDIA_LIFE = 0x13 Cartridge "cartridge nearly worn out",
    CLEAN_NOW = 0x14 Dirt "clean now",
    CLEAN_SOON = 0x15 Dirt "clean soon",
    CLEANER_SPENT = 0x16 Cleaner "cleaning cartridge spent",
    CLEANER_INVALID = 0x17 Cleaner "cleaning cartridge invalid",
    COOLING_FAN = 0x1A Drive "cooling fan failure",
    POWER_SUPPLY = 0x1B Drive "power supply failure",
    HARDWARE_A = 0x1E Drive "hardware fault, needs a reset",
    HARDWARE_B = 0x1F Drive "hardware fault, failed its self-test",
    INTERFACE = 0x20 Neither "host interface fault",
    EJECT_MEDIA = 0x21 Neither "eject and load again",
    DOWNLOAD_FAILED = 0x22 Neither "firmware update failed",
    HUMIDITY = 0x23 Neither "drive humidity",
    TEMPERATURE = 0x24 Drive "drive temperature",
    VOLTAGE = 0x25 Drive "drive voltage",
    PREDICTED_FAILURE = 0x26 Drive "drive failure predicted",
    DIAGNOSTICS_REQUIRED = 0x27 Neither "diagnostics required",
    LOST_STATISTICS = 0x32 Neither "statistics lost",
    DIRECTORY_INVALID = 0x33 Cartridge "tape directory invalid at unload",
    SYSTEM_AREA_WRITE = 0x34 Cartridge "system area write failure",
    SYSTEM_AREA_READ = 0x35 Cartridge "system area read failure",
    NO_START_OF_DATA = 0x36 Cartridge "no start of data",
    LOAD_FAILURE = 0x37 Drive "load failure",
    UNLOAD_FAILURE = 0x38 Drive "unload failure",
    AUTOMATION_INTERFACE = 0x39 Neither "library interface fault",
    FIRMWARE = 0x3A Drive "firmware failure",
    WORM_INTEGRITY = 0x3B Cartridge "WORM integrity check failed",
    WORM_OVERWRITE = 0x3C Cartridge "WORM overwrite attempted",
}

pub const LAST_FLAG: u8 = 64;

pub fn name(flag: u8) -> Option<&'static str> {
    FLAGS.iter().find(|known| known.0 == flag).map(|known| known.2)
}

/// A set of TapeAlert flags. Serialises as their names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alerts(u64);

impl Alerts {
    pub fn of_page(page: &LogPage) -> Self {
        let raised = |&flag: &u8| {
            let value = page.number(Counter { page: log::TAPE_ALERT, code: flag.into() });
            value.is_some_and(|value| value & 1 != 0)
        };
        (1..=LAST_FLAG).filter(raised).fold(Self::default(), Self::with)
    }

    pub fn with(self, flag: u8) -> Self {
        Self(self.0 | bit(flag))
    }

    pub fn contains(&self, flag: u8) -> bool {
        self.0 & bit(flag) != 0
    }

    /// Flag 1 is the lowest bit.
    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }

    pub fn names(&self) -> Vec<&'static str> {
        let raised = (1..=LAST_FLAG).filter(|&flag| self.contains(flag));
        raised.map(|flag| name(flag).unwrap_or("unnamed flag")).collect()
    }

    pub fn wants_cleaning(&self) -> bool {
        self.suspects(Suspect::Dirt)
    }

    pub fn suspects_drive(&self) -> bool {
        self.suspects(Suspect::Drive)
    }

    pub fn suspects_cartridge(&self) -> bool {
        self.suspects(Suspect::Cartridge)
    }

    /// The cleaning cartridge is used up, or is not one that this drive takes.
    pub fn cleaner_spent(&self) -> bool {
        self.suspects(Suspect::Cleaner)
    }

    fn suspects(&self, suspect: Suspect) -> bool {
        FLAGS.iter().any(|known| known.1 == suspect && self.contains(known.0))
    }
}

fn bit(flag: u8) -> u64 {
    if (1..=LAST_FLAG).contains(&flag) { 1 << (flag - 1) } else { 0 }
}

impl Serialize for Alerts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.names().serialize(serializer)
    }
}
