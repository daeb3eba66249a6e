//! Failures of the simulator itself, as opposed to those it simulates.

use std::{
    io,
    path::{Path, PathBuf},
};

use entail_device::TransportError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {source}", action(path, source))]
    Io { path: PathBuf, source: io::Error },
    #[error("{0} already holds a simulated library")]
    Exists(PathBuf),
    #[error("{0} holds no simulated library")]
    Missing(PathBuf),
    #[error("the simulated library has no cartridge {0}")]
    NoCartridge(String),
    #[error("the simulated library has no drive {0}")]
    NoDrive(String),
    #[error("{0}")]
    Refused(String),
}

fn action(path: &Path, source: &io::Error) -> String {
    match source.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            format!("the disk that holds the simulated library is full, at {}", path.display())
        }
        _ => format!("the simulated library cannot use {}", path.display()),
    }
}

/// For `map_err`: names the file that failed.
pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { path: path.to_owned(), source }
}

impl From<Error> for TransportError {
    fn from(error: Error) -> Self {
        match error {
            Error::Io { path, source } => Self::Host { action: action(&path, &source), source },
            other => {
                Self::Host { action: "simulating".to_owned(), source: io::Error::other(other) }
            }
        }
    }
}
