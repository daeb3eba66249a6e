//! Ingest: seals a client's objects into a strand, and stages it tile by tile.

use std::sync::Arc;

use entail_codec::{
    SealId, StrandId,
    chunk::{
        CHUNK_BYTES, Chunk, Chunks, Cipher, Compression, MAX_OBJECT_BYTES, Packer, Part, TAG_BYTES,
    },
    keys::{Leaf, Lease, Role},
};
use entail_wave::{Ack, Cut, Failure, OnStaged, Put, TILE_BYTES, Tile, Upload};
use glommio::io::DmaBuffer;

use crate::{
    Shard, node_failure,
    stage::{Slot, Stage},
};

const PUTS_QUEUED: usize = 8;
const WRITES_IN_FLIGHT: usize = 4;

pub fn open(
    shard: &Shard,
    stage: Arc<Stage>,
    lease: Lease,
    compression: Compression,
    mut staged: OnStaged,
) -> Upload {
    let (puts, incoming) = flume::bounded::<Put>(PUTS_QUEUED);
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
            packer: Packer::new(compression),
            object: None,
            tile: Slot::buffer(),
            tile_offset: 0,
            tile_bytes: 0,
        };
        let sealing = async {
            while let Ok(put) = incoming.recv_async().await {
                let sealed = strand.put(&put).await?;
                replies.send(Ok(Ack { sealed, spent: put })).ok();
                glommio::yield_if_needed().await;
            }
            strand.flush().await
        }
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
    packer: Packer,
    object: Option<Object>,
    tile: DmaBuffer,
    tile_offset: u64,
    tile_bytes: usize,
}

impl Strand {
    async fn put(&mut self, put: &Put) -> Result<Vec<Part>, Failure> {
        let (mut sealed, mut data) = (Vec::new(), put.data.as_slice());
        for &Cut { bytes, ends_object } in &put.cuts {
            let whole = bytes > 0 && (ends_object || bytes.is_multiple_of(CHUNK_BYTES));
            let Some(mut cut) = data.split_off(..bytes).filter(|_| whole) else {
                return Err(node_failure("a client cut its stream inside a chunk"));
            };
            while let Some(plain) = cut.split_off(..cut.len().clamp(1, CHUNK_BYTES)) {
                if self.tile_bytes + plain.len() + TAG_BYTES > TILE_BYTES {
                    self.flush().await?;
                }
                sealed.extend(self.seal(plain, ends_object && cut.is_empty())?);
            }
        }
        Ok(sealed)
    }

    /// Seals one chunk into the tile. After its last, an object is described by the part returned.
    fn seal(&mut self, plain: &[u8], last: bool) -> Result<Option<Part>, Failure> {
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
        let packed_bytes = self.packer.pack(plain, room);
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
            Ok((slot, Tile { strand, offset, bytes: bytes as u32, crc32c, slot: 0 }))
        });
        self.writes.send_async(write).await.map_err(|_| Failure::cancelled())
    }
}
