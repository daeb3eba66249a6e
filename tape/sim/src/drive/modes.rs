//! MODE SENSE and MODE SELECT.

use entail_device::{
    RECORD_SLACK_BYTES,
    scsi::{
        mode::{
            self, BLOCK_PROTECTION, COMPRESSION_ENABLED, CRC32C_BOTH_WAYS, EARLY_WARNING_MB,
            ModeData, PageId, Setting, WRITE_MODE,
        },
        partitions,
    },
};
use entail_order::Media;

use super::SimDrive;
use crate::{
    CartridgeKind, Feature,
    command::{BAD_FIELD, BAD_PARAMETER, Command, Outcome},
    state::CartridgeState,
};

#[derive(Clone, Copy)]
pub(super) struct Modes {
    /// Reported only: nothing is compressed.
    compression: bool,
    protection: bool,
    pub append_only: bool,
    pub early_warning_mb: u32,
}

impl Default for Modes {
    fn default() -> Self {
        Self { compression: true, protection: false, append_only: false, early_warning_mb: 0 }
    }
}

/// Each setting, and the ability that it takes to change it.
const SETTINGS: [(Setting, Option<Feature>); 4] = [
    (COMPRESSION_ENABLED, None),
    (BLOCK_PROTECTION, Some(Feature::BlockProtection)),
    (WRITE_MODE, Some(Feature::AppendOnly)),
    (EARLY_WARNING_MB, Some(Feature::EarlyWarning)),
];

impl Modes {
    pub fn crc_bytes(&self) -> usize {
        if self.protection { RECORD_SLACK_BYTES } else { 0 }
    }

    /// In the order of [`SETTINGS`].
    fn values(self) -> [u32; 4] {
        let protection = if self.protection { CRC32C_BOTH_WAYS } else { 0 };
        [self.compression.into(), protection, self.append_only.into(), self.early_warning_mb]
    }

    fn of_values(values: [u32; 4]) -> Option<Self> {
        let [compression, protection, append_only, early_warning_mb] = values;
        let modes = Self {
            compression: compression != 0,
            protection: protection != 0,
            append_only: append_only != 0,
            early_warning_mb,
        };
        (modes.values() == values).then_some(modes)
    }
}

fn medium_type(cartridge: &CartridgeState) -> u8 {
    let rewritable = match cartridge.media {
        Media::Lto7 | Media::Lto7M => 0x78,
        Media::Lto8 => 0x88,
        Media::Lto9 => 0x98,
        Media::Lto10 => 0xA8,
        Media::Lto10P => 0xA9,
    };
    if cartridge.kind == CartridgeKind::Worm { rewritable & 0xF0 | 0x0C } else { rewritable }
}

impl SimDrive {
    fn blank_page(&self, id: PageId) -> Option<Vec<u8>> {
        let (header, length_bytes) = match id {
            mode::COMPRESSION | mode::CONFIGURATION => (vec![id.page, 14], 16),
            mode::PROTECTION if self.lacks(Feature::BlockProtection) => return None,
            mode::PROTECTION | mode::CONFIGURATION_EXTENSION => {
                (vec![id.page | mode::SUBPAGE_FORMAT, id.subpage, 0, 28], 32)
            }
            _ => return None,
        };
        Some(header.into_iter().chain(std::iter::repeat(0)).take(length_bytes).collect())
    }

    pub(super) fn mode_sense(&mut self, command: &mut Command) -> Outcome {
        let id = PageId { page: command.cdb[2] & mode::PAGE_CODE, subpage: command.cdb[3] };
        let mut page = match id {
            partitions::PAGE => self.partition_page(),
            _ => self.blank_page(id).ok_or(BAD_FIELD)?,
        };
        let wants_mask = command.cdb[2] & !mode::PAGE_CODE == mode::CHANGEABLE;
        for ((setting, feature), value) in SETTINGS.into_iter().zip(self.modes.values()) {
            if setting.page == id && !feature.is_some_and(|feature| self.lacks(feature)) {
                setting.set(&mut page, if wants_mask { u32::MAX } else { value });
            }
        }
        let mut data = ModeData { medium_type: 0, flags: mode::BUFFERED, descriptor: None, page };
        let descriptor = data.descriptor.insert([0; 8]);
        if let Ok(mount) = self.content.mount() {
            descriptor[0] = mount.state.media.density_code();
            data.medium_type = medium_type(&mount.state);
            data.flags |= if mount.state.write_protected { mode::WRITE_PROTECTED } else { 0 };
        }
        command.answer(7..9, &data.to_bytes())
    }

    pub(super) fn mode_select(&mut self, command: &Command) -> Outcome {
        let parameters = command.parameters(7..9)?;
        let data = ModeData::parse(parameters).map_err(|_| BAD_PARAMETER)?;
        if data.holds(partitions::PAGE) {
            return self.request_partitions(&data).map(|()| parameters.len());
        }
        if !data.page.is_empty() && SETTINGS.iter().all(|(setting, _)| !data.holds(setting.page)) {
            return Err(BAD_PARAMETER.into());
        }
        let mut values = self.modes.values();
        for ((setting, feature), value) in SETTINGS.into_iter().zip(&mut values) {
            if data.holds(setting.page) {
                *value = setting.get(&data.page).ok_or(BAD_PARAMETER)?;
                if *value != 0 && feature.is_some_and(|feature| self.lacks(feature)) {
                    return Err(BAD_PARAMETER.into());
                }
            }
        }
        let modes = Modes::of_values(values).ok_or(BAD_PARAMETER)?;
        // Append-only goes on only at the beginning of the tape, and off only with none loaded.
        if let Ok(mount) = self.content.mount()
            && modes.append_only != self.modes.append_only
            && (self.modes.append_only || mount.block != 0)
        {
            return Err(BAD_PARAMETER.into());
        }
        self.modes = modes;
        Ok(parameters.len())
    }
}
