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
    stage::Slot,
};

/// A third of what the 650 MB buffer of an LTO-9 drive covers at full rate.
const PATIENCE: Duration = Duration::from_millis(500);
/// What a window takes at 177 MB/s, the slowest that LTO-9 streams at.
const ALLOWANCE: Duration = Duration::from_millis(6);

/// Less than a window takes at full rate, so that waiting this long for each slows no drive.
const COURTESY: Duration = Duration::from_millis(1);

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
        let (buffer, length) = (Slot::filled(self.data()), self.range.len());
        drop(self);
        slot.write(buffer, length).await
    }

    pub fn data(&mut self) -> &mut [u8] {
        &mut self.buffer[self.range.clone()]
    }
}

pub enum Held {
    Memory(Bytes, Place),
    /// This many: a window that none of this node's drives has a term of.
    Zeros(usize),
    Staged {
        slot: Slot,
        bytes: usize,
        crc32c: u32,
    },
}

impl Held {
    pub async fn take(self, pool: &Pool) -> Result<Bytes, Failure> {
        Ok(self.take_in_place(pool).await?.0)
    }

    pub async fn take_in_place(self, pool: &Pool) -> Result<(Bytes, Option<Place>), Failure> {
        Ok(match self {
            Self::Memory(bytes, place) => (bytes, Some(place)),
            Self::Zeros(bytes) => (Bytes::copy(pool, &[], bytes), None),
            Self::Staged { slot, bytes, crc32c } => {
                (Bytes::copy(pool, &slot.read(bytes, crc32c).await?, bytes), None)
            }
        })
    }
}

/// When a waiting window will be wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Soon,
    /// Soon, but other consumers are waiting for the same drive.
    SoonInCompany,
    Later,
}

/// How far one drive has been held below its streaming speed.
#[derive(Default)]
pub struct Delay(Duration);

/// A window's right to be in memory.
pub struct Place(#[expect(dead_code, reason = "they are held")] [SemaphoreGuardArc; 2]);

pub struct Room {
    limit: Arc<Semaphore>,
    own: Arc<Semaphore>,
    common: Arc<Semaphore>,
}

impl Room {
    pub fn new(places: usize) -> Self {
        Self::sharing(places, places, Arc::new(Semaphore::new(0)))
    }

    /// Beyond its `own` places it competes for `common` ones, up to `limit` in all.
    pub fn sharing(own: usize, limit: usize, common: Arc<Semaphore>) -> Self {
        Self { limit: Arc::new(Semaphore::new(limit)), own: Arc::new(Semaphore::new(own)), common }
    }

    async fn place(&self) -> Place {
        let within = self.limit.acquire_arc().await;
        Place([within, self.own.acquire_arc().or(self.common.acquire_arc()).await])
    }

    /// `None` if the drive's patience has run out, and then `in_stage` has no slot.
    pub async fn hold(
        &self,
        bytes: Bytes,
        wanted: Wanted,
        in_stage: impl AsyncFn() -> Option<Slot>,
        Delay(delay): &mut Delay,
    ) -> Result<Option<Held>, Failure> {
        let started = Instant::now();
        let in_memory = async {
            match wanted {
                Wanted::Later => std::future::pending().await,
                _ => Ok(self.place().await),
            }
        };
        let in_stage = async {
            if wanted == Wanted::SoonInCompany {
                glommio::timer::sleep(COURTESY).await;
                if let Some(slot) = in_stage().await {
                    return Err(Some(slot));
                }
            }
            if wanted != Wanted::Later && *delay < PATIENCE {
                glommio::timer::sleep(PATIENCE - *delay).await;
            }
            Err(in_stage().await)
        };
        let found = in_memory.or(in_stage).await;
        if wanted != Wanted::Later {
            *delay = PATIENCE.min(*delay + started.elapsed());
        }
        Ok(match found {
            Ok(place) => {
                *delay = delay.saturating_sub(ALLOWANCE);
                Some(Held::Memory(bytes, place))
            }
            Err(Some(slot)) => {
                let length = bytes.range.len();
                Some(Held::Staged { crc32c: bytes.store(&slot).await?, slot, bytes: length })
            }
            Err(None) => None,
        })
    }
}
