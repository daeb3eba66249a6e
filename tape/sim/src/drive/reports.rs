//! What a drive tells of itself and its cartridge: limits, log pages and cartridge memory.

use entail_device::scsi::{
    attributes::{self, Attribute},
    log::{self, Counter},
    opcode, padded, put,
    sense::{Code, Key},
    stream, tape_alert, timeouts,
};

use super::{SimDrive, records::MAX_RECORD_BYTES};
use crate::{
    CartridgeKind,
    cartridge::Cartridge,
    command::{BAD_FIELD, BAD_PARAMETER, Command, Exception, Outcome, check, with_header},
    mechanics::BUFFER_BYTES,
    state::serial_number,
};

const MB: u64 = 1_000_000;

pub(super) fn block_limits(command: &mut Command) -> Outcome {
    let mut reply = [0; stream::BLOCK_LIMITS_BYTES];
    put(&mut reply, 1..4, MAX_RECORD_BYTES as u64);
    put(&mut reply, 4..6, 1);
    command.answer_fixed(&reply)
}

pub(super) fn timeouts(command: &mut Command) -> Outcome {
    use opcode::{LOAD_UNLOAD, LOCATE, READ, REWIND, SPACE, WRITE, WRITE_FILEMARKS};
    let entries = [REWIND, READ, WRITE, WRITE_FILEMARKS, SPACE, LOAD_UNLOAD, LOCATE].map(|code| {
        let mut entry = [0; timeouts::ENTRY_BYTES];
        entry[0] = code;
        put(&mut entry, 6..8, opcode::cdb_length(code) as u64);
        put(&mut entry, 16..20, timeouts::fallback_s(code));
        entry
    });
    command.answer(6..10, &with_header(4, 0..4, entries.as_flattened()))
}

impl SimDrive {
    pub(super) fn log_sense(&mut self, command: &mut Command) -> Outcome {
        let page = command.cdb[2] & 0x3F;
        let (counters, width) = match page {
            log::TAPE_ALERT => (self.take_alerts()?, 1),
            _ => (self.counters(), size_of::<u64>()),
        };
        let mut body = Vec::new();
        for (counter, value) in counters.into_iter().filter(|(counter, _)| counter.page == page) {
            body.extend(counter.code.to_be_bytes());
            body.extend([0, width as u8]);
            body.extend(&value.to_be_bytes()[size_of::<u64>() - width..]);
        }
        if body.is_empty() && page != log::VOLUME_STATISTICS {
            return Err(BAD_FIELD.into());
        }
        let mut reply = with_header(4, 2..4, &body);
        reply[0] = page;
        command.answer(7..9, &reply)
    }

    fn take_alerts(&mut self) -> Result<Vec<(Counter, u64)>, Exception> {
        let raised = self.change_drive(|drive| std::mem::take(&mut drive.alerts))?;
        let counter = |flag: u8| Counter { page: log::TAPE_ALERT, code: flag.into() };
        let flags = 1..=tape_alert::LAST_FLAG;
        Ok(flags.map(|flag| (counter(flag), raised.contains(&flag).into())).collect())
    }

    fn counters(&mut self) -> Vec<(Counter, u64)> {
        let tally = self.mechanism.tally();
        let mut counters = vec![
            (log::RECOVERED_WRITES, 0),
            (log::UNRECOVERED_WRITES, self.faults.write_errors),
            (log::RECOVERED_READS, 0),
            (log::UNRECOVERED_READS, self.faults.read_errors),
            (log::BYTES_FROM_HOST, tally.written_bytes),
            (log::BYTES_TO_HOST, tally.read_bytes),
            (log::BUFFER_MB, BUFFER_BYTES / MB),
            (log::CLEANING_REQUIRED, self.state.dirty.into()),
            (log::REPOSITIONS, tally.backhitches),
        ];
        if let Ok(mount) = self.content.mount() {
            counters.extend([
                (log::MB_AFTER_EARLY_WARNING, mount.reserve_bytes(&self.store.spec) / MB),
                (log::MOUNTS, mount.state.mounts.into()),
                (log::CAPACITY_MB, mount.capacity_bytes / MB),
                (log::USED_MB, mount.files.end_bytes().min(mount.capacity_bytes) / MB),
                (log::WRITE_PROTECT, mount.state.write_protected.into()),
                (log::WORM, (mount.state.kind == CartridgeKind::Worm).into()),
            ]);
        }
        counters.sort_by_key(|(counter, _)| counter.code);
        counters
    }

    pub(super) fn read_attributes(&mut self, command: &mut Command) -> Outcome {
        use attributes::{ASCII, BINARY, READ_ONLY};
        let mount = self.content.mount()?;
        let (cartridge, partition) = (&mount.state, command.cdb[attributes::PARTITION]);
        if !cartridge.has_partition(partition) {
            return Err(BAD_FIELD.into());
        }
        let capacity_bytes = cartridge.capacity_bytes(&self.store.spec, partition);
        let used_bytes = match partition == mount.partition {
            true => mount.files.end_bytes(),
            false => Cartridge::open(&self.store.dir, &cartridge.file, partition)?.end_bytes(),
        };
        let binary =
            |id, value: &[u8]| Attribute { id, flags: READ_ONLY | BINARY, value: value.into() };
        let number = |id, value: u64| binary(id, &value.to_be_bytes());
        let ascii = |id, value| Attribute { id, flags: READ_ONLY | ASCII, value };
        let remaining_bytes = capacity_bytes.saturating_sub(used_bytes);
        let serial = serial_number('C', &self.store.spec, cartridge.id);
        let kind = if cartridge.kind == CartridgeKind::Worm { attributes::TYPE_WORM } else { 0 };
        let mut list = vec![
            number(attributes::REMAINING_MIB, remaining_bytes >> 20),
            number(attributes::CAPACITY_MIB, capacity_bytes >> 20),
            number(attributes::LOAD_COUNT, cartridge.mounts.into()),
            binary(attributes::CHANGE_REFERENCE, &cartridge.changes.to_be_bytes()),
            ascii(attributes::MANUFACTURER, padded(log::REPOSITIONS_VENDOR, 8)),
            ascii(attributes::SERIAL, padded(&serial, 32)),
            binary(attributes::DENSITY_CODE, &[cartridge.media.density_code()]),
            binary(attributes::MEDIUM_TYPE, &[kind]),
        ];
        let written = [&cartridge.host_attributes, &cartridge.second_attributes];
        list.extend(written[usize::from(partition)].iter().cloned());
        let first = list.iter().position(|found| u64::from(found.id) == command.field(8..10));
        command.answer(10..14, &attributes::encode_list(&list[first.ok_or(BAD_FIELD)?..]))
    }

    pub(super) fn write_attributes(&mut self, command: &Command) -> Outcome {
        let (state, partition) = (&self.content.mount()?.state, command.cdb[attributes::PARTITION]);
        if state.write_protected {
            return check(Key::DataProtect, Code::WRITE_PROTECTED);
        } else if !state.has_partition(partition) {
            return Err(BAD_FIELD.into());
        }
        let parameters = command.parameters(10..14)?;
        let list = attributes::parse_list(parameters).map_err(|_| BAD_PARAMETER)?;
        if !list.is_sorted_by(|before, after| before.id < after.id)
            || list.iter().any(|attribute| attribute.id < attributes::APPLICATION_VENDOR)
        {
            return Err(BAD_PARAMETER.into());
        }
        self.change_cartridge(|cartridge| {
            let kept = if partition == 0 {
                &mut cartridge.host_attributes
            } else {
                &mut cartridge.second_attributes
            };
            kept.retain(|old| list.iter().all(|new| new.id != old.id));
            kept.extend(list.iter().cloned());
            kept.sort_by_key(|attribute| attribute.id);
        })?;
        Ok(parameters.len())
    }
}
