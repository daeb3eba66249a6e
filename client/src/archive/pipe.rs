//! Archives a stream of unknown length as one file.

use std::{
    io::{ErrorKind, Read},
    time::SystemTime,
};

use entail_api::{CollectionName, Commit, Result, failed};
use entail_codec::entry::{Attributes, Content, Entry, EntryPath, Kind};
use entail_wave::Outbox;

use super::{ArchiveOptions, Archived, check_folders_above};
use crate::{Client, content::Hasher};

/// Commits only if the stream ends well and `ended` then agrees.
pub fn archive_stream(
    client: Client<'_>,
    stream: &mut dyn Read,
    ended: impl FnOnce() -> Result<()>,
    collection: &CollectionName,
    name: &EntryPath,
    options: &ArchiveOptions,
) -> Result<Archived> {
    let path = options.scope.under.join(&name.0);
    let commit = client.planner.begin(collection, options.for_commit(client))?;
    check_folders_above(client, collection, &path)?;
    let mut replaced = None;
    for known in client.planner.known(collection, &path)? {
        let known = known?;
        let Some((_, entry)) = &known.committed else { continue };
        if known.path == path && entry.kind != Kind::Directory {
            replaced = known.replaced();
        } else if entry.kind != Kind::Deleted {
            return Err(failed(format!(
                "{path} in {collection} is a folder; give --name a file's path"
            )));
        }
    }
    let content =
        send(client, stream, &*commit).map_err(|error| commit.failure().unwrap_or(error))?;
    client.go_on()?;
    ended()?;
    let mut report = Archived { sent_bytes: content.size, ..Archived::default() };
    report.count(replaced.is_some_and(|old| old.file_bytes.is_some()), true);
    let attributes = Attributes {
        // A dump is as likely to be private as not.
        mode: 0o600,
        uid: rustix::process::geteuid().as_raw(),
        gid: rustix::process::getegid().as_raw(),
        mtime: SystemTime::now().into(),
        ..Attributes::default()
    };
    commit.record(0, vec![(Entry { path, attributes, kind: Kind::File(content) }, replaced)])?;
    Ok(Archived { version: commit.finish()?, ..report })
}

fn send(client: Client<'_>, stream: &mut dyn Read, commit: &dyn Commit) -> Result<Content> {
    let (mut outbox, mut hasher) = (Outbox::new(commit.upload()?), Hasher::default());
    let object_bytes = u64::from(commit.object_bytes());
    loop {
        client.go_on()?;
        let room = outbox.room()?;
        let most = room.len().min((object_bytes - hasher.position % object_bytes) as usize);
        let bytes = match stream.read(&mut room[..most]) {
            Ok(0) => break,
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(failed(format!("reading the stream: {error}"))),
        };
        hasher.update(hasher.position, &room[..bytes], &Default::default()).map_err(failed)?;
        outbox.advance(bytes)?;
        client.progress.advance(bytes as u64);
        if hasher.position.is_multiple_of(object_bytes) {
            outbox.end_object()?;
        }
    }
    outbox.end_object()?;
    let (size, parts) = (hasher.position, outbox.drain()?);
    outbox.close()?;
    Ok(Content {
        size,
        sha256: hasher.sha256(size, &Default::default()).map_err(failed)?,
        holes: Vec::new(),
        parts,
    })
}
