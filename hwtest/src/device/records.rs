//! Writes and reads records of noise.

use anyhow::{Result, ensure};
use entail_device::{Drive, RECORD_SLACK_BYTES, Read};
use rand::Rng;

pub const RECORD_BYTES: usize = 256 << 10;
const PAGE_BYTES: usize = 4096;

/// Fresh each time, so that what an earlier run left on the cartridge cannot pass for it.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rand::rng().fill_bytes(&mut bytes);
    bytes
}

pub fn many(count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|_| noise(RECORD_BYTES)).collect()
}

/// Lends a buffer for one record, aligned as the data plane's are.
fn with_buffer<T>(length: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut memory = vec![0; PAGE_BYTES + length + RECORD_SLACK_BYTES];
    let start = memory.as_ptr().align_offset(PAGE_BYTES);
    work(&mut memory[start..])
}

/// Writes them where the tape stands, and then a filemark.
pub fn append(drive: &mut Drive, records: &[Vec<u8>]) -> Result<()> {
    for record in records {
        with_buffer(record.len(), |buffer| {
            buffer[..record.len()].copy_from_slice(record);
            drive.write(buffer, record.len(), crc_fast::crc32_iscsi(record))
        })?;
    }
    Ok(drive.write_filemarks(1)?)
}

/// Makes them the cartridge's only file, and rewinds.
pub fn overwrite(drive: &mut Drive, records: &[Vec<u8>]) -> Result<()> {
    drive.rewind()?;
    drive.allow_overwrite()?;
    append(drive, records)?;
    Ok(drive.rewind()?)
}

/// Reads the next record into `room` bytes.
pub fn expect_record(drive: &mut Drive, record: &[u8], room: usize) -> Result<()> {
    let wanted = Read::Record { length: record.len(), crc32c: crc_fast::crc32_iscsi(record) };
    with_buffer(room, |buffer| {
        let read = drive.read(buffer, room)?;
        ensure!(read == wanted, "read {read:?} in place of {wanted:?}");
        ensure!(buffer.starts_with(record), "a record's bytes differ, though its CRC is right");
        Ok(())
    })
}

/// The next read, of `room` bytes, must give no record but this.
pub fn expect(drive: &mut Drive, wanted: Read, room: usize) -> Result<()> {
    let read = with_buffer(room, |buffer| drive.read(buffer, room))?;
    ensure!(read == wanted, "read {read:?} in place of {wanted:?}");
    Ok(())
}

/// They come next, then a filemark, then nothing.
pub fn expect_last_file(drive: &mut Drive, records: &[Vec<u8>]) -> Result<()> {
    records.iter().try_for_each(|record| expect_record(drive, record, record.len()))?;
    expect(drive, Read::Filemark, RECORD_BYTES)?;
    expect(drive, Read::EndOfData, RECORD_BYTES)
}
