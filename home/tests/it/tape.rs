//! A simulated cartridge's files, read without the driver.

use std::{fs, path::PathBuf};

use entail_codec::{
    block::{Carries, Trailer},
    crc32c,
};

use crate::rig::Rig;

/// Length, CRC32C and sole reader.
const ENTRY_BYTES: usize = 12;

pub struct Tape {
    path: PathBuf,
    /// By block. A filemark is empty.
    pub records: Vec<Vec<u8>>,
}

impl Tape {
    /// `barcode` is the one that the cartridge was made with.
    pub fn read(rig: &Rig, barcode: &str) -> Self {
        let path = rig.home.path.join("library").join(barcode);
        let [data, table] =
            ["data", "records"].map(|kind| fs::read(path.with_extension(kind)).unwrap_or_default());
        let mut rest = &data[..];
        let record = |entry: &[u8]| {
            let length = u32::from_le_bytes(*entry.first_chunk().unwrap());
            rest.split_off(..length as usize).unwrap().to_vec()
        };
        Self { records: table.chunks(ENTRY_BYTES).map(record).collect(), path }
    }

    pub fn trailers(&self) -> impl Iterator<Item = Trailer> {
        let records = self.records.iter().filter(|record| !record.is_empty());
        records.map(|record| Trailer::parse(record, crc32c(record)).unwrap())
    }

    pub fn trailer(&self, block: u64) -> Trailer {
        self.trailers().find(|trailer| trailer.position == block).unwrap()
    }

    pub fn fragment_blocks(&self) -> Vec<u64> {
        let fragments = self.trailers().filter(|t| matches!(t.carries, Carries::Fragment { .. }));
        fragments.map(|trailer| trailer.position).collect()
    }

    /// The whole index or fragment that starts at `block`.
    pub fn payload(&self, rig: &Rig, block: u64) -> Vec<u8> {
        let (size, bytes) = (rig.home.store.block_size(), self.trailer(block).total_bytes);
        let piece =
            |index| &self.records[block as usize + index as usize][..size.span(index, bytes).len()];
        (0..size.blocks(bytes)).map(piece).collect::<Vec<_>>().concat()
    }

    /// Changes a block's first byte, and makes both its own CRC and the drive's agree.
    pub fn forge(mut self, block: u64) {
        let record = &mut self.records[block as usize];
        record[0] ^= 1;
        let (body, crc) = record.split_last_chunk_mut().unwrap();
        *crc = crc32c(body).to_le_bytes();
        // Every sound record has the same CRC32C, so the table stands.
        fs::write(self.path.with_extension("data"), self.records.concat()).unwrap();
    }
}
