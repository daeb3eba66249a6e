//! Opens the chunks of a window, in place unless they have to be expanded.

use std::{collections::HashMap, ops::Range};

use entail_codec::chunk::{Chunk, Cipher, Unpacker};
use entail_wave::{Failure, Frame, Piece, Span};
use parking_lot::Mutex;

use super::{plan::Window, room::Bytes};
use crate::{
    Revoked,
    net::Sink,
    pool::{Buffer, Pool},
};

/// The first half to arrive of each chunk that straddles two windows, by target and chunk start.
#[derive(Default)]
pub struct Halves(Mutex<HashMap<(usize, u32), Vec<u8>>>);

impl Halves {
    /// Where the whole chunk at `sealed` is in the window's buffer, or `None` if half is to come.
    fn complete(
        &self,
        window: &Window,
        bytes: &mut Bytes,
        sealed: Range<u32>,
    ) -> Option<Range<usize>> {
        let at = |offset: u32| bytes.range.start + offset as usize - window.range.start as usize;
        let whole = at(sealed.start)..at(sealed.end);
        let here = whole.start.max(bytes.range.start)..whole.end.min(bytes.range.end);
        if here != whole {
            let mut halves = self.0.lock();
            let Some(half) = halves.remove(&(window.target, sealed.start)) else {
                halves.insert((window.target, sealed.start), bytes.buffer[here].to_vec());
                return None;
            };
            let rest = if whole.start < here.start {
                whole.start..here.start
            } else {
                here.end..whole.end
            };
            bytes.buffer[rest].copy_from_slice(&half);
        }
        Some(whole)
    }
}

pub struct Opener<'a> {
    pub halves: &'a Halves,
    pub revoked: &'a Revoked,
    pub pool: &'a Pool,
    /// Deliver nothing after a chunk that fails.
    pub ordered: bool,
    pub unpacker: Option<Unpacker>,
}

impl Opener<'_> {
    /// Streams the window's part of `pieces`, and returns the chunks that failed.
    pub async fn deliver(
        &mut self,
        window: &Window,
        pieces: &[Piece],
        mut bytes: Bytes,
        sink: &mut Sink,
    ) -> Result<Vec<Range<u32>>, Failure> {
        let first = pieces.partition_point(|piece| piece.start <= window.range.start);
        let last = pieces.partition_point(|piece| piece.start < window.range.end);
        let pieces = &pieces[first.saturating_sub(1)..last];
        let any_packed = pieces.iter().any(|piece| !piece.chunks.packed.is_empty());
        let mut expanded = any_packed.then(|| self.pool.take());
        let (mut spans, mut rejected) = (Vec::<Span>::new(), Vec::new());
        'pieces: for piece in pieces {
            let cipher = Cipher::new(&piece.key, piece.object);
            let allowed = !self.revoked.read().contains(&piece.object);
            for (chunk, sealed, offset) in chunks_touching(piece, &window.range) {
                let Some(at) = self.halves.complete(window, &mut bytes, sealed.clone()) else {
                    continue;
                };
                let mut start = at.start;
                let mut opened =
                    allowed.then(|| cipher.open(chunk, &mut bytes.buffer[at]).ok()).flatten();
                if let (Some(out), Some(stored)) = (&mut expanded, &opened) {
                    start = spans.last().map_or(0, |span| span.range.end);
                    if start + chunk.plain_bytes > out.len() {
                        let full = std::mem::replace(out, self.pool.take());
                        send(sink, full, std::mem::take(&mut spans)).await?;
                        start = 0;
                    }
                    let plain = &mut out[start..start + chunk.plain_bytes];
                    if chunk.packed_bytes == 0 {
                        plain.copy_from_slice(stored);
                    } else if self.unpacker.get_or_insert_default().unpack(stored, plain).is_err() {
                        opened = None;
                    }
                }
                if opened.is_some() {
                    let end = offset + chunk.plain_bytes as u64;
                    let [from, to] =
                        [piece.window.start, piece.window.end].map(|at| at.clamp(offset, end));
                    spans.extend((from < to).then(|| Span {
                        tag: piece.tag,
                        offset: from - piece.window.start,
                        range: start + (from - offset) as usize..start + (to - offset) as usize,
                    }));
                    continue;
                }
                rejected.push(sealed);
                if self.ordered {
                    break 'pieces;
                }
            }
        }
        send(sink, expanded.unwrap_or(bytes.buffer), spans).await?;
        Ok(rejected)
    }
}

async fn send(sink: &mut Sink, buffer: Buffer, spans: Vec<Span>) -> Result<(), Failure> {
    sink.send(Frame { data: bytes::Bytes::from_owner(buffer), spans }).await
}

/// Each with its place in the xorb, and its offset for the client.
fn chunks_touching(
    piece: &Piece,
    range: &Range<u32>,
) -> impl Iterator<Item = (Chunk, Range<u32>, u64)> {
    let placed = piece.chunks.iter().scan((piece.start, piece.offset), |(start, offset), chunk| {
        let item = (chunk, *start..*start + chunk.sealed_bytes() as u32, *offset);
        (*start, *offset) = (item.1.end, *offset + chunk.plain_bytes as u64);
        Some(item)
    });
    placed
        .skip_while(|(_, sealed, _)| sealed.end <= range.start)
        .take_while(|(_, sealed, _)| sealed.start < range.end)
}
