//! Counts down to injected faults, and makes them happen.

use entail_device::scsi::{opcode, sense::Code, tape_alert};

use super::{SimDrive, modes::Modes};
use crate::{
    Effect, Error, Injection, Trigger,
    state::{CartridgeState, Holder, State},
};

struct Countdown {
    id: u32,
    opcode: u8,
    left: u64,
}

#[derive(Default)]
pub(super) struct Faults {
    countdowns: Vec<Countdown>,
    /// Effects that wait for the next command that they can spoil.
    pending: Vec<Effect>,
    /// The first buffered block that will not reach the tape.
    pub doomed_block: Option<usize>,
    pub read_errors: u64,
    pub write_errors: u64,
}

impl Faults {
    /// Starts counting for new injections, and stops for those that have struck elsewhere.
    pub fn arm(&mut self, state: &State, serial: &str) {
        self.countdowns.retain(|known| state.injections.iter().any(|(id, _)| *id == known.id));
        for (id, injection) in &state.injections {
            let (opcode, left) = match injection.when {
                Trigger::AfterWrites(left) => (opcode::WRITE, left),
                Trigger::AfterReads(left) => (opcode::READ, left),
                Trigger::Now | Trigger::AfterMoves(_) => continue,
            };
            if injection.concerns(serial) && self.countdowns.iter().all(|known| known.id != *id) {
                self.countdowns.push(Countdown { id: *id, opcode, left });
            }
        }
    }

    pub fn take(&mut self, effect: Effect) -> bool {
        let found = self.pending.iter().position(|pending| *pending == effect);
        found.map(|index| self.pending.remove(index)).is_some()
    }
}

impl SimDrive {
    /// Counts a READ or WRITE that is about to run.
    pub(super) fn count_transfer(&mut self, opcode: u8) -> Result<(), Error> {
        let is_due = |countdown: &mut Countdown| {
            let due = countdown.opcode == opcode && countdown.left == 0;
            countdown.left = countdown.left.saturating_sub((countdown.opcode == opcode).into());
            due
        };
        let due: Vec<Countdown> = self.faults.countdowns.extract_if(.., is_due).collect();
        for countdown in due {
            // Another drive may have got there first.
            let claimed = self.store.update(|state| {
                Ok::<_, Error>(
                    state.injections.extract_if(.., |(id, _)| *id == countdown.id).next(),
                )
            })?;
            claimed.iter().try_for_each(|(_, injection)| self.suffer(injection))?;
        }
        Ok(())
    }

    pub fn suffer(&mut self, injection: &Injection) -> Result<(), Error> {
        match injection.effect {
            Effect::Reset => self.reset()?,
            Effect::PowerLoss => self.lose_power()?,
            Effect::PowerLossMidWrite => {
                self.lose_power()?;
                self.change_cartridge(|cartridge| cartridge.no_end_of_data = true)?;
            }
            Effect::Renumber => {
                self.reset()?;
                let node = self.store.update(|state| Ok::<_, Error>(state.next_id()))?;
                self.change_drive(|drive| drive.node = node)?;
            }
            Effect::DriveDies => {
                self.lose_power()?;
                self.change_drive(|drive| drive.dead = true)?;
            }
            effect @ (Effect::LostReply
            | Effect::WriteError
            | Effect::DeferredWriteError
            | Effect::HostDiskFull) => self.faults.pending.push(effect),
            Effect::ForeignReservation { key } => {
                if self.state.registered.is_some() {
                    self.attend(Code::PREEMPTED);
                }
                self.change_drive(|drive| {
                    (drive.holder, drive.registered) = (Some(Holder::OtherHost { key }), None);
                })?;
            }
            Effect::TapeAlert { flag } => self.raise(flag)?,
            Effect::Dirty => {
                self.raise(tape_alert::CLEAN_NOW)?;
                self.change_drive(|drive| drive.dirty = true)?;
            }
            Effect::CannotRead => self.change_drive(|drive| drive.cannot_read = true)?,
            Effect::WritesOnlyItCanRead => {
                self.change_drive(|drive| drive.writes_for_itself = true)?;
            }
            Effect::UnreadableBlock { block } => {
                let here = self.content.mount().map_or(0, |mount| mount.block as u64);
                self.damage(injection, |found| {
                    found.unreadable_blocks.push(block.unwrap_or(here))
                })?;
            }
            Effect::NoEndOfData => self.damage(injection, |found| found.no_end_of_data = true)?,
            Effect::WillNotLoad => {
                // One that is still threading fails too.
                if self.busy.take_if(|(until, _)| self.clock < *until).is_some() {
                    self.seen = None;
                }
                self.damage(injection, |found| found.will_not_load = true)?;
            }
            Effect::WillNotEject => self.damage(injection, |found| found.will_not_eject = true)?,
            Effect::RobotFails | Effect::ChangerReset => {
                let next_move = Injection { when: Trigger::AfterMoves(0), ..injection.clone() };
                self.store.update(|state| {
                    state.arm(next_move);
                    Ok::<_, Error>(())
                })?;
            }
        }
        self.refresh()
    }

    fn damage(
        &mut self,
        injection: &Injection,
        harm: impl FnOnce(&mut CartridgeState),
    ) -> Result<(), Error> {
        let empty = || Error::Refused(format!("drive {} holds no cartridge", self.state.serial));
        self.store.update(|state| {
            harm(match &injection.cartridge {
                Some(barcode) => state.cartridge(barcode)?,
                None => state.at_mut(self.address()).ok_or_else(empty)?,
            });
            Ok(())
        })
    }

    fn reset(&mut self) -> Result<(), Error> {
        self.drain()?;
        self.restart(Code::RESET);
        Ok(())
    }

    fn lose_power(&mut self) -> Result<(), Error> {
        let on_tape_bytes = self.mechanism.on_tape_bytes(self.clock);
        if let Ok(mount) = self.content.mount() {
            let kept = mount.files.blocks_before(on_tape_bytes).max(mount.files.saved_blocks());
            let doomed = self.faults.doomed_block.take();
            self.lose_from(doomed.map_or(kept, |doomed| doomed.min(kept)))?;
        }
        self.restart(Code::POWER_ON);
        self.change_drive(|drive| (drive.holder, drive.registered) = (None, None))
    }

    /// Forgets position and modes, and says so.
    pub(super) fn restart(&mut self, news: Code) {
        self.modes = Modes::default();
        if let Ok(mount) = self.content.mount() {
            (mount.block, mount.overwrite_block) = (0, None);
            self.clock = self.mechanism.rewind(self.clock);
        }
        self.attend(news);
    }
}
