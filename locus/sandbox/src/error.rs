//! What can go wrong around a run. What the program itself does wrong is an outcome, not an error.

use std::{
    io,
    path::{Path, PathBuf},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "transforms run in bubblewrap, and bwrap is not on the PATH; install it with 'apt install bubblewrap'"
    )]
    Missing,
    #[error(
        "bubblewrap cannot make a sandbox here ({0}); it takes version 0.8 or later ('apt install bubblewrap'), and a kernel that lets this user create user namespaces"
    )]
    Unusable(String),
    /// The image is damaged, past a limit, or not an image.
    #[error("the image cannot be unpacked: {0}")]
    Image(String),
    /// A job or a declaration makes no sense.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

pub(crate) trait At<T> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.as_ref().into(), cause: cause.into() })
    }
}
