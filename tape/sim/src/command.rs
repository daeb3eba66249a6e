//! A command as a device sees it, and the ways it can end.

use std::{ops::Range, time::Duration};

use entail_device::{
    Completion, Data, Status, TransportError,
    scsi::{
        self, inquiry, log, opcode, padded,
        sense::{Code, Key, Sense},
    },
};

use crate::Error;

/// Any ending but plain success.
#[derive(Debug)]
pub(crate) enum Exception {
    Check { sense: Sense, transferred_bytes: usize },
    Conflict,
    Transport(TransportError),
}

/// The number of bytes transferred.
pub(crate) type Outcome = Result<usize, Exception>;

pub(crate) const BAD_OPCODE: Sense = Sense::new(Key::IllegalRequest, Code::BAD_OPCODE);
pub(crate) const BAD_FIELD: Sense = Sense::new(Key::IllegalRequest, Code::BAD_FIELD);
pub(crate) const BAD_PARAMETER: Sense = Sense::new(Key::IllegalRequest, Code::BAD_PARAMETER);

pub(crate) fn check<T>(key: Key, code: Code) -> Result<T, Exception> {
    Err(Sense::new(key, code).into())
}

pub(crate) fn lost<T>(why: &'static str) -> Result<T, Exception> {
    Err(Exception::Transport(TransportError::Lost(why)))
}

impl From<Sense> for Exception {
    fn from(sense: Sense) -> Self {
        Self::Check { sense, transferred_bytes: 0 }
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self::Transport(error.into())
    }
}

pub(crate) struct Command<'a> {
    pub cdb: [u8; 16],
    pub data: Data<'a>,
}

impl Command<'_> {
    /// Checks the command's length, runs it, and words its ending as a transport does. `run` also
    /// says how long it took.
    pub fn complete(
        cdb: &[u8],
        data: Data<'_>,
        run: impl FnOnce(&mut Command) -> (Outcome, Duration),
    ) -> Result<Completion, TransportError> {
        let length_bytes = data.length_bytes();
        let (outcome, elapsed) = match cdb.first() {
            Some(&code) if cdb.len() == opcode::cdb_length(code) => {
                let mut command = Command { cdb: [0; 16], data };
                command.cdb[..cdb.len()].copy_from_slice(cdb);
                run(&mut command)
            }
            _ => (Err(BAD_OPCODE.into()), Duration::ZERO),
        };
        let (status, transferred_bytes) = match outcome {
            Ok(transferred_bytes) => (Status::Good, transferred_bytes),
            Err(Exception::Check { sense, transferred_bytes }) => {
                (Status::CheckCondition(sense.to_bytes()), transferred_bytes)
            }
            Err(Exception::Conflict) => (Status::ReservationConflict, 0),
            Err(Exception::Transport(error)) => return Err(error),
        };
        Ok(Completion { status, residual_bytes: length_bytes - transferred_bytes, elapsed })
    }

    pub fn opcode(&self) -> u8 {
        self.cdb[0]
    }

    pub fn field(&self, range: Range<usize>) -> u64 {
        scsi::get(&self.cdb, range).unwrap_or_default()
    }

    /// The data sent, whose length the command gives in `length`.
    pub fn parameters(&self, length: Range<usize>) -> Result<&[u8], Sense> {
        match &self.data {
            Data::ToDevice(bytes) => bytes.get(..self.field(length) as usize).ok_or(BAD_FIELD),
            _ => Err(BAD_FIELD),
        }
    }

    /// The room for a reply, whose length the command gives in `length`.
    pub fn room(&mut self, length: Range<usize>) -> Result<&mut [u8], Sense> {
        let length_bytes = self.field(length) as usize;
        match &mut self.data {
            Data::FromDevice(buffer) => buffer.get_mut(..length_bytes).ok_or(BAD_FIELD),
            _ => Err(BAD_FIELD),
        }
    }

    /// Sends as much of `reply` as the command's `length` field allows.
    pub fn answer(&mut self, length: Range<usize>, reply: &[u8]) -> Outcome {
        self.answer_fixed(&reply[..reply.len().min(self.field(length) as usize)])
    }

    /// For commands with no length field.
    pub fn answer_fixed(&mut self, reply: &[u8]) -> Outcome {
        let Data::FromDevice(buffer) = &mut self.data else { return Err(BAD_FIELD.into()) };
        let length_bytes = reply.len().min(buffer.len());
        buffer[..length_bytes].copy_from_slice(&reply[..length_bytes]);
        Ok(length_bytes)
    }

    pub fn answer_inquiry(&mut self, device_type: u8, product: &str, serial: &str) -> Outcome {
        const REMOVABLE: u8 = 0x80;
        const SPC_4: u8 = 0x06;
        let reply = match (self.cdb[1], self.cdb[2]) {
            (0, 0) => {
                let header = vec![device_type, REMOVABLE, SPC_4, 2, 31, 0, 0, 0];
                [header, vendor_and_product(product), padded("0001", 4)].concat()
            }
            (inquiry::VITAL_PRODUCT_DATA, page @ inquiry::PAGE_SERIAL) => {
                [&[device_type, page, 0, serial.len() as u8], serial.as_bytes()].concat()
            }
            _ => return Err(BAD_FIELD.into()),
        };
        self.answer(3..5, &reply)
    }
}

pub(crate) fn vendor_and_product(product: &str) -> Vec<u8> {
    [padded(log::REPOSITIONS_VENDOR, 8), padded(product, 16)].concat()
}

/// `body` behind a header of `header_bytes`, whose `length` field counts the body.
pub(crate) fn with_header(header_bytes: usize, length: Range<usize>, body: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; header_bytes];
    scsi::put(&mut bytes, length, body.len() as u64);
    bytes.extend(body);
    bytes
}
