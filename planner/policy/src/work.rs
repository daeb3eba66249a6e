//! What a caller asks of the scheduler, and what it is told to do.

use std::ops::Range;

pub type CartridgeId = u32;
pub type RequestId = u64;
pub type WaveId = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    /// Takes the next free drive.
    Urgent,
    /// Starts at once on a free drive.
    Prompt,
    /// Waits for company, and is finished by this time.
    Deadline(f64),
    /// Runs on spare drives, and on a reserved share of busy ones.
    Maintenance,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub cartridge: CartridgeId,
    pub blocks: Range<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    /// Any one supplies it: one extent for a healthy read or a replica, k for a decode.
    pub options: Vec<Vec<Extent>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chosen {
    pub request: RequestId,
    /// An index into the reads of that request's call.
    pub read: usize,
    pub option: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Read {
        wave: WaveId,
        reads: Vec<Chosen>,
    },
    Write {
        wave: WaveId,
        request: RequestId,
    },
    /// Put it back in its slot, unless the node has already done so to make room.
    Park(CartridgeId),
}
