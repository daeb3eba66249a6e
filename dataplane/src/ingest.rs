//! Ingest: seals a client's objects into a strand, and stages it tile by tile.

use std::sync::Arc;

use entail_codec::{
    SealId, StrandId,
    chunk::{CHUNK_BYTES, Chunk, Chunks, Cipher, Compression, MAX_OBJECT_BYTES, Part, TAG_BYTES},
    keys::{Leaf, Lease, Role},
};
use entail_wave::{Ack, Cancel, Failure, OnStaged, TILE_BYTES, Tile, Upload};
use glommio::io::DmaBuffer;

use crate::{
    Shard, node_failure,
    pack::{Chunked, Incoming, Piece},
    stage::{Slot, Stage},
    unless_cancelled,
};

const WRITES_IN_FLIGHT: usize = 4;

pub fn open(
    shard: &Shard,
    stage: Arc<Stage>,
    lease: Lease,
    compression: Compression,
    mut staged: OnStaged,
    cancel: Cancel,
) -> Upload {
    let (puts, incoming) = Incoming::open(compression);
    let (replies, acks) = flume::unbounded();
    shard.spawn(async move || {
        let (writes, written) = flume::bounded::<Write>(WRITES_IN_FLIGHT - 1);
        // Tiles are reported in strand order, whichever write ends first.
        let reporter = glommio::spawn_local({
            let stage = stage.clone();
            async move {
                while let Ok(write) = written.recv_async().await {
                    let (slot, tile) = write.await?;
                    let tile = Tile { slot: slot.keep(), ..tile };
                    if !staged(tile) {
                        stage.release(&[tile]);
                        return Err(Failure::cancelled());
                    }
                }
                Ok(())
            }
        });
        let mut strand = Strand {
            id: StrandId(rand::random()),
            stage,
            writes,
            lease,
            object: None,
            tile: Slot::buffer(),
            tile_offset: 0,
            tile_bytes: 0,
        };
        let sealing = unless_cancelled(&cancel, async {
            while let Some(chunked) = incoming.next().await.transpose()? {
                cancel.check()?;
                let sealed = strand.put(&chunked).await?;
                replies.send(Ok(Ack { sealed, spent: chunked.put })).ok();
                glommio::yield_if_needed().await;
            }
            strand.flush().await
        })
        .await;
        drop(strand);
        if let Err(failure) = reporter.await.and(sealing) {
            replies.send(Err(failure)).ok();
        }
    });
    Upload { puts, acks }
}

type Write = glommio::Task<Result<(Slot, Tile), Failure>>;

struct Object {
    leaf: Leaf,
    id: SealId,
    cipher: Cipher,
    offset: u64,
    packed: Vec<u16>,
}

struct Strand {
    id: StrandId,
    stage: Arc<Stage>,
    writes: flume::Sender<Write>,
    lease: Lease,
    object: Option<Object>,
    tile: DmaBuffer,
    tile_offset: u64,
    tile_bytes: usize,
}

impl Strand {
    async fn put(&mut self, chunked: &Chunked) -> Result<Vec<Part>, Failure> {
        let mut sealed = Vec::new();
        for piece in &chunked.pieces {
            let stored = chunked.stored(piece);
            if self.tile_bytes + stored.len() + TAG_BYTES > TILE_BYTES {
                self.flush().await?;
            }
            sealed.extend(self.seal(piece, stored)?);
        }
        Ok(sealed)
    }

    /// Seals one chunk into the tile. After its last, an object is described by the part returned.
    fn seal(&mut self, piece: &Piece, stored: &[u8]) -> Result<Option<Part>, Failure> {
        let (plain, last, packed_bytes) = (&piece.plain, piece.last, piece.packed.len() as u16);
        let object = match &mut self.object {
            Some(object) => object,
            None => {
                // Drawn here and used by this one object, so no key ever sees a nonce twice.
                let id = SealId(rand::random());
                let spent = || node_failure("a stream has used up its lease of keys");
                let (leaf, key) = self.lease.next_key(Role::Object, id).ok_or_else(spent)?;
                let (cipher, offset) =
                    (Cipher::new(&key, id), self.tile_offset + self.tile_bytes as u64);
                self.object.insert(Object { leaf, id, cipher, offset, packed: Vec::new() })
            }
        };
        let index = object.packed.len();
        let object_bytes = index * CHUNK_BYTES + plain.len();
        if object_bytes > MAX_OBJECT_BYTES as usize {
            return Err(node_failure("a client sent an object of more than 1 GiB"));
        }
        let room = &mut self.tile.as_bytes_mut()[self.tile_bytes..];
        room[..stored.len()].copy_from_slice(stored);
        let chunk = Chunk { index: index as u32, last, plain_bytes: plain.len(), packed_bytes };
        object.cipher.seal(chunk, &mut room[..chunk.sealed_bytes()]);
        object.packed.push(packed_bytes);
        self.tile_bytes += chunk.sealed_bytes();
        Ok(self.object.take_if(|_| last).map(|object| Part {
            leaf: object.leaf,
            object: object.id,
            strand: self.id,
            offset: object.offset,
            chunks: Chunks::whole(object_bytes as u32, &object.packed),
        }))
    }

    /// Sends the tile to the stage, waiting for room there.
    async fn flush(&mut self) -> Result<(), Failure> {
        if self.tile_bytes == 0 {
            return Ok(());
        }
        let slot = self.stage.slot().await;
        let buffer = std::mem::replace(&mut self.tile, Slot::buffer());
        let (strand, offset, bytes) = (self.id, self.tile_offset, self.tile_bytes);
        (self.tile_offset, self.tile_bytes) = (offset + bytes as u64, 0);
        let write = glommio::spawn_local(async move {
            let crc32c = slot.write(buffer, bytes).await?;
            Ok((slot, Tile::new(strand, offset, bytes as u32, crc32c, 0)))
        });
        self.writes.send_async(write).await.map_err(|_| Failure::cancelled())
    }
}
