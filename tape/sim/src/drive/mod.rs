//! A drive: which commands it accepts when, and how cartridges come and go.

mod faults;
mod layout;
mod modes;
mod partitions;
mod records;
mod reports;
mod reservation;

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use entail_device::scsi::{
    access_order::{ACCESS_ORDER, ORDER_LIMITS, VENDOR_ACTION},
    inquiry::TYPE_TAPE,
    opcode,
    partitions::CHANGE_PARTITION,
    sense::{Code, Key, Sense},
    stream, tape_alert,
    timeouts::REPORT_OPCODES,
};
use entail_order::Media;

use self::{faults::Faults, modes::Modes};
use crate::{
    CartridgeKind, DriveStats, Effect, Error, Feature,
    cartridge::Cartridge,
    command::{BAD_FIELD, BAD_OPCODE, Command, Exception, Outcome, check, lost},
    mechanics::{Mechanism, Tape},
    state::{CartridgeState, DriveState, Holder, drive_address},
    store::Store,
};

const CALIBRATION: Duration = Duration::from_secs(2 * 3600);
/// Assumed.
const CLEANING: Duration = Duration::from_secs(120);

pub(crate) fn product(generation: u8) -> String {
    format!("ULTRIUM-TD{generation:X}")
}

/// A threaded data cartridge.
struct Mount {
    /// A copy, as of the last refresh.
    state: CartridgeState,
    /// The one that the tape is in, which the files, the capacity and the blocks are of.
    partition: u8,
    files: Cartridge,
    capacity_bytes: u64,
    block: usize,
    blocks_at_load: usize,
    /// Where ALLOW OVERWRITE has permitted a write.
    overwrite_block: Option<usize>,
    may_format: bool,
    /// What MODE SELECT has asked of the next format.
    to_divide: bool,
    /// The programmable early warning has been given.
    warned: bool,
}

enum Content {
    /// Nothing that can be read or written, and the sense that says why.
    Unusable(Sense),
    Tape(Box<Mount>),
}

const EMPTY: Content = Content::Unusable(Sense::new(Key::NotReady, Code::NO_CARTRIDGE));
const EJECTED: Content = Content::Unusable(Sense::new(Key::NotReady, Code::NEEDS_LOAD));
const CLEANER: Sense = Sense::new(Key::NotReady, Code::CLEANER_LOADED);

impl Content {
    fn mount(&mut self) -> Result<&mut Mount, Sense> {
        match self {
            Self::Tape(mount) => Ok(mount),
            Self::Unusable(sense) => Err(*sense),
        }
    }
}

pub(crate) struct SimDrive {
    store: Arc<Store>,
    index: usize,
    /// A copy, as of the last refresh.
    state: DriveState,
    clock: Duration,
    mechanism: Mechanism,
    content: Content,
    /// The id, mount count and ejection of the cartridge that `content` stands for.
    seen: Option<(u32, u32, bool)>,
    /// Until when it is loading or cleaning, and what it says meanwhile.
    busy: Option<(Duration, Sense)>,
    attentions: VecDeque<Code>,
    modes: Modes,
    faults: Faults,
    /// The segments of the last recommended access order.
    order: Vec<u8>,
    connections: usize,
}

impl SimDrive {
    pub fn new(store: Arc<Store>, index: usize) -> Self {
        Self {
            mechanism: Mechanism::new(store.spec.pace.speedup()),
            store,
            index,
            state: DriveState::default(),
            clock: Duration::ZERO,
            content: EMPTY,
            seen: None,
            busy: None,
            attentions: VecDeque::from([Code::POWER_ON]),
            modes: Modes::default(),
            faults: Faults::default(),
            order: Vec::new(),
            connections: 0,
        }
    }

    pub fn address(&self) -> u16 {
        drive_address(self.index)
    }

    pub fn now(&self) -> Duration {
        self.clock.max(self.store.wall_clock())
    }

    pub fn wait_until(&mut self, time: Duration) {
        self.clock = self.now().max(time);
    }

    pub fn stats(&self, serial: String) -> DriveStats {
        DriveStats { serial, clock_s: self.now().as_secs_f64(), tally: self.mechanism.tally() }
    }

    pub fn connect(&mut self) {
        self.connections += 1;
    }

    /// A drive left alone writes out its buffer.
    pub fn disconnect(&mut self) {
        self.connections -= 1;
        if self.connections == 0 {
            // Nobody is left to tell, and nothing unflushed was promised.
            let _ = self.drain();
        }
    }

    /// Runs a command that came by way of `node`, and says when it ran.
    pub fn execute(&mut self, node: u32, command: &mut Command) -> (Outcome, Range<Duration>) {
        self.clock = self.now();
        let start = self.clock;
        (self.admit_and_run(node, command), start..self.clock)
    }

    fn admit_and_run(&mut self, node: u32, command: &mut Command) -> Outcome {
        let code = command.opcode();
        match code {
            opcode::READ | opcode::WRITE if self.state.id != 0 => self.count_transfer(code)?,
            opcode::LOCATE if self.state.id != 0 => {}
            _ => self.refresh()?,
        }
        if self.state.dead || self.state.node != node {
            return lost("the device is gone");
        }
        if code == opcode::INQUIRY {
            let product = product(self.state.generation);
            return command.answer_inquiry(TYPE_TAPE, &product, &self.state.serial);
        }
        if let Some(attention) = self.attentions.pop_front() {
            return check(Key::UnitAttention, attention);
        }
        if matches!(self.state.holder, Some(Holder::OtherHost { .. }))
            && !matches!(code, opcode::RESERVE_IN | opcode::RESERVE_OUT | opcode::LOG_SENSE)
        {
            return Err(Exception::Conflict);
        }
        if feature_of(command).is_some_and(|feature| self.lacks(feature)) {
            return Err(BAD_OPCODE.into());
        }
        self.run(command)
    }

    fn run(&mut self, command: &mut Command) -> Outcome {
        match (command.opcode(), command.cdb[1]) {
            (opcode::READ_BLOCK_LIMITS, _) => return reports::block_limits(command),
            (opcode::MAINTENANCE_IN, REPORT_OPCODES) => return reports::timeouts(command),
            (opcode::MAINTENANCE_IN, ORDER_LIMITS) => return layout::order_limits(command),
            (opcode::MODE_SENSE, _) => return self.mode_sense(command),
            (opcode::MODE_SELECT, _) => return self.mode_select(command),
            (opcode::LOG_SENSE, _) => return self.log_sense(command),
            (opcode::RESERVE_IN, _) => return self.reserve_in(command),
            (opcode::RESERVE_OUT, _) => return self.reserve_out(command),
            _ => {}
        }
        if let Some((_, sense)) = self.busy.filter(|&(until, _)| self.clock < until) {
            return Err(sense.into());
        }
        match (command.opcode(), command.cdb[1]) {
            (code @ (opcode::READ | opcode::WRITE), _) => {
                let outcome =
                    if code == opcode::READ { self.read(command) } else { self.write(command) };
                if self.faults.take(Effect::LostReply) { lost("the link failed") } else { outcome }
            }
            (opcode::TEST_UNIT_READY, _) => Ok(self.content.mount().map(|_| 0)?),
            (opcode::LOAD_UNLOAD, _) if command.cdb[4] & stream::LOAD != 0 => self.load(),
            (opcode::LOAD_UNLOAD, _) => self.eject().map(|()| 0),
            (opcode::WRITE_FILEMARKS, _) => self.write_filemarks(command),
            (opcode::REWIND, _) => self.rewind(),
            (opcode::LOCATE, 0) => self.locate(Some(command.field(4..12))),
            (opcode::LOCATE, CHANGE_PARTITION) => {
                self.locate_in(command.cdb[3], command.field(4..12))
            }
            (opcode::FORMAT_MEDIUM, _) => self.format(command),
            (opcode::SPACE, stream::SPACE_FILEMARKS) if command.field(2..5) == stream::ONE_BACK => {
                self.back_to_filemark()
            }
            (opcode::SPACE, stream::SPACE_TO_END) => self.locate(None),
            (opcode::READ_POSITION, stream::POSITION_LONG) => self.read_position(command),
            (opcode::ALLOW_OVERWRITE, _) => self.allow_overwrite(command),
            (opcode::READ_ATTRIBUTE, 0) => self.read_attributes(command),
            (opcode::WRITE_ATTRIBUTE, _) => self.write_attributes(command),
            (opcode::MAINTENANCE_IN, VENDOR_ACTION) => self.wrap_positions(command),
            (opcode::MAINTENANCE_OUT, ACCESS_ORDER) => self.generate_order(command),
            (opcode::MAINTENANCE_IN, ACCESS_ORDER) => self.receive_order(command),
            (opcode::LOCATE | opcode::SPACE | opcode::READ_POSITION, _) => Err(BAD_FIELD.into()),
            _ => Err(BAD_OPCODE.into()),
        }
    }

    fn lacks(&self, feature: Feature) -> bool {
        self.store.spec.lacks(feature) || (feature == Feature::Rao && self.state.generation < 9)
    }

    /// Catches up with what the robot, an operator or another process has changed.
    pub fn refresh(&mut self) -> Result<(), Error> {
        let (address, faults) = (self.address(), &mut self.faults);
        let (state, cartridge) = self.store.read(|state| {
            faults.arm(state, &state.drives[self.index].serial);
            (state.drives[self.index].clone(), state.at(address).cloned())
        })?;
        if self.state.id != 0 && self.state.id != state.id {
            self.restart(Code::POWER_ON);
        }
        self.state = state;
        let seen = cartridge.as_ref().map(|found| (found.id, found.mounts, found.ejected));
        match (cartridge, &mut self.content) {
            (Some(cartridge), Content::Tape(mount)) if seen == self.seen => {
                mount.state = cartridge;
                if mount.files.is_stale() {
                    mount.reopen(&self.store)?;
                    self.restart(Code::MEDIUM_CHANGED);
                }
            }
            _ if seen == self.seen => {}
            (cartridge, _) => {
                (self.content, self.seen, self.faults.doomed_block) = (EMPTY, None, None);
                if let Some(cartridge) = cartridge {
                    self.content = self.take_in(cartridge)?;
                } else {
                    self.busy = None;
                }
                self.seen = seen;
            }
        }
        Ok(())
    }

    fn take_in(&mut self, state: CartridgeState) -> Result<Content, Error> {
        let store = self.store.clone();
        let sped = |duration: Duration| duration.div_f64(store.spec.pace.speedup());
        if state.ejected {
            return Ok(EJECTED);
        }
        if !state.kind.holds_data() {
            self.busy = Some((self.now() + sped(CLEANING), CLEANER));
            let spent = state.kind == CartridgeKind::SpentCleaning;
            self.change_drive(|drive| {
                drive.dirty &= spent;
                drive.alerts.retain(|&flag| spent || flag != tape_alert::CLEAN_NOW);
                drive.alerts.extend(spent.then_some(tape_alert::CLEANER_SPENT));
            })?;
            return Ok(EJECTED);
        }
        if state.will_not_load {
            self.raise(tape_alert::RECOVERABLE_SNAP)?;
            return Ok(Content::Unusable(Sense::new(Key::MediumError, Code::LOAD_FAILED)));
        }
        if !state.media.fits_drive(self.state.generation) {
            self.raise(tape_alert::UNSUPPORTED_FORMAT)?;
            return Ok(Content::Unusable(Sense::new(Key::MediumError, Code::INCOMPATIBLE_MEDIUM)));
        }

        let files = Cartridge::open(&store.dir, &state.file, 0)?;
        let capacity_bytes = store.spec.capacity_bytes(state.media);
        let tape = Tape::new(state.media, capacity_bytes, store.spec.seed ^ u64::from(state.id));
        let mut ready = self.mechanism.load(self.now(), tape, files.end_bytes());
        if store.spec.quirks.calibration && state.media == Media::Lto9 && !state.calibrated {
            ready += sped(CALIBRATION);
            self.change_cartridge(|cartridge| cartridge.calibrated = true)?;
        }
        self.busy = Some((ready, Sense::new(Key::NotReady, Code::BECOMING_READY)));
        self.attend(Code::MEDIUM_CHANGED);
        Ok(Content::Tape(Box::new(Mount {
            capacity_bytes: state.capacity_bytes(&store.spec, 0),
            to_divide: state.divided,
            state,
            partition: 0,
            may_format: false,
            block: 0,
            blocks_at_load: files.end_block(),
            files,
            overwrite_block: None,
            warned: false,
        })))
    }

    fn load(&mut self) -> Outcome {
        if let Content::Tape(_) = self.content {
            return self.rewind();
        }
        self.change_cartridge(|cartridge| {
            (cartridge.ejected, cartridge.mounts) = (false, cartridge.mounts + 1);
        })?;
        self.refresh()?;
        match self.busy {
            Some((_, CLEANER)) => return Err(CLEANER.into()),
            Some((until, _)) => self.wait_until(until),
            None => {}
        }
        Ok(self.content.mount().map(|_| 0)?)
    }

    fn eject(&mut self) -> Result<(), Exception> {
        if self.seen.is_none() {
            return Ok(self.content.mount().map(drop)?);
        }
        if let Content::Tape(mount) = &self.content {
            if mount.state.will_not_eject {
                self.raise(tape_alert::UNLOAD_FAILURE)?;
                return check(Key::HardwareError, Code::LOAD_FAILED);
            }
            self.flush()?;
            self.clock = self.mechanism.unload(self.now());
        }
        self.change_cartridge(|cartridge| cartridge.ejected = true)?;
        Ok(self.refresh()?)
    }

    /// Gives the cartridge up to the robot.
    pub fn surrender(&mut self) -> Result<(), Exception> {
        if matches!(self.content, Content::Tape(_)) && self.store.spec.quirks.needs_unload {
            return check(Key::IllegalRequest, Code::NOT_EJECTED);
        }
        self.wait_until(self.busy.map_or(Duration::ZERO, |(until, _)| until));
        self.drain()?;
        if matches!(self.content, Content::Tape(_)) { self.eject() } else { Ok(()) }
    }

    fn attend(&mut self, code: Code) {
        if !self.attentions.contains(&code) {
            self.attentions.push_back(code);
        }
    }

    fn raise(&mut self, flag: u8) -> Result<(), Error> {
        self.change_drive(|drive| {
            drive.alerts.retain(|&raised| raised != flag);
            drive.alerts.push(flag);
        })
    }

    fn change_drive<T>(&mut self, change: impl FnOnce(&mut DriveState) -> T) -> Result<T, Error> {
        let (result, state) = self.store.update(|state| {
            let drive = &mut state.drives[self.index];
            Ok::<_, Error>((change(drive), drive.clone()))
        })?;
        self.state = state;
        Ok(result)
    }

    /// Changes the cartridge in the drive, if there is one.
    fn change_cartridge(&mut self, change: impl Fn(&mut CartridgeState)) -> Result<(), Error> {
        let address = self.address();
        self.store.update(|state| Ok::<_, Error>(state.at_mut(address).map(&change)))?;
        self.content.mount().into_iter().for_each(|mount| change(&mut mount.state));
        Ok(())
    }
}

/// The optional ability that a command belongs to.
fn feature_of(command: &Command) -> Option<Feature> {
    Some(match (command.opcode(), command.cdb[1]) {
        (opcode::MAINTENANCE_IN | opcode::MAINTENANCE_OUT, ACCESS_ORDER | ORDER_LIMITS) => {
            Feature::Rao
        }
        (opcode::MAINTENANCE_IN, VENDOR_ACTION) => Feature::WrapPositions,
        (opcode::MAINTENANCE_IN, REPORT_OPCODES) => Feature::DriveTimeouts,
        (opcode::RESERVE_IN | opcode::RESERVE_OUT, _) => Feature::Reservations,
        (opcode::READ_ATTRIBUTE | opcode::WRITE_ATTRIBUTE, _) => Feature::CartridgeMemory,
        (opcode::ALLOW_OVERWRITE, _) => Feature::AppendOnly,
        (opcode::LOG_SENSE, _) => Feature::Logs,
        (opcode::LOCATE, _) => Feature::Locate,
        _ => return None,
    })
}
