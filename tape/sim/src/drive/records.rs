//! Reading, writing and positioning.

use entail_device::{
    RECORD_SLACK_BYTES,
    scsi::{
        partitions, put,
        sense::{Code, Key, Sense},
        stream, tape_alert,
    },
};

use super::{Mount, SimDrive};
use crate::{
    CartridgeKind, Effect, Error, Spec,
    command::{BAD_FIELD, Command, Exception, Outcome, check},
    error::at,
};

pub(super) const MAX_RECORD_BYTES: usize = 8 << 20;
/// What an LTO-9 drive promises after its early warning.
const EARLY_WARNING_BYTES: u64 = 49_000_000;
/// How many writes succeed from one that is doomed on.
const DEFERRED_WRITES: usize = 8;
const FIXED_BLOCKS: u8 = 0x01;

const END_OF_DATA: Sense = Sense::new(Key::BlankCheck, Code::END_OF_DATA);
const NO_END_OF_DATA: Sense = Sense::new(Key::MediumError, Code::NO_END_OF_DATA);

const fn at_end(key: Key) -> Sense {
    Sense { end_of_medium: true, ..Sense::new(key, Code::END_OF_TAPE) }
}

impl Mount {
    /// From the early warning, which comes at the capacity, to the physical end.
    pub(super) fn reserve_bytes(&self, spec: &Spec) -> u64 {
        let scaled = (self.capacity_bytes / 32).clamp(1 << 20, EARLY_WARNING_BYTES);
        spec.quirks.early_warning_bytes.unwrap_or(scaled)
    }

    fn end_of_data(&self) -> Sense {
        if self.state.no_end_of_data { NO_END_OF_DATA } else { END_OF_DATA }
    }

    /// What a write that ended here has to add.
    fn warning(&mut self, programmed_mb: u32) -> Option<Sense> {
        let programmed_bytes = (u64::from(programmed_mb) * 1_000_000).min(self.capacity_bytes / 16);
        let end_bytes = self.files.end_bytes();
        if end_bytes >= self.capacity_bytes {
            return Some(at_end(Key::NoSense));
        }
        let inside = end_bytes >= self.capacity_bytes - programmed_bytes;
        let warned = std::mem::replace(&mut self.warned, inside);
        (inside && !warned).then_some(Sense::new(Key::NoSense, Code::PROGRAMMABLE_WARNING))
    }
}

fn ending(sense: Option<Sense>, transferred_bytes: usize) -> Outcome {
    sense.map_or(Ok(transferred_bytes), |sense| Err(Exception::Check { sense, transferred_bytes }))
}

impl SimDrive {
    pub(super) fn read(&mut self, command: &mut Command) -> Outcome {
        if command.cdb[1] & FIXED_BLOCKS != 0 {
            return Err(BAD_FIELD.into());
        }
        let buffer = command.room(2..5)?;
        let asked = Some(buffer.len() as i64);
        self.flush()?;
        let mount = self.content.mount()?;
        let Some(&record) = mount.files.records().get(mount.block) else {
            return Err(Sense { information: asked, ..mount.end_of_data() }.into());
        };
        let damaged = mount.state.unreadable_blocks.contains(&(mount.block as u64));
        if damaged || self.state.cannot_read || ![0, self.state.id].contains(&record.sole_reader) {
            self.faults.read_errors += 1;
            self.raise(tape_alert::HARD_ERROR)?;
            self.raise(if damaged { tape_alert::MEDIA } else { tape_alert::READ_WARNING })?;
            return check(Key::MediumError, Code::READ_ERROR);
        }

        let length_bytes = record.length_bytes as usize;
        let (payload, rest) = buffer.split_at_mut(length_bytes.min(buffer.len()));
        mount.files.read(&record, payload)?;
        mount.block += 1;
        self.clock = self.mechanism.read(self.clock, length_bytes as u64);
        if length_bytes == 0 {
            let filemark = Sense::new(Key::NoSense, Code::FILEMARK);
            return Err(Sense { filemark: true, information: asked, ..filemark }.into());
        }
        let crc = &record.crc32c.to_le_bytes()[..self.modes.crc_bytes()];
        rest.iter_mut().zip(crc).for_each(|(room, byte)| *room = *byte);

        let sent_bytes = length_bytes + crc.len();
        let mismatch = (sent_bytes != buffer.len()).then(|| Sense {
            wrong_length: true,
            information: Some(buffer.len() as i64 - sent_bytes as i64),
            ..Sense::new(Key::NoSense, Code::NONE)
        });
        ending(mismatch, sent_bytes.min(buffer.len()))
    }

    pub(super) fn write(&mut self, command: &mut Command) -> Outcome {
        let sent = command.parameters(2..5)?;
        let length_bytes = sent.len().saturating_sub(self.modes.crc_bytes());
        if command.cdb[1] & FIXED_BLOCKS != 0 || !(1..=MAX_RECORD_BYTES).contains(&length_bytes) {
            return Err(BAD_FIELD.into());
        }
        let (payload, crc) = sent.split_at(length_bytes);
        let stated = <[u8; RECORD_SLACK_BYTES]>::try_from(crc).ok().map(u32::from_le_bytes);
        let crc32c = match stated {
            Some(stated) if !self.store.spec.check_write_crc => stated,
            _ => crc_fast::crc32_iscsi(payload),
        };
        if stated.is_some_and(|stated| stated != crc32c) {
            return check(Key::HardwareError, Code::BLOCK_CRC);
        }
        self.begin_writing()?;
        self.meet_write_faults()?;

        let mount = self.content.mount()?;
        let end_bytes = mount.capacity_bytes.saturating_add(mount.reserve_bytes(&self.store.spec));
        if mount.files.end_bytes() + length_bytes as u64 > end_bytes {
            return Err(at_end(Key::VolumeOverflow).into());
        }
        let sole_reader = if self.state.writes_for_itself { self.state.id } else { 0 };
        mount.files.append(payload, crc32c, sole_reader)?;
        mount.block += 1;
        self.clock = self.mechanism.write(self.clock, length_bytes as u64);
        mount.files.trickle(self.mechanism.on_tape_bytes(self.clock))?;

        let dirty = self.state.dirty.then_some(Sense::new(Key::Recovered, Code::CLEANING_WANTED));
        ending(mount.warning(self.modes.early_warning_mb).or(dirty), sent.len())
    }

    fn meet_write_faults(&mut self) -> Result<(), Exception> {
        let block = self.content.mount()?.block;
        if self.faults.take(Effect::HostDiskFull) {
            return Err(at(&self.store.dir)(rustix::io::Errno::NOSPC.into()).into());
        }
        if self.faults.take(Effect::WriteError) {
            return Err(self.write_error()?.into());
        }
        if self.faults.take(Effect::DeferredWriteError) {
            self.faults.doomed_block.get_or_insert(block);
        }
        match self.faults.doomed_block {
            Some(doomed) if block >= doomed + DEFERRED_WRITES => self.flush(),
            _ => Ok(()),
        }
    }

    fn write_error(&mut self) -> Result<Sense, Error> {
        self.faults.write_errors += 1;
        self.raise(tape_alert::HARD_ERROR)?;
        self.raise(tape_alert::WRITE_FAILURE)?;
        Ok(Sense::new(Key::MediumError, Code::WRITE_ERROR))
    }

    pub(super) fn write_filemarks(&mut self, command: &Command) -> Outcome {
        let count = command.field(2..5);
        if count > 0 {
            self.begin_writing()?;
            self.clock = self.mechanism.write(self.clock, 0);
        }
        let mount = self.content.mount()?;
        for _ in 0..count {
            mount.files.append(&[], 0, 0)?;
            mount.block += 1;
        }
        if command.cdb[1] & stream::IMMEDIATE == 0 {
            if self.faults.doomed_block.is_none() {
                mount.files.sync()?;
            }
            self.flush()?;
        }
        if count > 0 && self.content.mount()?.state.divided {
            self.change_cartridge(|cartridge| cartridge.changes += 1)?;
        }
        let warning = self.content.mount()?.warning(self.modes.early_warning_mb);
        ending(warning.filter(|_| count > 0), 0)
    }

    /// Checks that a write may start here, and ends the tape here.
    fn begin_writing(&mut self) -> Result<(), Exception> {
        let mount = self.content.mount()?;
        let block = mount.block;
        let overwrites = block < mount.files.end_block() || mount.state.no_end_of_data;
        let allowed = mount.overwrite_block.take() == Some(block);
        if mount.state.write_protected {
            return check(Key::DataProtect, Code::WRITE_PROTECTED);
        } else if overwrites && mount.state.kind == CartridgeKind::Worm {
            return check(Key::DataProtect, Code::WORM_OVERWRITE);
        } else if overwrites && self.modes.append_only && !allowed {
            return check(Key::DataProtect, Code::OVERWRITE_REFUSED);
        }
        mount.files.truncate(block)?;
        if overwrites {
            self.change_cartridge(|cartridge| {
                cartridge.no_end_of_data = false;
                cartridge.unreadable_blocks.retain(|&damaged| damaged < block as u64);
            })?;
        }
        Ok(())
    }

    /// Empties the buffer onto the tape, and reports a write that failed on the way.
    pub(super) fn flush(&mut self) -> Result<(), Exception> {
        let doomed = self.faults.doomed_block.is_some();
        self.drain()?;
        if doomed { Err(Sense { deferred: true, ..self.write_error()? }.into()) } else { Ok(()) }
    }

    /// Empties the buffer onto the tape, with nobody to report to.
    pub(super) fn drain(&mut self) -> Result<(), Error> {
        if let Some(doomed) = self.faults.doomed_block.take() {
            self.lose_from(doomed)?;
        }
        let Ok(mount) = self.content.mount() else { return Ok(()) };
        self.clock = self.mechanism.flush(self.clock);
        mount.files.save(mount.files.end_block())
    }

    /// Records from `block` on never reached the tape.
    pub(super) fn lose_from(&mut self, block: usize) -> Result<(), Error> {
        let Ok(mount) = self.content.mount() else { return Ok(()) };
        mount.files.truncate(block)?;
        mount.block = mount.files.end_block();
        self.mechanism.abandon(self.clock, mount.files.end_bytes());
        mount.files.save(mount.block)
    }

    pub(super) fn rewind(&mut self) -> Outcome {
        self.flush()?;
        self.content.mount()?.block = 0;
        self.clock = self.mechanism.rewind(self.clock);
        Ok(0)
    }

    /// Goes to a block, or with none to the end of data.
    pub(super) fn locate(&mut self, target: Option<u64>) -> Outcome {
        self.flush()?;
        let mount = self.content.mount()?;
        let end_block = mount.files.end_block() as u64;
        mount.block = target.unwrap_or(end_block).min(end_block) as usize;
        self.clock = self.mechanism.locate(self.clock, mount.files.offset_bytes(mount.block));
        let overran = target.map_or(mount.state.no_end_of_data, |block| block > end_block);
        ending(overran.then(|| mount.end_of_data()), 0)
    }

    /// With none behind it, it stops at the beginning.
    pub(super) fn back_to_filemark(&mut self) -> Outcome {
        let mount = self.content.mount()?;
        let behind = &mount.files.records()[..mount.block];
        let filemark = behind.iter().rposition(|record| record.length_bytes == 0);
        self.locate(Some(filemark.unwrap_or(0) as u64))?;
        let beginning = Sense { end_of_medium: true, ..Sense::new(Key::NoSense, Code::NONE) };
        ending(filemark.is_none().then_some(beginning), 0)
    }

    pub(super) fn read_position(&mut self, command: &mut Command) -> Outcome {
        let mount = self.content.mount()?;
        let mut reply = [0; stream::POSITION_BYTES];
        reply[0] = if mount.block == 0 { stream::AT_BEGINNING } else { 0 };
        put(&mut reply, 4..8, mount.partition.into());
        put(&mut reply, 8..16, mount.block as u64);
        command.answer_fixed(&reply)
    }

    pub(super) fn allow_overwrite(&mut self, command: &Command) -> Outcome {
        let mount = self.content.mount()?;
        mount.may_format = command.cdb[2] == partitions::OVERWRITE_BY_FORMAT;
        if mount.may_format {
            return Ok(0);
        } else if command.cdb[2] != stream::OVERWRITE_HERE
            || command.field(4..12) != mount.block as u64
        {
            return Err(BAD_FIELD.into());
        }
        mount.overwrite_block = Some(mount.block);
        Ok(0)
    }
}
