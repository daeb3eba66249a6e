//! Reads files' extents, in whatever order the node finds quickest.

use std::ops::Range;

use bytes::Bytes;
use entail_api::Result;
use entail_wave::limits;

use crate::{Volume, index::Extent};

/// An extent, placed as if every block of its partition were whole.
struct Piece {
    partition: u8,
    place: Range<u64>,
    entry: usize,
    file_offset: u64,
}

impl Volume<'_> {
    /// `None` if no tape could have it.
    fn piece(&self, entry: usize, extent: &Extent) -> Option<Piece> {
        let block_bytes = u64::from(self.label.block_bytes);
        let start =
            extent.start.block.checked_mul(block_bytes)?.checked_add(extent.byte_offset.into())?;
        let end =
            start.checked_add(extent.bytes).filter(|end| end / block_bytes < limits::BLOCK)?;
        let partition = self.label.number(extent.start.partition)?;
        Some(Piece { partition, place: start..end, entry, file_offset: extent.file_offset })
    }

    /// Gives `take` the bytes of some of the index's entries: which, from what offset, and the bytes.
    /// Those that are not given could not be read, and if the drive said why, that is returned.
    pub fn fetch(
        &self,
        entries: &[usize],
        mut take: impl FnMut(usize, u64, Bytes),
    ) -> Result<Option<String>> {
        let (block_bytes, progress) =
            (u64::from(self.label.block_bytes), self.cartridge.client.progress);
        let extents = entries
            .iter()
            .flat_map(|&at| self.index.entries[at].extents.iter().map(move |it| (at, it)));
        let mut pieces = Vec::from_iter(extents.filter_map(|(at, extent)| self.piece(at, extent)));
        pieces.sort_by_key(|piece| (piece.partition, piece.place.start));
        progress.expect(
            pieces.iter().fold(0, |sum, it| (it.place.end - it.place.start).saturating_add(sum)),
        );
        let mut damage = None;
        for pieces in pieces.chunk_by(|a, b| a.partition == b.partition) {
            let mut runs: Vec<Range<u64>> = Vec::new();
            // Files may share bytes, so an earlier piece can reach further than a later one.
            let mut reaches = Vec::new();
            for Piece { place, .. } in pieces {
                reaches.push(place.end.max(reaches.last().copied().unwrap_or(0)));
                let blocks = place.start / block_bytes..place.end.div_ceil(block_bytes);
                match runs.last_mut() {
                    Some(last) if blocks.start <= last.end => last.end = last.end.max(blocks.end),
                    _ => runs.push(blocks),
                }
            }
            let mut share_out = |block: u64, record: Bytes| {
                let held = block * block_bytes..block * block_bytes + record.len() as u64;
                let near = &pieces[reaches.partition_point(|&reach| reach <= held.start)..];
                for piece in near.iter().take_while(|piece| piece.place.start < held.end) {
                    let (start, end) =
                        (piece.place.start.max(held.start), piece.place.end.min(held.end));
                    if start < end {
                        let bytes = record
                            .slice((start - held.start) as usize..(end - held.start) as usize);
                        progress.advance(end - start);
                        take(piece.entry, piece.file_offset + (start - piece.place.start), bytes);
                    }
                }
            };
            for runs in runs.chunks(limits::RAW_EXTENTS) {
                let found = self.cartridge.read(
                    pieces[0].partition,
                    self.label.block_bytes,
                    runs,
                    &mut share_out,
                )?;
                damage = found.or(damage);
            }
        }
        Ok(damage)
    }
}
