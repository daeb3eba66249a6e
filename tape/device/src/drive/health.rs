//! What a drive and its cartridge say about themselves: alerts, counters and cartridge memory.

use serde::{Deserialize, Serialize};

use super::Drive;
use crate::{
    Alerts, Attributes, Data, Error,
    scsi::{
        attributes::{self, Attribute},
        log::{self, LogPage},
        sense::Key,
        tape_alert,
    },
};

/// Each is `None` where the drive does not keep it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub recovered_read_errors: Option<u64>,
    pub unrecovered_read_errors: Option<u64>,
    pub recovered_write_errors: Option<u64>,
    pub unrecovered_write_errors: Option<u64>,
    /// Of the loaded cartridge, over its life.
    pub mounts: Option<u64>,
    /// Times the tape stopped and backed up because the host fell behind.
    pub repositions: Option<u64>,
}

/// Nothing here is needed for reading or writing, so a drive's refusal or a bad chip is no failure.
fn or_default<T: Default>(result: Result<T, Error>) -> Result<T, Error> {
    match result {
        Err(error)
            if error.sense().is_some_and(|sense| {
                !sense.deferred
                    && matches!(
                        sense.key,
                        Key::IllegalRequest | Key::NotReady | Key::MediumError | Key::DataProtect
                    )
            }) =>
        {
            tracing::debug!(%error);
            Ok(T::default())
        }
        other => other,
    }
}

impl Drive {
    /// The flags raised since this was last called: reading clears them.
    pub fn alerts(&mut self) -> Result<Alerts, Error> {
        // The flag is raised once, but this parameter stays until the drive has been cleaned.
        let required = self.log_page(log::SEQUENTIAL_ACCESS)?.number(log::CLEANING_REQUIRED);
        let alerts = Alerts::of_page(&self.log_page(log::TAPE_ALERT)?);
        // mhVTL keeps a copy of its flags there, so any of them would read as dirt.
        let required = required.filter(|&value| value != alerts.bits());
        let dirty = std::mem::take(&mut self.link.cleaning_wanted) || required > Some(0);
        Ok(if dirty { alerts.with(tape_alert::CLEAN_NOW) } else { alerts })
    }

    pub fn counters(&mut self) -> Result<Counters, Error> {
        let reads = self.log_page(log::READ_ERRORS)?;
        let writes = self.log_page(log::WRITE_ERRORS)?;
        let repositions = match self.identity().vendor == log::REPOSITIONS_VENDOR {
            true => self.log_page(log::SEQUENTIAL_ACCESS)?.number(log::REPOSITIONS),
            false => None,
        };
        Ok(Counters {
            recovered_read_errors: reads.number(log::RECOVERED_READS),
            unrecovered_read_errors: reads.number(log::UNRECOVERED_READS),
            recovered_write_errors: writes.number(log::RECOVERED_WRITES),
            unrecovered_write_errors: writes.number(log::UNRECOVERED_WRITES),
            mounts: self.log_page(log::VOLUME_STATISTICS)?.number(log::MOUNTS),
            repositions,
        })
    }

    /// Empty if the drive lacks the page.
    pub(super) fn log_page(&mut self, page: u8) -> Result<LogPage, Error> {
        if !self.features.logs {
            return Ok(LogPage::default());
        }
        let parse = |bytes: &[u8]| Ok(LogPage::parse(bytes).unwrap_or_default());
        or_default(self.link.query(log::sense(page), log::REPLY_BYTES, parse))
    }

    pub fn attributes(&mut self) -> Result<Attributes, Error> {
        self.attributes_of(0)
    }

    pub fn attributes_of(&mut self, partition: u8) -> Result<Attributes, Error> {
        if !self.features.cartridge_memory {
            return Ok(Attributes::default());
        }
        let parse = |bytes: &[u8]| Ok(Attributes::parse(bytes).unwrap_or_default());
        let cdb = attributes::read_all().byte(attributes::PARTITION, partition);
        or_default(self.link.query(cdb, attributes::REPLY_BYTES, parse))
    }

    /// Names the cartridge in its memory, where libraries and other tools look. Does nothing if
    /// the drive or the cartridge will not have it.
    pub fn write_host_attributes(
        &mut self,
        barcode: &str,
        label: &str,
        pool: &str,
    ) -> Result<(), Error> {
        self.write_attributes(0, &attributes::host_section(barcode, label, pool))
    }

    /// Likewise, any one attribute.
    pub fn write_attribute(
        &mut self,
        partition: u8,
        id: u16,
        flags: u8,
        value: &[u8],
    ) -> Result<(), Error> {
        self.write_attributes(partition, &[Attribute { id, flags, value: value.to_vec() }])
    }

    /// Likewise. It must follow the last write to the tape.
    pub fn write_coherency(
        &mut self,
        partition: u8,
        count: u64,
        set: u64,
        client: &[u8],
    ) -> Result<(), Error> {
        let Some(reference) = self.attributes()?.change_reference else { return Ok(()) };
        let value = attributes::coherency(reference, count, set, client);
        self.write_attribute(partition, attributes::COHERENCY, attributes::BINARY, &value)
    }

    fn write_attributes(&mut self, partition: u8, list: &[Attribute]) -> Result<(), Error> {
        if !self.features.cartridge_memory {
            return Ok(());
        }
        let list = attributes::encode_list(list);
        let cdb = attributes::write(list.len()).byte(attributes::PARTITION, partition);
        or_default(self.link.run(cdb, Data::ToDevice(&list)).map(drop))
    }
}
