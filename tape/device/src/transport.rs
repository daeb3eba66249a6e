//! The seam between SCSI commands and whatever carries them.

use std::{io, time::Duration};

use serde::Serialize;

use crate::scsi::sense::SenseBytes;

/// The data phase of one command.
pub enum Data<'a> {
    None,
    FromDevice(&'a mut [u8]),
    ToDevice(&'a [u8]),
}

impl Data<'_> {
    pub fn length_bytes(&self) -> usize {
        match self {
            Self::None => 0,
            Self::FromDevice(buffer) => buffer.len(),
            Self::ToDevice(buffer) => buffer.len(),
        }
    }

    pub(crate) fn reborrow(&mut self) -> Data<'_> {
        match self {
            Self::None => Data::None,
            Self::FromDevice(buffer) => Data::FromDevice(buffer),
            Self::ToDevice(buffer) => Data::ToDevice(buffer),
        }
    }
}

/// The device's verdict on a command.
#[derive(Clone, Copy, Debug)]
pub enum Status {
    Good,
    CheckCondition(SenseBytes),
    /// The command did not run and may be sent again.
    Busy,
    ReservationConflict,
    Other(u8),
}

#[derive(Clone, Copy, Debug)]
pub struct Completion {
    pub status: Status,
    /// Bytes asked for less bytes moved. USB and Thunderbolt bridges get this wrong.
    pub residual_bytes: usize,
    /// How long the command took. It ended at [`Transport::now`].
    pub elapsed: Duration,
}

/// How data crosses between the caller's buffer and the adapter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum IoMode {
    Direct,
    #[default]
    Copied,
}

/// A command got no verdict from the device.
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error("cannot open {path}: {source}")]
    Open { path: String, source: io::Error },
    /// The command may or may not have run.
    #[error("the connection was lost ({0})")]
    Lost(&'static str),
    #[error("no answer within {} s", .0.as_secs())]
    TimedOut(Duration),
    /// The fault lies with this computer, not with the drive or the cartridge.
    #[error("{action}: {source}")]
    Host { action: String, source: io::Error },
}

/// An open device.
pub trait Transport: Send {
    /// Runs one command, exactly once, and waits for it.
    fn execute(
        &mut self,
        cdb: &[u8],
        data: Data<'_>,
        timeout: Duration,
    ) -> Result<Completion, TransportError>;

    /// The clock that the device lives by. All devices of a bus share its origin.
    fn now(&self) -> Duration;

    fn sleep(&mut self, duration: Duration);

    fn max_transfer_bytes(&self) -> usize;

    fn io_mode(&self) -> IoMode;
}

/// Somewhere to find drives and changers.
pub trait Bus: Send + Sync {
    /// The paths of its drives and changers.
    fn devices(&self) -> Result<Vec<String>, TransportError>;

    fn open(&self, path: &str) -> Result<Box<dyn Transport>, TransportError>;

    /// The serial number last seen at `path`, if it is known without a command. A query to a drive
    /// that is locating can wait for minutes.
    fn cached_serial(&self, _path: &str) -> Option<String> {
        None
    }

    /// The NUMA node of the adapter behind `path`.
    fn numa_node(&self, _path: &str) -> Option<usize> {
        None
    }

    /// Checks of the host that only this kind of bus needs.
    fn checks(&self) -> Vec<Check> {
        Vec::new()
    }
}

/// One finding about the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    pub found: String,
    /// What to do about it. Empty when all is well.
    pub mend: String,
}

impl Check {
    pub fn new(name: impl Into<String>, ok: bool, found: impl Into<String>, mend: &str) -> Self {
        let mend = if ok { "" } else { mend }.to_owned();
        Self { name: name.into(), ok, found: found.into(), mend }
    }
}

/// A 256 KiB record and its CRC.
const NEEDED_TRANSFER_BYTES: usize = 256 * 1024 + crate::RECORD_SLACK_BYTES;

/// Checks that this host can drive the devices of `bus` at full speed. Sends no command.
pub fn host_checks(bus: &dyn Bus) -> Vec<Check> {
    let (paths, found) = match bus.devices() {
        Ok(paths) => {
            let found = format!("{} drives and changers", paths.len());
            (paths, found)
        }
        Err(error) => (Vec::new(), error.to_string()),
    };
    let mend = "check the cables and the zoning, and run 'modprobe sg'";
    let mut checks = vec![Check::new("tape devices", !paths.is_empty(), found, mend)];
    for path in paths {
        let opened = bus.open(&path);
        checks.push(Check::new(
            format!("access to {path}"),
            opened.is_ok(),
            opened.as_ref().map_or_else(ToString::to_string, |_| "read and write".to_owned()),
            "add this user to the group that owns the device (usually 'tape') and log in again",
        ));
        if let Ok(transport) = opened {
            let bytes = transport.max_transfer_bytes();
            checks.push(Check::new(
                format!("largest transfer on {path}"),
                bytes >= NEEDED_TRANSFER_BYTES,
                format!("{} KiB", bytes / 1024),
                "raise the adapter's segment limit (lpfc_sg_seg_cnt=256 for lpfc, \
                 max_sgl_entries=256 for mpt3sas)",
            ));
        }
    }
    checks.extend(bus.checks());
    checks
}
