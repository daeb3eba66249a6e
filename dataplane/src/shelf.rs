//! The shelf: files of ciphertext that stay until the planner says that it no longer needs them.
//!
//! What is missing from a file reads as zeros. Those fail their tags, and that is how the planner learns
//! of the loss.

use std::{
    collections::HashSet,
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use entail_codec::SealId;
use entail_wave::{Failure, Shelved, Tile};
use glommio::io::{BufferedFile, OpenOptions};

use crate::{Engine, node_failure};

#[derive(Clone)]
pub struct Shelf(PathBuf);

impl Shelf {
    pub fn within(stage: &Path) -> Self {
        Self(stage.join("shelf"))
    }

    fn failure(&self, error: impl Into<io::Error>) -> Failure {
        node_failure(format!("the shelf in {}: {}", self.0.display(), error.into()))
    }

    async fn open(&self, file: SealId) -> io::Result<BufferedFile> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let mut options = OpenOptions::new();
        options.write(true).create(true).mode(0o600);
        Ok(options.buffered_open(self.0.join(file.to_string())).await?)
    }

    pub async fn write(&self, to: &Shelved, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
        let write = async {
            let file = self.open(to.file).await?;
            if file.write_at(bytes.to_vec(), to.offset + offset).await? < bytes.len() {
                return Err(io::ErrorKind::StorageFull.into());
            }
            io::Result::Ok(file.close().await?)
        };
        write.await.map_err(|error| self.failure(error))
    }

    /// It may be short.
    pub async fn read(
        &self,
        from: &Shelved,
        offset: u64,
        bytes: usize,
    ) -> Option<glommio::io::ReadResult> {
        let file = BufferedFile::open(self.0.join(from.file.to_string())).await.ok()?;
        let read = file.read_at(from.offset + offset, bytes).await;
        file.close().await.ok();
        read.ok()
    }
}

impl Engine {
    /// Copies tiles to their offsets in a file. With `sync`, all of the file is then on disk.
    pub fn shelve(&self, to: &Shelved, tiles: &[Tile], sync: bool) -> Result<(), Failure> {
        let (shelf, stage, place, tiles) =
            (self.shelf.clone(), self.stage.clone(), to.clone(), tiles.to_vec());
        let copy = async move || {
            for tile in &tiles {
                shelf.write(&place, tile.offset, &stage.read_tile(tile).await?).await?;
            }
            Ok::<_, Failure>(())
        };
        self.next_shard().spawn(copy).join()?;
        let paths = [self.shelf.0.join(to.file.to_string()), self.shelf.0.clone()];
        (paths.iter().filter(|_| sync))
            .try_for_each(|path| fs::File::open(path)?.sync_all())
            .map_err(|error| self.shelf.failure(error))
    }

    /// Deletes every file of the shelf but these.
    pub fn sweep_shelf(&self, keep: &[SealId]) -> Result<(), Failure> {
        let keep: HashSet<_> = keep.iter().collect();
        let sweep = || {
            for entry in fs::read_dir(&self.shelf.0)? {
                let entry = entry?;
                let id = entry.file_name().to_str().and_then(|name| name.parse::<SealId>().ok());
                if id.is_some_and(|id| !keep.contains(&id)) {
                    fs::remove_file(entry.path())?;
                }
            }
            io::Result::Ok(())
        };
        let exists = self.shelf.0.exists();
        exists.then(sweep).transpose().map(drop).map_err(|error| self.shelf.failure(error))
    }
}
