//! The parsers of the files that commands are given. They are a library so that they can be fuzzed.

pub mod extents;
pub mod labels;
pub mod manifest;

/// Status 2.
pub fn bad_usage(message: &str) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).into()
}
