//! What is on a cartridge: a data file with the records end to end, and a table of them.
//!
//! A record exists once its entry is in the table, and entries are written after their data. So a
//! process killed at any moment leaves a tape that merely ends early.

use std::{
    fs::{self, File},
    io::{self, Read},
    num::NonZeroU64,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use rustix::fs::{Advice, fadvise};

use crate::{Error, error::at, store::open_or_create};

/// Length, CRC32C and sole reader, each a little-endian u32.
const ENTRY_BYTES: usize = 12;
/// How much is written between nudges to the host's disk.
const WRITEBACK_BYTES: u64 = 8 << 20;
/// Room for 16 GiB of the usual records before the table has to grow.
const SPARE_RECORDS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Record {
    pub offset_bytes: u64,
    /// Zero for a filemark.
    pub length_bytes: u32,
    pub crc32c: u32,
    /// The id of the only drive that can read it, or zero.
    pub sole_reader: u32,
}

impl Record {
    fn end_bytes(&self) -> u64 {
        self.offset_bytes + u64::from(self.length_bytes)
    }
}

pub(crate) struct Cartridge {
    data: File,
    table: File,
    path: PathBuf,
    records: Vec<Record>,
    /// How many of them are in the table file.
    saved: usize,
    /// That file's length, which after a crash can exceed its usable entries.
    table_bytes: u64,
    written_back_bytes: u64,
    scratch: Vec<u8>,
}

fn paths(dir: &Path, name: &str, partition: u8) -> [PathBuf; 2] {
    let second = if partition == 0 { "" } else { ".second" };
    ["data", "records"].map(|extension| dir.join(format!("{name}.{extension}{second}")))
}

impl Cartridge {
    /// A cartridge without files is blank.
    pub fn open(dir: &Path, name: &str, partition: u8) -> Result<Self, Error> {
        let [path, table_path] = paths(dir, name, partition);
        let (data, mut table) = (open_or_create(&path)?, open_or_create(&table_path)?);
        let mut entries = Vec::new();
        table.read_to_end(&mut entries).map_err(at(&table_path))?;
        let data_bytes = data.metadata().map_err(at(&path))?.len();

        let mut records = Vec::with_capacity(entries.len() / ENTRY_BYTES + SPARE_RECORDS);
        let mut offset_bytes = 0;
        for entry in entries.as_chunks::<4>().0.as_chunks().0 {
            let [length_bytes, crc32c, sole_reader] = entry.map(u32::from_le_bytes);
            let record = Record { offset_bytes, length_bytes, crc32c, sole_reader };
            offset_bytes = record.end_bytes();
            if offset_bytes > data_bytes {
                break;
            }
            records.push(record);
        }
        Ok(Self {
            data,
            table,
            path,
            saved: records.len(),
            written_back_bytes: records.last().map_or(0, Record::end_bytes),
            records,
            table_bytes: entries.len() as u64,
            scratch: Vec::with_capacity(4096 * ENTRY_BYTES),
        })
    }

    pub fn delete(dir: &Path, name: &str) -> Result<(), Error> {
        [0, 1].map(|partition| paths(dir, name, partition)).as_flattened().iter().try_for_each(
            |path| match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(at(path)(error)),
                _ => Ok(()),
            },
        )
    }

    /// Whether someone else has written to it since it was opened.
    pub fn is_stale(&self) -> bool {
        self.table.metadata().is_ok_and(|table| table.len() != self.table_bytes)
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    pub fn end_block(&self) -> usize {
        self.records.len()
    }

    pub fn saved_blocks(&self) -> usize {
        self.saved
    }

    pub fn end_bytes(&self) -> u64 {
        self.records.last().map_or(0, Record::end_bytes)
    }

    pub fn offset_bytes(&self, block: usize) -> u64 {
        self.records.get(block).map_or_else(|| self.end_bytes(), |record| record.offset_bytes)
    }

    /// How many blocks lie wholly before an offset. A filemark right at it does not.
    pub fn blocks_before(&self, offset_bytes: u64) -> usize {
        self.records.partition_point(|record| {
            record.end_bytes() <= offset_bytes && record.offset_bytes < offset_bytes
        })
    }

    pub fn read(&self, record: &Record, buffer: &mut [u8]) -> Result<(), Error> {
        self.data.read_exact_at(buffer, record.offset_bytes).map_err(at(&self.path))
    }

    /// Adds a record, or with no payload a filemark. It is not yet saved.
    pub fn append(&mut self, payload: &[u8], crc32c: u32, sole_reader: u32) -> Result<(), Error> {
        let offset_bytes = self.end_bytes();
        self.data.write_all_at(payload, offset_bytes).map_err(at(&self.path))?;
        let length_bytes = payload.len() as u32;
        self.records.push(Record { offset_bytes, length_bytes, crc32c, sole_reader });
        Ok(())
    }

    /// Now and then, saves what has left the drive's buffer and starts the disk on the new data,
    /// so that the next flush is short.
    pub fn trickle(&mut self, on_tape_bytes: u64) -> Result<(), Error> {
        let fresh_bytes = self.end_bytes().saturating_sub(self.written_back_bytes);
        if fresh_bytes < WRITEBACK_BYTES {
            return Ok(());
        }
        // On dirty pages this advice starts writeback without waiting, and drops none of them.
        let fresh = NonZeroU64::new(fresh_bytes);
        let _ = fadvise(&self.data, self.written_back_bytes, fresh, Advice::DontNeed);
        self.written_back_bytes += fresh_bytes;
        self.save(self.blocks_before(on_tape_bytes))
    }

    /// Makes the first `blocks` survive this process.
    pub fn save(&mut self, blocks: usize) -> Result<(), Error> {
        let Some(fresh @ [_, ..]) = self.records.get(self.saved..blocks) else { return Ok(()) };
        self.scratch.clear();
        for record in fresh {
            let entry = [record.length_bytes, record.crc32c, record.sole_reader];
            self.scratch.extend(entry.map(u32::to_le_bytes).as_flattened());
        }
        let offset_bytes = (self.saved * ENTRY_BYTES) as u64;
        if let Err(error) = self.table.write_all_at(&self.scratch, offset_bytes) {
            // Part may have been written, and must not pass for someone else's writing.
            self.table_bytes = self.table.metadata().map_or(offset_bytes, |table| table.len());
            return Err(at(&self.path)(error));
        }
        (self.saved, self.table_bytes) = (blocks, (blocks * ENTRY_BYTES) as u64);
        Ok(())
    }

    /// Makes every record survive the host's losing power.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.data.sync_data().map_err(at(&self.path))?;
        self.save(self.end_block())?;
        self.table.sync_data().map_err(at(&self.path))
    }

    /// Ends the tape before `block`. Costs nothing if it ends there already.
    pub fn truncate(&mut self, block: usize) -> Result<(), Error> {
        let shortens = block < self.end_block();
        self.records.truncate(block);
        self.saved = self.saved.min(block);
        let table_bytes = (self.saved * ENTRY_BYTES) as u64;
        if table_bytes != self.table_bytes {
            // The old entries must be gone for good before their data is replaced.
            self.table.set_len(table_bytes).map_err(at(&self.path))?;
            self.table_bytes = table_bytes;
            self.table.sync_data().map_err(at(&self.path))?;
        }
        if shortens {
            self.written_back_bytes = self.written_back_bytes.min(self.end_bytes());
            self.data.set_len(self.end_bytes()).map_err(at(&self.path))?;
        }
        Ok(())
    }

    /// Changes bytes in the middle of a record, and leaves its CRC as it was.
    pub fn corrupt(&self, record: &Record) -> Result<(), Error> {
        let mut bytes = vec![0; record.length_bytes as usize];
        self.read(record, &mut bytes)?;
        let middle = bytes.len() / 2;
        // Added rather than inverted, so that doing it twice does not undo it.
        bytes[middle..].iter_mut().take(16).for_each(|byte| *byte = byte.wrapping_add(0x55));
        self.data.write_all_at(&bytes, record.offset_bytes).map_err(at(&self.path))
    }
}
