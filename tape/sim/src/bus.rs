//! The library as a bus, and the transports to its devices.

use std::{io, sync::Arc, thread, time::Duration};

use entail_device::{Bus, Completion, Data, IoMode, Transport, TransportError, scsi::opcode};
use parking_lot::Mutex;

use crate::{Error, Pace, changer::SimChanger, command::Command, drive::SimDrive, store::Store};

const CHANGER_PATH: &str = "sim:changer";
const MAX_TRANSFER_BYTES: usize = 2 << 20;
/// In real time a device may run this far ahead of the wall clock, so that sleeps are few.
const LEAD: Duration = Duration::from_millis(20);

/// The devices of one library, in one process. Locks are taken in this order: changer, drives by
/// index, store.
pub(crate) struct Plant {
    pub store: Arc<Store>,
    pub changer: Mutex<SimChanger>,
    drives: Mutex<Vec<Arc<Mutex<SimDrive>>>>,
}

impl Plant {
    pub fn new(store: Store) -> Self {
        let changer = Mutex::new(SimChanger::new(&store.spec));
        Self { store: Arc::new(store), changer, drives: Mutex::default() }
    }

    /// `index` must be that of a drive in the state.
    pub fn drive(&self, index: usize) -> Arc<Mutex<SimDrive>> {
        let mut drives = self.drives.lock();
        for next in drives.len()..=index {
            drives.push(Arc::new(Mutex::new(SimDrive::new(self.store.clone(), next))));
        }
        drives[index].clone()
    }

    pub fn drives(&self) -> Result<Vec<Arc<Mutex<SimDrive>>>, Error> {
        let count = self.store.read(|state| state.drives.len())?;
        Ok((0..count).map(|index| self.drive(index)).collect())
    }

    /// In real time, waits for the wall clock to come near a device's.
    fn keep_pace(&self, clock: Duration) {
        if self.store.spec.pace != Pace::Virtual {
            let ahead = clock.saturating_sub(self.store.wall_clock());
            if ahead > LEAD {
                thread::sleep(ahead);
            }
        }
    }
}

pub(crate) struct SimBus(pub Arc<Plant>);

impl SimBus {
    /// The path, index and node of each drive that is alive.
    fn live_drives(&self) -> Result<Vec<(String, usize, u32)>, Error> {
        self.0.store.read(|state| {
            let live = state.drives.iter().enumerate().filter(|(_, drive)| !drive.dead);
            live.map(|(index, drive)| (format!("sim:{}", drive.node), index, drive.node)).collect()
        })
    }
}

impl Bus for SimBus {
    fn devices(&self) -> Result<Vec<String>, TransportError> {
        let changer = self.0.store.spec.changer.then(|| CHANGER_PATH.to_owned());
        Ok(self.live_drives()?.into_iter().map(|(path, ..)| path).chain(changer).collect())
    }

    fn open(&self, path: &str) -> Result<Box<dyn Transport>, TransportError> {
        let device = match self.live_drives()?.into_iter().find(|found| found.0 == path) {
            Some((_, index, node)) => {
                let drive = self.0.drive(index);
                drive.lock().connect();
                Device::Drive { drive, node }
            }
            None if path == CHANGER_PATH && self.0.store.spec.changer => {
                Device::Changer { clock: Duration::ZERO }
            }
            None => {
                let source = io::ErrorKind::NotFound.into();
                return Err(TransportError::Open { path: path.to_owned(), source });
            }
        };
        Ok(Box::new(Port { plant: self.0.clone(), device }))
    }
}

enum Device {
    Drive {
        drive: Arc<Mutex<SimDrive>>,
        node: u32,
    },
    /// In virtual time this clock follows the moves made through this port, and so steps back
    /// when one is booked for a drive whose own clock lags.
    Changer {
        clock: Duration,
    },
}

struct Port {
    plant: Arc<Plant>,
    device: Device,
}

impl Transport for Port {
    fn execute(
        &mut self,
        cdb: &[u8],
        data: Data<'_>,
        _timeout: Duration,
    ) -> Result<Completion, TransportError> {
        if data.length_bytes() > self.max_transfer_bytes() {
            let action = "sending more than the adapter's largest transfer".to_owned();
            return Err(TransportError::Host {
                action,
                source: io::ErrorKind::InvalidInput.into(),
            });
        }
        Command::complete(cdb, data, |command| {
            let (outcome, span) = match &mut self.device {
                Device::Drive { drive, node } => drive.lock().execute(*node, command),
                Device::Changer { clock } => {
                    let mut span = *clock..*clock;
                    let outcome =
                        self.plant.changer.lock().execute(&self.plant, command, &mut span);
                    *clock = span.end;
                    (outcome, span)
                }
            };
            // A scan must not wait for what others have asked of the drive.
            if command.opcode() != opcode::INQUIRY {
                self.plant.keep_pace(span.end);
            }
            (outcome, span.end - span.start)
        })
    }

    fn now(&self) -> Duration {
        match &self.device {
            Device::Drive { drive, .. } => drive.lock().now(),
            Device::Changer { clock } => self.plant.store.wall_clock().max(*clock),
        }
    }

    fn sleep(&mut self, duration: Duration) {
        let end = self.now() + duration;
        match &mut self.device {
            Device::Drive { drive, .. } => drive.lock().wait_until(end),
            Device::Changer { clock } => *clock = end,
        }
        self.plant.keep_pace(end);
    }

    fn max_transfer_bytes(&self) -> usize {
        self.plant.store.spec.quirks.max_transfer_bytes.unwrap_or(MAX_TRANSFER_BYTES)
    }

    fn io_mode(&self) -> IoMode {
        IoMode::Direct
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        if let Device::Drive { drive, .. } = &self.device {
            drive.lock().disconnect();
        }
    }
}
