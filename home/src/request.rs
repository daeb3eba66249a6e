//! An archive or a recall, as a job keeps it, and how it is carried out.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read},
    os::{fd::AsFd, unix::fs::FileExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use entail_api::{CollectionName, Result, Selector, Urgency, failed};
use entail_client::{ArchiveOptions, Archived, Client, Note, RecallOptions, Recalled};
use entail_codec::entry::EntryPath;
use entail_wave::Cancel;
use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

/// How much of the end of what a failed command wrote to standard error is kept.
const COMPLAINT_BYTES: usize = 2048;

/// Paths are absolute, since a runner works from elsewhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Archive {
        source: Source,
        collection: CollectionName,
        options: Box<ArchiveOptions>,
    },
    Recall {
        version: entail_api::Source,
        folder: OsString,
        selector: Selector,
        overwrite: bool,
        urgency: Urgency,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    Folder(OsString),
    Stdin { name: EntryPath },
    Command { name: EntryPath, command: OsString, folder: OsString },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Archived(Archived),
    Recalled(Recalled),
}

impl Report {
    pub fn problems(&self) -> &[Note] {
        match self {
            Self::Archived(report) => &report.problems,
            Self::Recalled(report) => &report.problems,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ground {
    Fore,
    /// Standard error is then a log in the home, where no file's name may be in clear.
    Back,
}

impl Request {
    pub fn title(&self) -> String {
        let path =
            |path: &OsString| entail_codec::entry::Escaped(path.as_encoded_bytes()).to_string();
        match self {
            Self::Archive { source: Source::Folder(folder), collection, .. } => {
                format!("archive {} to {collection}", path(folder))
            }
            Self::Archive {
                source: Source::Stdin { name } | Source::Command { name, .. },
                collection,
                ..
            } => {
                format!("archive a stream to {collection} as {name}")
            }
            Self::Recall { version, folder, .. } => {
                format!("recall {version} to {}", path(folder))
            }
        }
    }

    /// Does the work, and keeps no record of it. The `private` folders are never archived.
    pub fn run(
        &self,
        ground: Ground,
        job: Option<i64>,
        private: &[PathBuf],
        client: Client<'_>,
    ) -> Result<Report> {
        match self {
            Self::Archive { source, collection, options } => {
                let mut options = options.clone();
                (options.scope.private, options.job) = (private.to_vec(), job);
                source.archive(ground, client, collection, &options).map(Report::Archived)
            }
            Self::Recall { version, folder, selector, overwrite, urgency } => {
                let options = RecallOptions {
                    selector: selector.clone(),
                    overwrite: *overwrite,
                    urgency: *urgency,
                };
                entail_client::recall(client, version, Path::new(folder), &options)
                    .map(Report::Recalled)
            }
        }
    }
}

impl Source {
    fn archive(
        &self,
        ground: Ground,
        client: Client<'_>,
        collection: &CollectionName,
        options: &ArchiveOptions,
    ) -> Result<Archived> {
        match self {
            Self::Folder(folder) => {
                entail_client::archive(client, Path::new(folder), collection, options)
            }
            Self::Stdin { name } => entail_client::archive_stream(
                client,
                &mut Pipe::new(io::stdin()),
                || Ok(()),
                collection,
                name,
                options,
            ),
            Self::Command { name, command, folder } => {
                // bash, since only pipefail tells that the first command of `dump | gzip` has failed.
                let mut shell = Command::new("bash");
                shell.args(["-o", "pipefail", "-c"]).arg(command).current_dir(folder);
                let complaints = (ground == Ground::Back).then(|| divert_errors(&mut shell));
                let complaints = complaints.transpose().map_err(failed)?;
                let spawned = shell.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
                let mut child =
                    spawned.map_err(|error| failed(format!("cannot run bash: {error}")))?;
                let mut output = Pipe::new(child.stdout.take().expect("it was piped"));
                let ended = || match child.wait().map_err(failed)? {
                    status if status.success() => Ok(()),
                    status => Err(failed(format!(
                        "the command failed ({status}), so nothing was committed{}",
                        complaints.as_ref().map(last_words).unwrap_or_default()
                    ))),
                };
                let archived = entail_client::archive_stream(
                    client,
                    &mut output,
                    ended,
                    collection,
                    name,
                    options,
                );
                child.kill().and_then(|()| child.wait()).ok();
                archived
            }
        }
    }
}

fn divert_errors(command: &mut Command) -> io::Result<File> {
    let file = File::from(rustix::fs::memfd_create("stderr", rustix::fs::MemfdFlags::CLOEXEC)?);
    command.stderr(file.try_clone()?);
    Ok(file)
}

fn last_words(file: &File) -> String {
    let mut tail = [0; COMPLAINT_BYTES];
    let start = file.metadata().map_or(0, |file| file.len().saturating_sub(tail.len() as u64));
    let length = file.read_at(&mut tail, start).unwrap_or(0);
    let lines = tail[..length].split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    lines.map(|line| format!("\n  {}", entail_codec::entry::Escaped(line))).collect()
}

/// A read that finds nothing for a while counts as interrupted, so that the caller can be cancelled.
struct Pipe<F>(F);

impl<F: AsFd> Pipe<F> {
    fn new(file: F) -> Self {
        rustix::pipe::fcntl_setpipe_size(&file, 1 << 20).ok();
        Self(file)
    }
}

impl<F: AsFd> Read for Pipe<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = Cancel::POLL.try_into().map_err(io::Error::other)?;
        match rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&timeout))? {
            0 => Err(io::ErrorKind::Interrupted.into()),
            _ => Ok(rustix::io::read(&self.0, buffer)?),
        }
    }
}
