//! What drives and changers answer. An input is a whole conversation, which the real driver is led
//! through; its seeds are recorded from the simulator.

use std::{hint::black_box, sync::Arc, time::Duration};

use entail_device::{
    Bus, Changer, Completion, Data, Drive, DriveOptions, ElementKind, Error, IoMode,
    RECORD_SLACK_BYTES, Status, Transport, TransportError, decode,
    scsi::sense::{Sense, SenseBytes},
};
use entail_sim::{Library, Spec};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Seeds, forms::any, text::tour_with};

#[derive(Serialize, Deserialize)]
enum Verdict {
    Good,
    Sense(Vec<u8>),
    Busy,
    Conflict,
    Other(u8),
}

#[derive(Serialize, Deserialize)]
struct Reply {
    verdict: Verdict,
    residual_bytes: usize,
    data: Vec<u8>,
}

/// A bus with one device, whose replies come from a script or, given a real device, go to it.
#[derive(Clone)]
struct Line {
    script: Arc<Mutex<Vec<u8>>>,
    device: Option<Arc<Mutex<Box<dyn Transport>>>>,
    now: Duration,
}

impl Line {
    fn replaying(script: &[u8]) -> Arc<Self> {
        Arc::new(Self {
            script: Arc::new(script.to_vec().into()),
            device: None,
            now: Duration::ZERO,
        })
    }

    fn record(&self, completion: &Completion, buffer: &[u8]) {
        let verdict = match completion.status {
            Status::Good => Verdict::Good,
            Status::CheckCondition(sense) => Verdict::Sense(sense.as_bytes().into()),
            Status::Busy => Verdict::Busy,
            Status::ReservationConflict => Verdict::Conflict,
            Status::Other(code) => Verdict::Other(code),
        };
        let residual_bytes = completion.residual_bytes;
        let data = buffer[..buffer.len().saturating_sub(residual_bytes)].to_vec();
        self.script.lock().extend(entail_codec::encode(&Reply { verdict, residual_bytes, data }));
    }

    fn replay(&self, buffer: &mut [u8]) -> Result<Completion, TransportError> {
        let mut script = self.script.lock();
        let mut rest = &script[..];
        let reply: Reply =
            entail_codec::take(&mut rest).or(Err(TransportError::Lost("the end")))?;
        *script = rest.to_vec();
        buffer.iter_mut().zip(reply.data).for_each(|(place, byte)| *place = byte);
        let status = match reply.verdict {
            Verdict::Good => Status::Good,
            Verdict::Sense(bytes) => Status::CheckCondition(SenseBytes::new(&bytes)),
            Verdict::Busy => Status::Busy,
            Verdict::Conflict => Status::ReservationConflict,
            Verdict::Other(code) => Status::Other(code),
        };
        Ok(Completion { status, residual_bytes: reply.residual_bytes, elapsed: Duration::ZERO })
    }
}

impl Bus for Line {
    fn devices(&self) -> Result<Vec<String>, TransportError> {
        Ok(vec!["line".into()])
    }

    fn open(&self, _: &str) -> Result<Box<dyn Transport>, TransportError> {
        Ok(Box::new(self.clone()))
    }
}

impl Transport for Line {
    fn execute(
        &mut self,
        cdb: &[u8],
        data: Data<'_>,
        timeout: Duration,
    ) -> Result<Completion, TransportError> {
        let (completion, buffer) = match (&self.device, data) {
            (None, Data::FromDevice(buffer)) => return self.replay(buffer),
            (None, _) => return self.replay(&mut []),
            (Some(device), Data::FromDevice(buffer)) => {
                (device.lock().execute(cdb, Data::FromDevice(buffer), timeout)?, &*buffer)
            }
            (Some(device), data) => (device.lock().execute(cdb, data, timeout)?, &[][..]),
        };
        self.record(&completion, buffer);
        Ok(completion)
    }

    fn now(&self) -> Duration {
        self.now
    }

    fn sleep(&mut self, duration: Duration) {
        self.now += duration;
        self.device.iter().for_each(|device| device.lock().sleep(duration));
    }

    fn max_transfer_bytes(&self) -> usize {
        2 << 20
    }

    fn io_mode(&self) -> IoMode {
        IoMode::Copied
    }
}

type Dialogue = fn(Arc<dyn Bus>, &str) -> Result<(), Error>;

/// The device's serial number, and then its replies. The first drive has a cartridge.
fn recording(serial: fn(&Library) -> String, dialogue: Dialogue) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let library =
        Library::create(folder.path(), &Spec { cartridges: 3, ..Spec::default() }).unwrap();
    let (bus, serial) = (library.bus(), serial(&library));
    move_one(&mut Changer::open(bus.clone(), &library.changer_serial().unwrap()).unwrap()).unwrap();
    let record = |path: String| {
        let script = Arc::new(Mutex::new(entail_codec::encode(&serial)));
        let line = Line {
            script,
            device: Some(Arc::new(bus.open(&path).ok()?.into())),
            now: Duration::ZERO,
        };
        dialogue(Arc::new(line.clone()), &serial).ok().map(|()| line.script.lock().clone())
    };
    bus.devices().unwrap().into_iter().find_map(record).expect("one device has that serial number")
}

fn replay(mut bytes: &[u8], dialogue: Dialogue) -> Option<()> {
    let serial = entail_codec::take(&mut bytes).ok()?;
    dialogue(Line::replaying(bytes), serial).map_err(|error| error.to_string()).ok()
}

fn move_one(changer: &mut Changer) -> Result<(), Error> {
    let elements = changer.inventory()?;
    let find = |kind, full| elements.iter().find(|it| (it.kind, it.full) == (kind, full));
    let ends = find(ElementKind::Slot, true).zip(find(ElementKind::Drive, false));
    ends.map_or(Ok(()), |(from, to)| changer.move_medium(from.address, to.address).map(drop))
}

pub mod drive_replies {
    use super::*;

    fn dialogue(bus: Arc<dyn Bus>, serial: &str) -> Result<(), Error> {
        let mut drive =
            Drive::open(bus, serial, DriveOptions { reservation_key: 1, append_only: true })?;
        let mut record = [0; 64 + RECORD_SLACK_BYTES];
        black_box((drive.has_cartridge()?, drive.load()?, drive.attributes()?));
        black_box(drive.write(&mut record, 64, entail_codec::crc32c(&[0; 64]))?);
        drive.write_filemarks(1)?;
        drive.locate(0)?;
        // The record, the filemark and the end of data.
        (0..3).try_for_each(|_| drive.read(&mut record, 64).map(drop))?;
        black_box((drive.position()?, drive.space_to_end()?));
        tour_with(&drive.wrap_ends()?.unwrap_or_default());
        black_box((
            drive.recommended_order(&[1..2, 0..1])?,
            drive.alerts()?.names(),
            drive.counters()?,
        ));
        drive.unload()
    }

    pub fn seeds() -> Seeds {
        vec![recording(|library| library.drive_serials().unwrap().remove(0), dialogue)]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        replay(bytes, dialogue)
    }
}

pub mod changer_replies {
    use super::*;

    fn dialogue(bus: Arc<dyn Bus>, serial: &str) -> Result<(), Error> {
        move_one(&mut Changer::open(bus, serial)?)
    }

    pub fn seeds() -> Seeds {
        vec![recording(|library| library.changer_serial().unwrap(), dialogue)]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        replay(bytes, dialogue)
    }
}

/// One reply or sense, raw or as a hex dump, as it is decoded for a bug report.
pub mod scsi_capture {
    use super::*;

    pub fn seeds() -> Seeds {
        let mut seeds = Seeds::new();
        for script in [drive_replies::seeds(), changer_replies::seeds()].concat() {
            let mut rest = &script[..];
            entail_codec::take::<&str>(&mut rest).expect("it starts with a serial number");
            while let Ok(Reply { verdict, data, .. }) = entail_codec::take(&mut rest) {
                seeds.push(if let Verdict::Sense(sense) = verdict { sense } else { data });
            }
        }
        seeds.retain(|seed| run(seed).is_some());
        let dump = String::from_iter(seeds[0].iter().map(|byte| format!("{byte:02x} ")));
        seeds.push(format!(" 00     {dump}\n").into());
        seeds
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let bytes = &decode::capture(bytes);
        any([
            Sense::parse(bytes).map(|it| it.to_string()).is_ok(),
            decode::inquiry(bytes).map(|it| it.to_string()).is_ok(),
            decode::element_status(bytes).map(|it| it.to_string()).is_ok(),
            decode::log_page(bytes).map(|it| it.to_string()).is_ok(),
        ])
    }
}
