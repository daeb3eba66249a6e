//! Cuts puts into chunks, and compresses them where the collection asks.
//!
//! zstd is a tenth as fast as the cipher, so it gets plain threads of its own. One stream, such as a
//! database dump, can then use several cores, and no shard is kept from its drives.

use std::{ops::Range, sync::Arc};

use entail_codec::chunk::{CHUNK_BYTES, Compression, Packer};
use entail_wave::{Cut, Failure, Put};
use parking_lot::Mutex;

use crate::node_failure;

const PUTS_QUEUED: usize = entail_wave::wire::PUTS_IN_FLIGHT;
const MAX_PACKERS: usize = 4;

pub struct Piece {
    /// In the put's data.
    pub plain: Range<usize>,
    pub last: bool,
    /// In the compressed bytes. Empty if it is stored raw.
    pub packed: Range<usize>,
}

pub struct Chunked {
    pub put: Put,
    pub pieces: Vec<Piece>,
    packed: Vec<u8>,
}

impl Chunked {
    fn new(put: Put) -> Result<Self, Failure> {
        let (mut pieces, mut end) = (Vec::new(), 0usize);
        for &Cut { bytes, ends_object } in &put.cuts {
            let start = end;
            end = end.saturating_add(bytes);
            if bytes == 0
                || end > put.data.len()
                || !ends_object && !bytes.is_multiple_of(CHUNK_BYTES)
            {
                return Err(node_failure("a client cut its stream inside a chunk"));
            }
            pieces.extend((start..end).step_by(CHUNK_BYTES).map(|start| {
                let plain = start..end.min(start + CHUNK_BYTES);
                Piece { last: ends_object && plain.end == end, plain, packed: 0..0 }
            }));
        }
        Ok(Self { put, pieces, packed: Vec::new() })
    }

    fn pack(mut self, packer: &mut Packer, scratch: &mut [u8]) -> Self {
        for Piece { plain, packed, .. } in &mut self.pieces {
            let bytes = usize::from(packer.pack(&self.put.data[plain.clone()], scratch));
            *packed = self.packed.len()..self.packed.len() + bytes;
            self.packed.extend_from_slice(&scratch[..bytes]);
        }
        self
    }

    pub fn stored(&self, piece: &Piece) -> &[u8] {
        match piece.packed.is_empty() {
            true => &self.put.data[piece.plain.clone()],
            false => &self.packed[piece.packed.clone()],
        }
    }
}

/// A stream's puts, in order.
pub enum Incoming {
    Raw(flume::Receiver<Put>),
    Packed(flume::Receiver<flume::Receiver<Result<Chunked, Failure>>>),
}

impl Incoming {
    pub fn open(compression: Compression) -> (flume::Sender<Put>, Self) {
        let (puts, incoming) = flume::bounded(PUTS_QUEUED);
        let Compression::Zstd { level } = compression else { return (puts, Self::Raw(incoming)) };
        let (turns, in_order) = flume::bounded(PUTS_QUEUED);
        let queue = Arc::new(Mutex::new((incoming, turns)));
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from).min(MAX_PACKERS) {
            let queue = queue.clone();
            // A put and its turn are taken together, which is what keeps the order.
            let next = move || {
                let (queue, (done, turn)) = (queue.lock(), flume::bounded(1));
                let put = queue.0.recv().ok()?;
                queue.1.send(turn).ok().map(|()| (put, done))
            };
            std::thread::spawn(move || {
                let (mut packer, mut scratch) = (Packer::new(level), vec![0; CHUNK_BYTES]);
                while let Some((put, done)) = next() {
                    done.send(
                        Chunked::new(put).map(|chunked| chunked.pack(&mut packer, &mut scratch)),
                    )
                    .ok();
                }
            });
        }
        (puts, Self::Packed(in_order))
    }

    pub async fn next(&self) -> Option<Result<Chunked, Failure>> {
        match self {
            Self::Raw(puts) => puts.recv_async().await.ok().map(Chunked::new),
            Self::Packed(turns) => turns.recv_async().await.ok()?.recv_async().await.ok(),
        }
    }
}
