//! One command at a time. The kernel lets go of these locks however a process ends.

use std::{
    fs::{File, TryLockError},
    io::Write,
    path::Path,
    time::{Duration, Instant},
};

use entail_api::{Result, failed};

use crate::at;

const HOME: &str = "lock";
const WAITING: &str = "lock.next";
/// Long enough for a command that is only looking, or one that has just been killed, to let go.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Lock(File);

impl Lock {
    fn open(home: &Path, name: &str) -> Result<File> {
        let path = home.join(name);
        File::options().create(true).write(true).truncate(false).open(&path).map_err(at(&path))
    }

    fn try_named(home: &Path, name: &str) -> Result<Option<Self>> {
        let file = Self::open(home, name)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(at(home)(error)),
        }
    }

    pub fn try_take(home: &Path) -> Result<Option<Self>> {
        Self::try_named(home, HOME)
    }

    pub fn take(home: &Path) -> Result<Self> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            match Self::try_take(home)? {
                Some(lock) => return Ok(lock.sign()),
                None => std::thread::sleep(PATIENCE / 100),
            }
        }
        let holder = std::fs::read_to_string(home.join(HOME)).unwrap_or_default();
        Err(failed(format!(
            "the home {} is in use by another entail command (process {}); wait for it, or queue an \
             archive or a recall with --no-wait",
            home.display(),
            holder.trim()
        )))
    }

    /// Waits for the home, unless another process is already waiting in this way.
    pub fn queue(home: &Path) -> Result<Option<Self>> {
        let Some(_place) = Self::try_named(home, WAITING)? else { return Ok(None) };
        let file = Self::open(home, HOME)?;
        file.lock().map_err(at(home))?;
        Ok(Some(Self(file).sign()))
    }

    /// Only for the message that another command gives, so a full disk does not matter.
    fn sign(mut self) -> Self {
        self.0.write_all(format!("{:<12}", std::process::id()).as_bytes()).ok();
        self
    }
}
