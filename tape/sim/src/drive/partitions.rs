//! A second partition. Each is modelled as starting at the load point.

use entail_device::scsi::{
    mode::ModeData,
    partitions::{self, FORMAT_BY_PAGE, PAGE_BYTES},
    sense::{Code, Key},
};

use super::{Mount, SimDrive};
use crate::{
    CartridgeKind, Error, Feature, Spec,
    cartridge::Cartridge,
    command::{BAD_FIELD, Command, Exception, Outcome, check},
    state::CartridgeState,
};

/// The least that a drive gives a partition. As many again lie unused between the two.
const SMALLEST_WRAPS: u64 = 2;

impl CartridgeState {
    pub(super) fn capacity_bytes(&self, spec: &Spec, partition: u8) -> u64 {
        let whole = spec.capacity_bytes(self.media);
        let smallest = whole / u64::from(self.media.wraps()) * SMALLEST_WRAPS;
        match (self.divided, partition) {
            (false, _) => whole,
            (true, 0) => smallest,
            (true, _) => whole - 2 * smallest,
        }
    }

    pub(super) fn has_partition(&self, partition: u8) -> bool {
        partition <= u8::from(self.divided)
    }
}

impl Mount {
    pub(super) fn reopen(&mut self, store: &crate::store::Store) -> Result<(), Error> {
        self.files = Cartridge::open(&store.dir, &self.state.file, self.partition)?;
        self.capacity_bytes = self.state.capacity_bytes(&store.spec, self.partition);
        self.blocks_at_load = self.files.end_block();
        Ok(())
    }
}

impl SimDrive {
    pub(super) fn partition_page(&mut self) -> Vec<u8> {
        let mut page = vec![0; PAGE_BYTES];
        (page[0], page[1]) = (partitions::PAGE.page, PAGE_BYTES as u8 - 2);
        partitions::request(&mut page, self.content.mount().is_ok_and(|it| it.state.divided));
        page[partitions::MOST_ADDITIONAL] = 1;
        page
    }

    pub(super) fn request_partitions(&mut self, data: &ModeData) -> Result<(), Exception> {
        self.content.mount()?.to_divide = partitions::is_divided(&data.page);
        Ok(())
    }

    pub(super) fn format(&mut self, command: &Command) -> Outcome {
        let append_only = self.modes.append_only && !self.lacks(Feature::AppendOnly);
        let mount = self.content.mount()?;
        let (allowed, divided) = (std::mem::take(&mut mount.may_format), mount.to_divide);
        if command.cdb[2] != FORMAT_BY_PAGE || (mount.partition, mount.block) != (0, 0) {
            return Err(BAD_FIELD.into());
        } else if mount.state.write_protected {
            return check(Key::DataProtect, Code::WRITE_PROTECTED);
        } else if mount.state.kind == CartridgeKind::Worm {
            return check(Key::DataProtect, Code::WORM_OVERWRITE);
        } else if append_only && !allowed {
            return check(Key::DataProtect, Code::OVERWRITE_REFUSED);
        }
        Cartridge::open(&self.store.dir, &mount.state.file, 1)?.truncate(0)?;
        mount.files.truncate(0)?;
        self.change_cartridge(|cartridge| {
            (cartridge.divided, cartridge.no_end_of_data) = (divided, false);
            cartridge.changes += 1;
            cartridge.unreadable_blocks.clear();
            cartridge.host_attributes.clear();
            cartridge.second_attributes.clear();
        })?;
        self.enter(0)
    }

    pub(super) fn locate_in(&mut self, partition: u8, block: u64) -> Outcome {
        let mount = self.content.mount()?;
        if !mount.state.has_partition(partition) {
            return Err(BAD_FIELD.into());
        } else if mount.partition != partition {
            self.enter(partition)?;
        }
        self.locate(Some(block))
    }

    fn enter(&mut self, partition: u8) -> Outcome {
        self.rewind()?;
        let mount = self.content.mount()?;
        (mount.partition, mount.overwrite_block, mount.warned) = (partition, None, false);
        mount.reopen(&self.store)?;
        self.mechanism.set_end_of_data(mount.files.end_bytes());
        Ok(0)
    }
}
