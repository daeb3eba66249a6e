//! Where a window waits: in memory while the wait is short, and otherwise in the stage.
//!
//! A drive that falls below its slowest matching speed stops and backs up. So a drive is held up only
//! for as long as its own buffer hides it, and after that its windows go to disk.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use async_lock::{Semaphore, SemaphoreGuardArc};
use entail_wave::Failure;
use futures_lite::FutureExt;

use crate::{
    pool::{Buffer, MARGIN_BYTES, Pool},
    stage::{Share, Slot},
};

/// A third of what the 650 MB buffer of an LTO-9 drive covers at full rate.
const PATIENCE: Duration = Duration::from_millis(500);
/// What a window takes at 177 MB/s, the slowest that LTO-9 streams at.
const ALLOWANCE: Duration = Duration::from_millis(6);

/// A window's bytes, with a margin on each side.
pub struct Bytes {
    pub buffer: Buffer,
    pub range: Range<usize>,
}

impl Bytes {
    /// A copy of `data`, padded with zeros to `length`.
    pub fn copy(pool: &Pool, data: &[u8], length: usize) -> Self {
        let mut buffer = pool.take();
        buffer[MARGIN_BYTES..][..data.len()].copy_from_slice(data);
        Self::pad(buffer, MARGIN_BYTES..MARGIN_BYTES + data.len(), length)
    }

    pub fn pad(mut buffer: Buffer, data: Range<usize>, length: usize) -> Self {
        buffer[data.end..data.start + length].fill(0);
        Self { buffer, range: data.start..data.start + length }
    }

    /// Returns their CRC32C.
    pub async fn store(mut self, slot: &Slot) -> Result<u32, Failure> {
        let (mut buffer, length) = (Slot::buffer(), self.range.len());
        buffer.as_bytes_mut()[..length].copy_from_slice(self.data());
        drop(self);
        slot.write(buffer, length).await
    }

    pub fn data(&mut self) -> &mut [u8] {
        &mut self.buffer[self.range.clone()]
    }
}

pub enum Held {
    Memory(Bytes, SemaphoreGuardArc),
    Staged { slot: Slot, bytes: usize, crc32c: u32 },
}

impl Held {
    pub async fn take(self, pool: &Pool) -> Result<Bytes, Failure> {
        match self {
            Self::Memory(bytes, _place) => Ok(bytes),
            Self::Staged { slot, bytes, crc32c } => {
                Ok(Bytes::copy(pool, &slot.read(bytes, crc32c).await?, bytes))
            }
        }
    }
}

/// When a waiting window will be wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Soon,
    Later,
}

/// How far one drive has been held below its streaming speed.
#[derive(Default)]
pub struct Delay(Duration);

pub struct Room(Arc<Semaphore>);

impl Room {
    pub fn new(places: usize) -> Self {
        Self(Arc::new(Semaphore::new(places)))
    }

    pub async fn hold(
        &self,
        bytes: Bytes,
        wanted: Wanted,
        share: &Share,
        Delay(delay): &mut Delay,
    ) -> Result<Held, Failure> {
        if let Some(place) = self.0.try_acquire_arc().filter(|_| wanted == Wanted::Soon) {
            *delay = delay.saturating_sub(ALLOWANCE);
            return Ok(Held::Memory(bytes, place));
        }
        let started = Instant::now();
        let in_memory = async {
            match wanted {
                Wanted::Soon => Ok(self.0.acquire_arc().await),
                Wanted::Later => std::future::pending().await,
            }
        };
        let in_stage = async {
            if wanted == Wanted::Soon && *delay < PATIENCE {
                glommio::timer::sleep(PATIENCE - *delay).await;
            }
            Err(share.slot().await)
        };
        let found = in_memory.or(in_stage).await;
        if wanted == Wanted::Soon {
            *delay = PATIENCE.min(*delay + started.elapsed());
        }
        match found {
            Ok(place) => {
                *delay = delay.saturating_sub(ALLOWANCE);
                Ok(Held::Memory(bytes, place))
            }
            Err(slot) => {
                let length = bytes.range.len();
                Ok(Held::Staged { crc32c: bytes.store(&slot).await?, slot, bytes: length })
            }
        }
    }
}
