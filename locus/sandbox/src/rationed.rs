//! A reader for parsers that would keep a record of any length in memory.

use std::{
    cell::Cell,
    io::{self, Read},
};

/// Fails once `left_bytes` have been read. Its owner tops that up between records.
pub struct Rationed<'a, R> {
    pub inner: R,
    pub left_bytes: &'a Cell<u64>,
    pub complaint: &'static str,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left_bytes = self.left_bytes.get();
        if left_bytes == 0 {
            return Err(io::Error::new(io::ErrorKind::InvalidData, self.complaint));
        }
        let count = self.inner.by_ref().take(left_bytes).read(buffer)?;
        self.left_bytes.set(left_bytes - count as u64);
        Ok(count)
    }
}
