//! Reads what a cartridge starts with, and decides whether it may be used.

use std::time::SystemTime;

use entail_codec::{
    LabelId,
    block::{SOUND_RECORD_CRC, Trailer},
    volume::{FIRST_DATA_BLOCK, LABEL_RECORD_BYTES, Label},
};
use entail_device::{Drive, Error, RECORD_SLACK_BYTES, Read};
use entail_wave::{Barcode, Cause, Failure, Volume};

use crate::Settings;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    Blank,
    Label(Label),
    /// Our banner, but not a sound label.
    Garbled(String),
    Ltfs,
    Foreign,
}

pub fn read(drive: &mut Drive) -> Result<Start, Error> {
    let mut record = vec![0; LABEL_RECORD_BYTES + RECORD_SLACK_BYTES];
    drive.locate(0)?;
    Ok(match drive.read(&mut record, LABEL_RECORD_BYTES)? {
        Read::EndOfData if has_data_elsewhere(drive, &mut record)? => Start::Foreign,
        Read::EndOfData => Start::Blank,
        // An ANSI volume label, with the name of the format that follows it.
        Read::Record { length: 80, .. }
            if record.starts_with(b"VOL1") && record[24..].starts_with(b"LTFS") =>
        {
            Start::Ltfs
        }
        Read::TooLong | Read::Filemark => Start::Foreign,
        Read::Record { length, crc32c } => match Label::from_record(&record[..length], crc32c) {
            Ok(label) => Start::Label(label),
            Err(entail_codec::Error::Foreign) => Start::Foreign,
            Err(error) => Start::Garbled(error.to_string()),
        },
    })
}

/// In any partition but the first, where it leaves the tape.
fn has_data_elsewhere(drive: &mut Drive, record: &mut [u8]) -> Result<bool, Error> {
    let mut found = false;
    for partition in 1..=drive.last_partition()? {
        drive.locate_in(partition, 0)?;
        found |= drive.read(record, LABEL_RECORD_BYTES)? != Read::EndOfData;
        drive.locate_in(0, 0)?;
    }
    Ok(found)
}

pub fn is_followed_by_fragments(drive: &mut Drive, settings: &Settings) -> Result<bool, Error> {
    if drive.space_to_end()? <= FIRST_DATA_BLOCK {
        return Ok(false);
    }
    let record_bytes = settings.block_size.record_bytes();
    let mut record = vec![0; record_bytes + RECORD_SLACK_BYTES];
    drive.locate(FIRST_DATA_BLOCK)?;
    // Only a self-test writes records with no trailer.
    Ok(match drive.read(&mut record, record_bytes)? {
        Read::Record { length, crc32c } => {
            Trailer::parse(&record[..length], crc32c) != Err(entail_codec::Error::Foreign)
        }
        _ => true,
    })
}

/// Labels the cartridge at block 0, which ends whatever data it had.
pub fn write(drive: &mut Drive, volume: &Volume, settings: &Settings) -> Result<Start, Error> {
    let label = Label {
        id: volume.label,
        archive: settings.archive,
        barcode: volume.barcode.0.clone(),
        block_size: settings.block_size,
        time: SystemTime::now().into(),
    };
    let mut record = label.to_record();
    record.resize(LABEL_RECORD_BYTES + RECORD_SLACK_BYTES, 0);
    drive.write(&mut record, LABEL_RECORD_BYTES, SOUND_RECORD_CRC)?;
    drive.write_filemarks(1)?;
    drive.write_host_attributes(
        &label.barcode,
        &label.id.to_string(),
        &label.archive.to_string(),
    )?;
    drive.rewind()?;
    read(drive)
}

impl Start {
    pub fn id(&self) -> Option<LabelId> {
        match self {
            Self::Label(label) => Some(label.id),
            _ => None,
        }
    }

    pub fn describe(&self, barcode: &Barcode, settings: &Settings) -> String {
        match self {
            Self::Blank => "it is blank".to_owned(),
            Self::Ltfs => "it holds an LTFS volume".to_owned(),
            Self::Foreign => "it holds data that Entail did not write".to_owned(),
            Self::Garbled(why) => format!("its label cannot be read: {why}"),
            Self::Label(label) if label.archive != settings.archive => {
                format!("it belongs to another archive, {}", label.archive)
            }
            Self::Label(label) if label.barcode != barcode.0 => {
                format!("its label says that it is {}", label.barcode.escape_debug())
            }
            Self::Label(label) => format!("it has label {} of this archive", label.id),
        }
    }

    /// Passes only the cartridge that was asked for.
    pub fn check(&self, volume: &Volume, settings: &Settings) -> Result<(), Failure> {
        let cause = match self {
            Self::Label(label) if label.id == volume.label && label.barcode == volume.barcode.0 => {
                return Ok(());
            }
            Self::Blank => Cause::Erased,
            Self::Garbled(_) => Cause::Damaged,
            Self::Label(_) | Self::Ltfs | Self::Foreign => Cause::Foreign,
        };
        let found = self.describe(&volume.barcode, settings);
        Err(Failure::new(cause, format!("{found}, which is not what the catalogue has for it")))
    }
}
