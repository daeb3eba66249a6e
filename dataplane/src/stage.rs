//! The stage: a fixed number of slots on disk, each the size of a tile, for ciphertext that waits.
//!
//! Each shard grows a file of its own, but any shard may read or reuse any slot, so that the files
//! together keep to the limit. Nothing here is synced, because nothing here is acknowledged.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use async_lock::{Semaphore, SemaphoreGuardArc};
use entail_wave::{Failure, TILE_BYTES, Tile};
use glommio::io::{DmaBuffer, DmaFile, OpenOptions, ReadResult};
use parking_lot::Mutex;

use crate::{node_failure, shard};

/// Two windows make a chunk whole, and a recall gets half of the stage.
pub const MIN_STAGE_BYTES: u64 = 4 * TILE_BYTES as u64;
/// What O_DIRECT wants of a length.
const SECTOR_BYTES: usize = 4096;

thread_local! {
    static OPEN: RefCell<HashMap<usize, Rc<DmaFile>>> = RefCell::default();
}

pub async fn close_files() {
    for (_, file) in OPEN.take() {
        file.close_rc().await.ok();
    }
}

/// Deletes a stage's files. No engine may be using them.
pub fn clear_stage(folder: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "entail-stage") {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

#[derive(Default)]
struct StageFile {
    slots: u64,
    free: BTreeSet<u64>,
}

pub struct Stage {
    folder: PathBuf,
    slots: usize,
    room: Arc<Semaphore>,
    files: Mutex<Vec<StageFile>>,
}

/// A slot, until this is dropped.
pub struct Slot {
    stage: Arc<Stage>,
    number: u64,
    room: Option<SemaphoreGuardArc>,
}

/// The room that a wave may use.
pub struct Share {
    stage: Arc<Stage>,
    slots: usize,
    /// How many of them came out of the stage's own room.
    taken: usize,
    room: Arc<Semaphore>,
}

impl Stage {
    pub fn create(folder: &Path, bytes: u64, shards: usize) -> Result<Self, Failure> {
        assert!(bytes >= MIN_STAGE_BYTES);
        let slots = bytes as usize / TILE_BYTES;
        let stage = Self {
            folder: folder.to_owned(),
            slots,
            room: Arc::new(Semaphore::new(slots)),
            files: Mutex::new((0..shards).map(|_| StageFile::default()).collect()),
        };
        fs::create_dir_all(folder)
            .and_then(|()| clear_stage(folder))
            .map_err(|e| stage.failure(e))?;
        Ok(stage)
    }

    pub fn slots(&self) -> usize {
        self.slots
    }

    fn path(&self, file: usize) -> PathBuf {
        self.folder.join(format!("{file}.entail-stage"))
    }

    fn failure(&self, error: impl std::fmt::Display) -> Failure {
        node_failure(format!("the stage in {}: {error}", self.folder.display()))
    }

    /// Waits for a free slot.
    pub async fn slot(self: &Arc<Self>) -> Slot {
        self.allot(self.room.acquire_arc().await)
    }

    fn allot(self: &Arc<Self>, room: SemaphoreGuardArc) -> Slot {
        let (mut files, own) = (self.files.lock(), shard::current());
        let reused = (0..files.len())
            .map(|turn| (own + turn) % files.len())
            .find(|&file| !files[file].free.is_empty());
        let file = reused.unwrap_or(own);
        let index = files[file].free.pop_first().unwrap_or_else(|| {
            files[file].slots += 1;
            files[file].slots - 1
        });
        Slot { stage: self.clone(), number: (file as u64) << 32 | index, room: Some(room) }
    }

    fn free(&self, numbers: impl Iterator<Item = u64>) {
        let mut files = self.files.lock();
        for (file, index) in numbers.map(locate) {
            assert!(files[file].free.insert(index), "a slot was freed twice");
        }
    }

    /// Frees slots that were [kept](Slot::keep).
    pub fn release(&self, tiles: &[Tile]) {
        self.free(tiles.iter().map(|tile| tile.slot));
        self.room.add_permits(tiles.len());
    }

    /// Whatever happens to be free, for a wave that can do without.
    pub fn leftovers(self: &Arc<Self>) -> Share {
        Share { stage: self.clone(), slots: 0, taken: 0, room: self.room.clone() }
    }

    /// Sets aside up to `wanted` slots, so that no other wave can leave this one stuck half way.
    /// It takes at most half of the stage, and gets two even if that passes the limit: the tiles
    /// that fill the stage may be waiting for this wave's drives.
    pub fn carve(self: &Arc<Self>, wanted: usize) -> Share {
        let take = |_| self.room.try_acquire();
        let taken = (0..wanted.min(self.slots / 2)).map_while(take).map(|r| r.forget()).count();
        let slots = taken.max(wanted.min(2));
        Share { stage: self.clone(), slots, taken, room: Arc::new(Semaphore::new(slots)) }
    }

    async fn open(&self, number: u64) -> Result<(Rc<DmaFile>, u64), Failure> {
        let (file, index) = locate(number);
        let position = index * TILE_BYTES as u64;
        if let Some(open) = OPEN.with_borrow(|open| open.get(&file).cloned()) {
            return Ok((open, position));
        }
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600);
        let opened = options.dma_open(self.path(file)).await.map_err(|e| self.failure(e))?;
        let open = OPEN.with_borrow_mut(|open| open.entry(file).or_insert(opened.into()).clone());
        Ok((open, position))
    }

    /// The first `bytes` of a slot, checked against the CRC32C that they went in with.
    pub async fn read(&self, slot: u64, bytes: usize, crc32c: u32) -> Result<ReadResult, Failure> {
        let (file, position) = self.open(slot).await?;
        let read = file.read_at_aligned(position, bytes.next_multiple_of(SECTOR_BYTES)).await;
        ReadResult::slice(&read.map_err(|error| self.failure(error))?, 0, bytes)
            .filter(|data| entail_codec::crc32c(data) == crc32c)
            .ok_or_else(|| {
                self.failure("it gave back other bytes than it was given; check its disk")
            })
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        clear_stage(&self.folder).ok();
    }
}

fn locate(number: u64) -> (usize, u64) {
    ((number >> 32) as usize, number & u64::from(u32::MAX))
}

impl Slot {
    pub fn buffer() -> DmaBuffer {
        glommio::allocate_dma_buffer(TILE_BYTES)
    }

    /// Stores the first `bytes` of a [`Self::buffer`], and returns their CRC32C.
    pub async fn write(&self, mut buffer: DmaBuffer, bytes: usize) -> Result<u32, Failure> {
        let padded_bytes = bytes.next_multiple_of(SECTOR_BYTES);
        buffer.trim_to_size(padded_bytes);
        buffer.as_bytes_mut()[bytes..].fill(0);
        let crc32c = entail_codec::crc32c(&buffer.as_bytes()[..bytes]);
        let (file, position) = self.stage.open(self.number).await?;
        let full = "no space left on its disk; make room, or lower stage.size in entail.toml";
        match file.write_at(buffer, position).await.map_err(std::io::Error::from) {
            Ok(written) if written == padded_bytes => Ok(crc32c),
            Err(e) if e.kind() != std::io::ErrorKind::StorageFull => Err(self.stage.failure(e)),
            _ => Err(self.stage.failure(full)),
        }
    }

    pub async fn read(&self, bytes: usize, crc32c: u32) -> Result<ReadResult, Failure> {
        self.stage.read(self.number, bytes, crc32c).await
    }

    /// Hands the slot over by number, until [`Stage::release`].
    pub fn keep(mut self) -> u64 {
        self.room.take().into_iter().for_each(SemaphoreGuardArc::forget);
        self.number
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.room.is_some() {
            self.stage.free([self.number].into_iter());
        }
    }
}

impl Share {
    pub fn slots(&self) -> usize {
        self.slots
    }

    pub async fn slot(&self) -> Slot {
        self.stage.allot(self.room.acquire_arc().await)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.stage.room.add_permits(self.taken);
    }
}
