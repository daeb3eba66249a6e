//! The thread-per-core engine.
//!
//! ```text
//! recall:  drive -> CRC32C -> [RS decode] -> GCM open -> stream
//! write:   stream -> GCM seal -> stage -> RS encode -> CRC32C -> drive -> read back
//! ```
//!
//! A [`Shard`] is a glommio executor pinned to one core. Each drive has one blocking thread on its
//! shard's core. That thread calls [`Recall::read`] or [`Writing::write`], which issue SCSI commands
//! back to back and leave the arithmetic to a task on the shard. SCSI stays off the ring because
//! queued commands get reordered, and because a ring's wake-ups restart a blocking ioctl.
//!
//! Shards meet only in the stage. It holds ciphertext that has to wait: for a drive, for the other
//! terms of a decode, or for a slow client. Everything between two steps is a bounded queue, so
//! memory depends on the number of drives and not on the job.

mod ingest;
mod inspect;
mod pack;
mod pool;
mod recall;
mod shard;
mod stage;
mod tape;
mod tour;
mod write;

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use entail_codec::{SealId, chunk::Compression, keys::Lease};
use entail_wave::{Cause, Failure, OnStaged, Tile, Upload};
pub use recall::{Recall, Unread};
pub use shard::{Shard, allowed_cores};
pub use stage::{MIN_STAGE_BYTES, clear_stage};
pub use tape::{Tape, TapeError};
pub use write::{Unverified, Writing};

use crate::{pool::Pool, stage::Stage};

/// Objects whose keys have been destroyed while a wave may still hold them.
type Revoked = parking_lot::RwLock<std::collections::HashSet<SealId>>;

pub struct Engine {
    revoked: Arc<Revoked>,
    shards: Vec<Shard>,
    stage: Arc<Stage>,
    pool: Pool,
    streams: AtomicUsize,
}

impl Engine {
    /// Starts a shard on each of `cores`. Whatever a dead process left in the stage is discarded:
    /// nothing there was ever acknowledged.
    pub fn start(cores: &[usize], stage: &Path, stage_bytes: u64) -> Result<Arc<Self>, Failure> {
        Ok(Arc::new(Self {
            stage: Arc::new(Stage::create(stage, stage_bytes, cores.len())?),
            shards: cores.iter().enumerate().map(Shard::start).collect::<Result<_, _>>()?,
            pool: Pool::default(),
            revoked: Arc::default(),
            streams: AtomicUsize::new(0),
        }))
    }

    /// Numbers wrap around, so that drives are dealt out to the shards in turn.
    pub fn shard(&self, number: usize) -> &Shard {
        &self.shards[number % self.shards.len()]
    }

    pub fn stage_tiles(&self) -> usize {
        self.stage.slots()
    }

    pub fn ingest(&self, lease: Lease, compression: Compression, staged: OnStaged) -> Upload {
        let shard = self.shard(self.streams.fetch_add(1, Ordering::Relaxed));
        ingest::open(shard, self.stage.clone(), lease, compression, staged)
    }

    pub fn revoke(&self, objects: &[SealId]) {
        self.revoked.write().extend(objects);
    }

    pub fn release(&self, tiles: &[Tile]) {
        self.stage.release(tiles);
    }
}

fn node_failure(message: impl std::fmt::Display) -> Failure {
    Failure::new(Cause::Node, message)
}
