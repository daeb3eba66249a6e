//! A library's folder: its spec, and its state, which changes atomically under a file lock.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::{Error, Pace, Spec, error::at, state::State};

const SPEC: &str = "spec.json";
const STATE: &str = "state.json";
const SPARE: &str = "state.spare";
const LOCK: &str = "state.lock";
/// The state and its spare swap places and are padded to a multiple of this. A change then needs no
/// new disk block, so cartridges can still be mounted and read when the disk is full.
const PADDING_BYTES: usize = 16 * 1024;

pub(crate) struct Store {
    pub dir: PathBuf,
    pub spec: Spec,
    origin: Instant,
    cache: Mutex<Cache>,
}

struct Cache {
    lock: File,
    text: Vec<u8>,
    state: State,
}

pub(crate) fn open_or_create(path: &Path) -> Result<File, Error> {
    File::options().read(true).write(true).create(true).truncate(false).open(path).map_err(at(path))
}

fn overwrite(path: &Path, text: &[u8]) -> Result<(), Error> {
    let file = open_or_create(path)?;
    file.write_all_at(text, 0).map_err(at(path))?;
    file.set_len(text.len() as u64).and_then(|()| file.sync_data()).map_err(at(path))
}

fn save(dir: &Path, state: &State) -> Result<Vec<u8>, Error> {
    let (path, spare) = (dir.join(STATE), dir.join(SPARE));
    let mut text = serde_json::to_vec(state).map_err(io::Error::from).map_err(at(&path))?;
    text.resize(text.len().next_multiple_of(PADDING_BYTES), b' ');
    overwrite(&spare, &text)?;
    if renameat_with(CWD, &spare, CWD, &path, RenameFlags::EXCHANGE).is_err() {
        fs::rename(&spare, &path).map_err(at(&path))?;
    }
    Ok(text)
}

fn parse<T: serde::de::DeserializeOwned>(path: &Path, text: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(text).map_err(io::Error::from).map_err(at(path))
}

impl Store {
    /// The state is written last, so an interrupted creation can be repeated.
    pub fn create(dir: &Path, spec: &Spec) -> Result<(), Error> {
        spec.check()?;
        let state = State::new(spec)?;
        fs::create_dir_all(dir).map_err(at(dir))?;
        let lock = open_or_create(&dir.join(LOCK))?;
        lock.lock().map_err(at(dir))?;
        if dir.join(STATE).exists() {
            return Err(Error::Exists(dir.to_owned()));
        }
        let text = serde_json::to_vec_pretty(spec).map_err(io::Error::from).map_err(at(dir))?;
        overwrite(&dir.join(SPEC), &text)?;
        save(dir, &state).map(drop)
    }

    pub fn open(dir: &Path) -> Result<Self, Error> {
        if !dir.join(STATE).try_exists().map_err(at(dir))? {
            return Err(Error::Missing(dir.to_owned()));
        }
        let path = dir.join(SPEC);
        let spec: Spec = parse(&path, &fs::read(&path).map_err(at(&path))?)?;
        spec.check()?;
        let lock = open_or_create(&dir.join(LOCK))?;
        let cache = Mutex::new(Cache { lock, text: Vec::new(), state: State::default() });
        let store = Self { dir: dir.to_owned(), spec, origin: Instant::now(), cache };
        store.read(|_| ())?;
        Ok(store)
    }

    /// The wall clock, where the library lives by it. Otherwise zero, which holds nothing back.
    pub fn wall_clock(&self) -> Duration {
        match self.spec.pace {
            Pace::Virtual => Duration::ZERO,
            Pace::RealTime { .. } => self.origin.elapsed(),
        }
    }

    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> Result<T, Error> {
        self.locked(|cache| Ok(look(&cache.state)))
    }

    /// Nothing changes unless `change` succeeds.
    pub fn update<T, E: From<Error>>(
        &self,
        change: impl FnOnce(&mut State) -> Result<T, E>,
    ) -> Result<T, E> {
        self.locked(|cache| {
            let mut state = cache.state.clone();
            let result = change(&mut state)?;
            if state != cache.state {
                (cache.text, cache.state) = (save(&self.dir, &state)?, state);
            }
            Ok(result)
        })
    }

    fn locked<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Cache) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut cache = self.cache.lock();
        cache.lock.lock().map_err(at(&self.dir))?;
        let result = self.reload(&mut cache).map_err(E::from).and_then(|()| work(&mut cache));
        cache.lock.unlock().map_err(at(&self.dir))?;
        result
    }

    fn reload(&self, cache: &mut Cache) -> Result<(), Error> {
        let path = self.dir.join(STATE);
        let text = fs::read(&path).map_err(at(&path))?;
        if text != cache.text {
            (cache.state, cache.text) = (parse(&path, &text)?, text);
        }
        Ok(())
    }
}
