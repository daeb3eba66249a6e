//! Answers "may I delete this?".

use std::{io, path::Path};

use entail_api::{Error, Onto, Result, Selector, Source, Urgency, Want, failed};
use entail_codec::entry::{Entry, EntryPath, Kind};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::{
    Client, Note, Notes, Scope,
    attributes::Stat,
    content::Hasher,
    in_parallel,
    tree::Tree,
    walk::{Base, Met, PRIVATE, Presence, Walk},
};

const ROUND_ENTRIES: usize = 100_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checked {
    pub files: u64,
    pub bytes: u64,
    /// What deleting the folder would lose.
    pub not_on_tape: Vec<Note>,
    pub skipped: Vec<Note>,
}

/// Compares a folder with the newest committed version, and makes sure that the library and the vault have
/// enough cartridges to give each file back. It mounts nothing. Unless `rehash`, a file that is untouched
/// since it was archived is not read.
pub fn check(
    client: Client<'_>,
    source: &Path,
    onto: &Onto,
    scope: &Scope,
    rehash: bool,
) -> Result<Checked> {
    let tree =
        Tree::open(source).map_err(|error| failed(format!("{}: {error}", source.display())))?;
    let head = entail_api::VersionRef {
        collection: onto.collection.clone(),
        at: entail_api::At::Name(onto.branch.clone()),
    };
    let head = Source::Version(head);
    drop(client.planner.entries(&head, &Selector::default())?);
    let (missing, skipped, mut report) = (Notes::default(), Notes::default(), Checked::default());
    let base = Base { of: Some((client.planner, onto)), wants_gone: false };
    let mut walk = Walk::new(tree.clone(), scope, base, &missing, &skipped)?.peekable();
    let mut recall = client.planner.recall(&head, Urgency::Prompt)?;
    recall.shun_damage();
    while walk.peek().is_some() {
        let mut round = Vec::new();
        for met in walk.by_ref().take(ROUND_ENTRIES) {
            let Met { source, presence: Presence::Here(stat), known } = met? else { continue };
            let is_file = stat.kind == FileType::RegularFile;
            report.files += u64::from(is_file);
            report.bytes += if is_file { stat.size } else { 0 };
            match known
                .and_then(|known| known.committed)
                .filter(|(_, entry)| entry.kind != Kind::Deleted)
            {
                Some((_, entry)) => round.push((source, stat, entry)),
                // What a folder holds speaks for it.
                None if stat.kind == FileType::Directory => {}
                None => missing.add(&source, "it has not been archived"),
            }
        }
        let (queue, items) = flume::unbounded();
        round.chunks(64).try_for_each(|some| queue.send(some)).map_err(|_| Error::Cancelled)?;
        drop(queue);
        in_parallel(|_| {
            let mut tree = tree.clone();
            for (source, stat, entry) in
                items.iter().flatten().take_while(|_| !client.cancel.is_set())
            {
                match is_same(client, &mut tree, source, stat, entry, rehash) {
                    Ok(true) => {}
                    Ok(false) => missing.add(source, "it differs from what was archived"),
                    Err(error) => missing.add(source, error),
                }
            }
        });
        client.go_on()?;
        let want = |((_, _, entry), tag): (&(_, _, Entry), u32)| Want::of(tag, entry);
        for lost in recall.foresee(&mut round.iter().zip(0..).filter_map(want))? {
            missing.add(
                &round[lost.tag as usize].0,
                format!("it could not be recalled: {}", lost.reason),
            );
        }
    }
    // Deleting the home would take the key file with it.
    let (own, skipped): (Vec<_>, _) =
        skipped.take().into_iter().partition(|note| note.reason == PRIVATE);
    Ok(Checked { not_on_tape: [missing.take(), own].concat(), skipped, ..report })
}

fn is_same(
    client: Client<'_>,
    tree: &mut Tree,
    source: &EntryPath,
    stat: &Stat,
    entry: &Entry,
    rehash: bool,
) -> io::Result<bool> {
    Ok(match (&entry.kind, stat.kind) {
        _ if stat.is_still(entry) && !rehash => true,
        (_, FileType::Directory) => true,
        (Kind::Symlink(target), FileType::Symlink) => {
            let (folder, name) = tree.parent(source)?;
            rustix::fs::readlinkat(folder, name, Vec::new())?.as_bytes() == target
        }
        (Kind::File(content), FileType::RegularFile) => {
            let file = tree.read(source)?;
            client.progress.expect(stat.size);
            let same = Hasher::default().matches(&file, stat, content, client.cancel)?;
            client.progress.advance(stat.size);
            same && Stat::of(&file)
                .is_ok_and(|now| (now.size, now.ctime) == (stat.size, stat.ctime))
        }
        _ => false,
    })
}
