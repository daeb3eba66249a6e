//! `verify` and `evict`. Both ask the catalogue whether the archive could give an object back, and neither
//! mounts a tape.

use std::{collections::HashMap, fs, io::ErrorKind};

use entail_api::{Error, Result};
use entail_client::{Client, Note};
use serde::Serialize;

use crate::{Cache, Object, Survey, corpus::Corpus, holdings::Holdings, note, store::Journal};

#[derive(Debug, Default, Serialize)]
pub struct Verified {
    /// Wrappers whose working copy and original are both on tape.
    pub verified: u64,
    pub not_migrated: Vec<Note>,
    pub problems: Vec<Note>,
}

#[derive(Debug, Default, Serialize)]
pub struct Evicted {
    pub objects: u64,
    pub bytes: u64,
    /// Among them, each copy that was kept, with the reason.
    pub problems: Vec<Note>,
}

type Faults<'a> = HashMap<&'a Object, String>;

/// If the collection cannot be listed, that is the fault of every object.
fn faults<'a>(
    client: Client<'_>,
    corpus: &Corpus,
    objects: Vec<&'a Object>,
) -> Result<(Faults<'a>, Option<Holdings>)> {
    match corpus.named().and_then(|collection| Holdings::for_reading(client, collection)) {
        Ok(holdings) => Ok((holdings.faults(client, objects.into_iter())?, Some(holdings))),
        Err(Error::Cancelled) => Err(Error::Cancelled),
        Err(error) => Ok((objects.into_iter().map(|it| (it, error.to_string())).collect(), None)),
    }
}

pub fn verify(client: Client<'_>, survey: Survey) -> Result<Verified> {
    let Survey { corpora, not_migrated, problems } = survey;
    let mut report = Verified { verified: 0, not_migrated, problems };
    for (corpus, wrappers) in &corpora {
        let objects = wrappers.iter().flat_map(|(_, pointer)| pointer.objects());
        let (faults, holdings) = faults(client, corpus, objects.collect())?;
        for (wrapper, pointer) in wrappers {
            match pointer.objects().find_map(|object| faults.get(object)) {
                Some(fault) => report.problems.push(note(wrapper, fault)),
                None => report.verified += 1,
            }
        }
        if let Some(holdings) = holdings {
            let reason =
                "its binary is on tape, but writing it was cut short; run 'entail bin migrate'";
            let journal = Journal::open(&corpus.root)?;
            report.problems.extend(journal.due(&holdings).map(|wrapper| note(&wrapper, reason)));
        }
    }
    Ok(report)
}

/// Removes the cache's working copies and originals. It never touches a corpus.
pub fn evict(client: Client<'_>, survey: Survey, cache: &Cache) -> Result<Evicted> {
    let mut report = Evicted { problems: survey.problems, ..Evicted::default() };
    for (corpus, wrappers) in &survey.corpora {
        let cached: Vec<_> = wrappers
            .iter()
            .flat_map(|(wrapper, pointer)| pointer.objects().map(move |object| (wrapper, object)))
            .filter(|(_, object)| cache.path(&object.key).exists())
            .collect();
        let (faults, _) =
            faults(client, corpus, cached.iter().map(|(_, object)| *object).collect())?;
        for (wrapper, object) in cached {
            if let Some(fault) = faults.get(object) {
                report.problems.push(note(wrapper, format!("its copy is kept, since {fault}")));
                continue;
            }
            match fs::remove_file(cache.path(&object.key)) {
                Ok(()) => {
                    (report.objects, report.bytes) =
                        (report.objects + 1, report.bytes + object.bytes)
                }
                // Another wrapper names it too.
                Err(gone) if gone.kind() == ErrorKind::NotFound => {}
                Err(error) => report.problems.push(note(wrapper, error)),
            }
        }
    }
    Ok(report)
}
