//! Faults that can be made to happen.

use serde::{Deserialize, Serialize};

/// One fault, which strikes once. Until then it is kept with the library, for any process to meet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Injection {
    pub effect: Effect,
    #[serde(default)]
    pub when: Trigger,
    /// A serial number. With none, the first drive to get there; for [`Trigger::Now`], the first.
    #[serde(default)]
    pub drive: Option<String>,
    /// A barcode, for the effects on a cartridge. With none, the one in the drive.
    #[serde(default)]
    pub cartridge: Option<String>,
}

impl Injection {
    pub fn new(effect: Effect, when: Trigger) -> Self {
        Self { effect, when, drive: None, cartridge: None }
    }

    pub fn now(effect: Effect) -> Self {
        Self::new(effect, Trigger::Now)
    }

    pub fn on_drive(self, serial: &str) -> Self {
        Self { drive: Some(serial.to_owned()), ..self }
    }

    pub fn on_cartridge(self, barcode: &str) -> Self {
        Self { cartridge: Some(barcode.to_owned()), ..self }
    }

    pub(crate) fn concerns(&self, serial: &str) -> bool {
        self.drive.as_deref().is_none_or(|drive| drive == serial)
    }
}

/// That many commands succeed, and the next meets the fault. Each drive counts for itself, from
/// the start of the process or the injection, whichever is later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    #[default]
    Now,
    AfterWrites(u64),
    AfterReads(u64),
    /// An effect on a drive or cartridge then waits for a move into a drive.
    AfterMoves(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// The buffer reaches the tape. Position and modes are gone.
    Reset,
    /// A reset that also loses the buffer and the reservation.
    PowerLoss,
    /// A power loss that leaves the cartridge with no end-of-data mark.
    PowerLossMidWrite,
    /// A reset, after which the drive has another path.
    Renumber,
    /// The next READ or WRITE runs, but its answer never arrives.
    LostReply,
    /// The next WRITE fails with a medium error.
    WriteError,
    /// The next WRITE and seven more succeed; then they are reported lost. A flush hears sooner.
    DeferredWriteError,
    /// The next WRITE finds the host's disk full.
    HostDiskFull,
    /// The drive leaves the bus, and keeps its cartridge until it is replaced.
    DriveDies,
    /// Another host reserves the drive, and never lets go.
    ForeignReservation {
        key: u64,
    },
    TapeAlert {
        flag: u8,
    },
    /// The drive asks to be cleaned until it is.
    Dirty,
    /// The drive cannot read what other drives can.
    CannotRead,
    WritesOnlyItCanRead,
    /// No drive can read that block of the cartridge; by default the block at the drive's position.
    UnreadableBlock {
        block: Option<u64>,
    },
    NoEndOfData,
    /// No drive can load the cartridge.
    WillNotLoad,
    /// The cartridge sticks in its drive until that is replaced.
    WillNotEject,
    /// The move fails halfway, with the cartridge in the picker.
    RobotFails,
    /// The move takes place, but its answer never arrives.
    ChangerReset,
}

impl Effect {
    pub(crate) fn strikes_robot(self) -> bool {
        matches!(self, Self::RobotFails | Self::ChangerReset)
    }
}
