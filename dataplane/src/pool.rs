//! Page-aligned buffers that go from drive to shard to client, and then round again.
//!
//! Whoever holds one also holds a place in a bounded queue, which is what bounds the pool.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use entail_codec::chunk::SEALED_CHUNK_BYTES;
use entail_wave::TILE_BYTES;
use memmap2::MmapMut;
use parking_lot::Mutex;

/// Room before and after the data, where a chunk that straddles two buffers is made whole.
pub const MARGIN_BYTES: usize = SEALED_CHUNK_BYTES.next_multiple_of(4096);
const BUFFER_BYTES: usize = MARGIN_BYTES + TILE_BYTES + MARGIN_BYTES;

#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<Vec<MmapMut>>>);

impl Pool {
    /// The buffer that came back last, which is the likeliest to be in cache. It is not cleared.
    pub fn take(&self) -> Buffer {
        let used = self.0.lock().pop();
        let memory =
            used.unwrap_or_else(|| MmapMut::map_anon(BUFFER_BYTES).expect("out of memory"));
        Buffer { memory: Some(memory), pool: self.clone() }
    }
}

pub struct Buffer {
    memory: Option<MmapMut>,
    pool: Pool,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.pool.0.lock().extend(self.memory.take());
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.memory.as_deref().unwrap_or_default()
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.memory.as_deref_mut().unwrap_or_default()
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
