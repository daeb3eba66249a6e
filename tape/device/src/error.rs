//! What went wrong, in words for an operator and as a [`Fault`] for a caller.

use serde::Serialize;

use crate::{
    TransportError,
    scsi::{
        Malformed,
        sense::{Code, Key, Sense},
    },
};

/// The kinds of failure that call for different responses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// A reset, or the transport was lost: recover, load, locate and go on.
    Reset,
    /// The device was not found, or may not be opened.
    Gone,
    /// Another key holds the drive.
    Reserved,
    /// An earlier, buffered write failed. Distrust everything since the last flush.
    Deferred,
    Medium,
    /// A write was interrupted and left no end-of-data mark.
    NoEndOfData,
    PastEndOfData,
    /// The drive cannot use this kind of cartridge.
    Incompatible,
    /// The cartridge is a cleaning cartridge.
    Cleaner,
    WriteProtected,
    /// WORM or append-only mode refused a write before the end of data.
    Overwrite,
    /// The physical end of the tape. The record was not written.
    Full,
    NoCartridge,
    /// A record does not match its block-protection CRC.
    BlockCrc,
    Hardware,
    /// The changer cannot take the cartridge until the drive has unloaded it.
    NeedsUnload,
    SourceEmpty,
    DestinationFull,
    Unsupported,
    Other,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("{0}")]
    Sense(Sense),
    #[error(transparent)]
    Transport(#[from] TransportError),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("{1}")]
    Stated(Fault, String),
}

#[derive(Debug, thiserror::Error)]
#[error("{device}: {operation}: {cause}")]
pub struct Error {
    device: String,
    operation: &'static str,
    cause: Cause,
}

impl Error {
    pub(crate) fn new(device: &str, operation: &'static str, cause: impl Into<Cause>) -> Self {
        Self { device: device.to_owned(), operation, cause: cause.into() }
    }

    pub fn fault(&self) -> Fault {
        match &self.cause {
            Cause::Sense(sense) => fault_of(sense),
            Cause::Transport(TransportError::Open { .. }) => Fault::Gone,
            Cause::Transport(TransportError::Lost(_) | TransportError::TimedOut(_)) => Fault::Reset,
            Cause::Transport(TransportError::Host { .. }) | Cause::Malformed(_) => Fault::Other,
            Cause::Stated(fault, _) => *fault,
        }
    }

    /// What the device said, if it said anything.
    pub fn sense(&self) -> Option<Sense> {
        match self.cause {
            Cause::Sense(sense) => Some(sense),
            _ => None,
        }
    }
}

fn fault_of(sense: &Sense) -> Fault {
    if sense.deferred {
        return Fault::Deferred;
    }
    match (sense.key, sense.code) {
        (Key::UnitAttention, _) => Fault::Reset,
        (Key::VolumeOverflow, _) => Fault::Full,
        (_, Code::BLOCK_CRC) => Fault::BlockCrc,
        (_, Code::NO_END_OF_DATA) => Fault::NoEndOfData,
        (Key::BlankCheck, _) => Fault::PastEndOfData,
        (_, Code::CLEANER_LOADED | Code::CLEANING_FAILED) => Fault::Cleaner,
        (_, Code::WORM_OVERWRITE | Code::APPEND_POSITION | Code::OVERWRITE_REFUSED) => {
            Fault::Overwrite
        }
        (_, code) if code.is_kind_of(Code::INCOMPATIBLE_MEDIUM) => Fault::Incompatible,
        (Key::DataProtect, _) => Fault::WriteProtected,
        (_, code) if code.is_kind_of(Code::NO_CARTRIDGE) => Fault::NoCartridge,
        (Key::NotReady, Code::NEEDS_LOAD) => Fault::NoCartridge,
        (_, Code::REMOVAL_PREVENTED | Code::DRIVE_PREVENTS_REMOVAL | Code::NOT_EJECTED) => {
            Fault::NeedsUnload
        }
        (_, Code::SOURCE_EMPTY) => Fault::SourceEmpty,
        (_, Code::DESTINATION_FULL) => Fault::DestinationFull,
        (Key::MediumError, _) => Fault::Medium,
        (Key::HardwareError, _) | (Key::NotReady, Code::NEEDS_OPERATOR) => Fault::Hardware,
        (Key::AbortedCommand, _) => Fault::Reset,
        (
            Key::IllegalRequest,
            Code::BAD_OPCODE | Code::BAD_FIELD | Code::BAD_PARAMETER | Code::BAD_LIST_LENGTH,
        ) => Fault::Unsupported,
        _ => Fault::Other,
    }
}

/// Turns a device's refusal of an optional command into `None`.
pub(crate) fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.fault() == Fault::Unsupported => Ok(None),
        other => other.map(Some),
    }
}
