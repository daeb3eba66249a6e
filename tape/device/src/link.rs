//! What drives and changers share: finding a device by serial number, and running its commands.

use std::time::Duration;

use crate::{
    Bus, Data, Error, Fault, Identity, Status, Transport,
    error::Cause,
    scsi::{
        Cdb, Malformed,
        inquiry::{self, Standard, TYPE_TAPE},
        opcode,
        sense::{Code, Key, Sense},
        timeouts::Timeouts,
    },
};

/// More unit attentions than any device queues.
const MAX_ATTENTIONS: usize = 16;
const MAX_BUSY_ANSWERS: usize = 120;
const BUSY_PAUSE: Duration = Duration::from_millis(500);
/// How often, and how far apart, to look for a device that has dropped off the bus.
const SEARCHES: usize = 30;
const SEARCH_PAUSE: Duration = Duration::from_secs(2);

/// A command's outcome, when the device gave one.
pub(crate) struct Reply {
    pub sense: Option<Sense>,
    pub transferred_bytes: usize,
    pub elapsed: Duration,
}

pub(crate) struct Link {
    pub transport: Box<dyn Transport>,
    pub identity: Identity,
    pub device_type: u8,
    pub timeouts: Timeouts,
    /// A unit attention or a lost command was seen, so position and modes may be gone.
    pub disturbed: bool,
    /// A query was told that a buffered write had failed.
    pub deferred: Option<Sense>,
    pub cleaning_wanted: bool,
    name: String,
}

pub(crate) fn paths(bus: &dyn Bus) -> Result<Vec<String>, Error> {
    bus.devices().map_err(|cause| Error::new("the SCSI bus", "listing devices", cause))
}

fn name_of(device_type: u8, serial: &str) -> String {
    format!("{} {serial}", if device_type == TYPE_TAPE { "drive" } else { "changer" })
}

impl Link {
    pub fn open(bus: &dyn Bus, path: &str) -> Result<Self, Error> {
        let mut link = Self {
            transport: bus.open(path).map_err(|cause| Error::new(path, "opening", cause))?,
            identity: Identity::default(),
            device_type: 0,
            timeouts: Timeouts::default(),
            disturbed: false,
            deferred: None,
            cleaning_wanted: false,
            name: path.to_owned(),
        };
        let Standard { device_type, vendor, product, revision } =
            link.query(inquiry::standard(), inquiry::REPLY_BYTES, Standard::parse)?;
        let serial =
            link.query(inquiry::serial_page(), inquiry::REPLY_BYTES, inquiry::parse_serial)?;
        link.name = name_of(device_type, &serial);
        link.device_type = device_type;
        link.identity = Identity { path: path.to_owned(), vendor, product, revision, serial };
        Ok(link)
    }

    pub fn find(bus: &dyn Bus, device_type: u8, serial: &str) -> Result<Self, Error> {
        let mut paths = paths(bus)?;
        paths.sort_by_cached_key(|path| bus.cached_serial(path).as_deref() != Some(serial));
        let mut words = "no device has this serial number".to_owned();
        let mut problem = None;
        for path in paths {
            match Self::open(bus, &path) {
                Ok(link) if link.device_type == device_type && link.identity.serial == serial => {
                    return Ok(link);
                }
                Ok(_) => {}
                Err(error) => problem = problem.or(Some(error)),
            }
        }
        if let Some(problem) = problem {
            words += &format!(", unless it is one that could not be asked ({problem})");
        }
        let cause = Cause::Stated(Fault::Gone, words);
        Err(Error::new(&name_of(device_type, serial), "searching", cause))
    }

    /// Finds the device again, giving it a minute to come back, and clears its unit attentions.
    pub fn reconnect(&mut self, bus: &dyn Bus) -> Result<(), Error> {
        let mut searches = 1;
        let found = loop {
            match Self::find(bus, self.device_type, &self.identity.serial) {
                Err(_) if searches < SEARCHES => self.transport.sleep(SEARCH_PAUSE),
                result => break result?,
            }
            searches += 1;
        };
        (self.transport, self.identity) = (found.transport, found.identity);
        self.readiness().map(drop)
    }

    pub fn error(&self, operation: &'static str, cause: impl Into<Cause>) -> Error {
        Error::new(&self.name, operation, cause)
    }

    pub fn stated(&self, operation: &'static str, fault: Fault, words: impl Into<String>) -> Error {
        self.error(operation, Cause::Stated(fault, words.into()))
    }

    /// Runs a command once, and leaves its sense data for the caller to judge.
    pub fn send(&mut self, cdb: Cdb, mut data: Data<'_>) -> Result<Reply, Error> {
        let timeout = self.timeouts.of(cdb.opcode());
        let failed = |link: &Self, fault, words: String| Err(link.stated(cdb.name(), fault, words));
        for _ in 0..MAX_BUSY_ANSWERS {
            let completion = match self.transport.execute(cdb.as_bytes(), data.reborrow(), timeout)
            {
                Ok(completion) => completion,
                Err(cause) => {
                    let error = self.error(cdb.name(), cause);
                    self.disturbed |= error.fault() == Fault::Reset;
                    return Err(error);
                }
            };
            let sense = match completion.status {
                Status::Good => None,
                Status::CheckCondition(bytes) => Some(self.note(cdb, bytes.as_bytes())?),
                Status::Busy => {
                    self.transport.sleep(BUSY_PAUSE);
                    continue;
                }
                Status::ReservationConflict => {
                    return failed(self, Fault::Reserved, "another host has reserved it".into());
                }
                Status::Other(status) => {
                    self.disturbed = true;
                    return failed(self, Fault::Reset, format!("SCSI status {status:02X}h"));
                }
            };
            let transferred_bytes = data.length_bytes().saturating_sub(completion.residual_bytes);
            return Ok(Reply { sense, transferred_bytes, elapsed: completion.elapsed });
        }
        failed(self, Fault::Other, "it stays busy".into())
    }

    /// Parses sense data, and remembers what a device says only once.
    fn note(&mut self, cdb: Cdb, bytes: &[u8]) -> Result<Sense, Error> {
        let sense = Sense::parse(bytes).map_err(|cause| self.error(cdb.name(), cause))?;
        self.disturbed |= sense.key == Key::UnitAttention;
        self.cleaning_wanted |= sense.wants_cleaning();
        if sense.deferred {
            self.deferred = Some(sense);
        }
        Ok(sense)
    }

    /// Fails unless the command of this reply did its work.
    pub fn judge(&self, cdb: Cdb, reply: Reply) -> Result<Reply, Error> {
        match reply.sense {
            Some(sense) if !sense.is_success() => Err(self.error(cdb.name(), Cause::Sense(sense))),
            _ => Ok(reply),
        }
    }

    /// Sends a command again after each unit attention, which means that it did not run. Not for
    /// commands that depend on the tape's position.
    pub fn insist(&mut self, cdb: Cdb, mut data: Data<'_>) -> Result<Reply, Error> {
        let mut attentions = 0;
        loop {
            let reply = self.send(cdb, data.reborrow())?;
            match reply.sense {
                Some(sense) if sense.key == Key::UnitAttention && attentions < MAX_ATTENTIONS => {
                    tracing::debug!(device = self.name, %sense);
                    attentions += 1;
                }
                _ => return Ok(reply),
            }
        }
    }

    pub fn run(&mut self, cdb: Cdb, data: Data<'_>) -> Result<Reply, Error> {
        let reply = self.insist(cdb, data)?;
        self.judge(cdb, reply)
    }

    pub fn query<T>(
        &mut self,
        cdb: Cdb,
        length_bytes: usize,
        parse: impl FnOnce(&[u8]) -> Result<T, Malformed>,
    ) -> Result<T, Error> {
        let mut buffer = vec![0; length_bytes];
        let reply = self.run(cdb, Data::FromDevice(&mut buffer))?;
        parse(&buffer[..reply.transferred_bytes]).map_err(|cause| self.error(cdb.name(), cause))
    }

    /// Why the device is not ready, or `None` if it is.
    pub fn readiness(&mut self) -> Result<Option<Sense>, Error> {
        let reply = self.insist(Cdb::new(opcode::TEST_UNIT_READY), Data::None)?;
        Ok(reply.sense.filter(|sense| !sense.is_success() || sense.code == Code::CLEANER_LOADED))
    }

    /// Waits until the device is ready, or is not for a reason that `passes` rejects, or `patience`
    /// runs out. Returns its last readiness.
    pub fn wait_while(
        &mut self,
        patience: Duration,
        passes: impl Fn(&Sense) -> bool,
    ) -> Result<Option<Sense>, Error> {
        let mut waited = Duration::ZERO;
        loop {
            match self.readiness()? {
                Some(sense) if passes(&sense) && waited < patience => {}
                readiness => return Ok(readiness),
            }
            // Oversleeping costs drive time, so it is held to 2% of the wait.
            let pause = (waited / 50).clamp(Duration::from_millis(50), Duration::from_secs(5));
            self.transport.sleep(pause);
            waited += pause;
        }
    }
}
