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
/// A planner in service has it alone. Commands share it.
const PLANNER: &str = "lock.planner";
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
        Self::try_with(home, name, File::try_lock)
    }

    fn try_with(
        home: &Path,
        name: &str,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Option<Self>> {
        let file = Self::open(home, name)?;
        match lock(&file) {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(at(home)(error)),
        }
    }

    pub fn try_take(home: &Path) -> Result<Option<Self>> {
        Self::try_named(home, HOME)
    }

    fn patiently(home: &Path, name: &str) -> Result<Option<Self>> {
        let started = Instant::now();
        loop {
            match Self::try_named(home, name)? {
                None if started.elapsed() < PATIENCE => std::thread::sleep(PATIENCE / 100),
                lock => return Ok(lock),
            }
        }
    }

    pub fn planner(home: &Path) -> Result<Option<Self>> {
        Self::patiently(home, PLANNER)
    }

    pub fn no_planner(home: &Path) -> Result<Option<Self>> {
        Self::try_with(home, PLANNER, File::try_lock_shared)
    }

    pub fn take(home: &Path) -> Result<Self> {
        if let Some(lock) = Self::patiently(home, HOME)? {
            return Ok(lock.sign());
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
