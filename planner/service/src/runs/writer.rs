//! Cuts a run into pages as it is written.

use entail_codec::entry::SealedEntry;

use super::PAGE_BYTES;

/// Takes a run's bytes in any pieces, and gives pages of whole entries with their offsets.
#[derive(Default)]
pub struct Pager {
    waiting: Vec<u8>,
    /// Of what is waiting.
    offset: u64,
}

impl Pager {
    /// Where the next byte will be in the run.
    pub fn position(&self) -> u64 {
        self.offset + self.waiting.len() as u64
    }

    pub fn push(&mut self, bytes: &[u8]) -> Vec<(i64, Vec<u8>)> {
        self.waiting.extend_from_slice(bytes);
        let (mut pages, mut start, mut rest) = (Vec::new(), 0, self.waiting.as_slice());
        while self.waiting.len() - start >= PAGE_BYTES
            && entail_codec::take::<SealedEntry<'_>>(&mut rest).is_ok()
        {
            let end = self.waiting.len() - rest.len();
            if end - start >= PAGE_BYTES {
                pages.push((self.offset as i64 + start as i64, self.waiting[start..end].to_vec()));
                start = end;
            }
        }
        self.waiting.drain(..start);
        self.offset += start as u64;
        pages
    }

    pub fn finish(self) -> Option<(i64, Vec<u8>)> {
        (!self.waiting.is_empty()).then_some((self.offset as i64, self.waiting))
    }
}
