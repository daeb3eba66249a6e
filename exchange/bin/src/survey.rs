//! The wrappers that a user has named, and whether this machine has their binaries.

use std::path::{Path, PathBuf};

use anyhow::Context;
use entail_api::{CollectionName, Result};
use entail_client::Note;
use entail_wave::Cancel;
use rayon::prelude::*;
use serde::Serialize;

use crate::{
    Cache, Key, Object, Pointer, Settings,
    corpus::{Corpus, MARKER, Scan, real},
    kinds, note, shown, wrapper,
};

pub struct Survey {
    /// With each its wrappers, in order of path.
    pub(crate) corpora: Vec<(Corpus, Vec<(PathBuf, Pointer)>)>,
    /// Binaries that no wrapper points to, or not at their present size.
    pub not_migrated: Vec<Note>,
    pub problems: Vec<Note>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Cached,
    NotDownloaded,
}

/// One object of one wrapper.
#[derive(Clone, Debug, Serialize)]
pub struct Binary {
    pub wrapper: String,
    pub state: State,
    pub key: Key,
    pub bytes: u64,
    /// Where it is kept.
    pub collection: Option<CollectionName>,
    /// In the cache.
    pub path: Option<String>,
}

impl Pointer {
    pub(crate) fn pick(&self, original: bool) -> &Object {
        if original { &self.source } else { &self.working }
    }
}

impl Corpus {
    pub(crate) fn named(&self) -> Result<&CollectionName> {
        self.collection.as_ref().ok_or_else(|| {
            entail_api::failed(format!(
                "no {MARKER} above it names a collection; give --collection"
            ))
        })
    }
}

/// A binary stands for its wrapper, and need not be there itself.
fn one(path: &Path) -> anyhow::Result<(PathBuf, Pointer)> {
    let (path, claims) = match kinds::is_wrapper(path) {
        true => (path.into(), Some(wrapper::read(path)?)),
        false => wrapper::of(path, false)?,
    };
    let pointer = claims.context("it is not a folder, and has no wrapper")?.pointer;
    Ok((path, pointer.context("there is no binary_key for it; see 'entail bin migrate'")?))
}

impl Survey {
    /// Each of `paths` is a folder, a wrapper, or the name of a binary.
    pub fn new(paths: &[PathBuf], settings: &Settings, cancel: &Cancel) -> Result<Self> {
        let mut scan = Scan::default();
        for path in paths {
            let path = real(path)?;
            if path.is_dir() {
                scan.add(&path, settings, cancel)?;
                continue;
            }
            let corpus = Corpus::of(path.parent().unwrap_or(&path), settings.collection.as_ref())?;
            match one(&path) {
                Ok(wrapper) => scan.corpora.entry(corpus).or_default().wrappers.push(wrapper),
                Err(error) => scan.problems.push(note(&path, error)),
            }
        }
        let (mut corpora, mut not_migrated) = (Vec::new(), Vec::new());
        for (corpus, mut contents) in scan.corpora {
            let pointer_of = contents.pointers();
            for (binary, stamp) in &contents.binaries {
                let reason = match pointer_of(binary) {
                    None => "no wrapper points to it",
                    Some(pointer) if pointer.objects().any(|it| it.bytes == stamp.size) => continue,
                    Some(_) => "its wrapper points to other content",
                };
                not_migrated.push(note(binary, reason));
            }
            drop(pointer_of);
            contents
                .wrappers
                .sort_by(|(one, _), (other, _)| one.as_os_str().cmp(other.as_os_str()));
            contents.wrappers.dedup();
            corpora.push((corpus, contents.wrappers));
        }
        Ok(Self { corpora, not_migrated, problems: scan.problems })
    }

    /// The working copy of each wrapper, or its `original`.
    pub fn binaries(&self, cache: &Cache, original: bool) -> Vec<Binary> {
        let binary = |corpus: &Corpus, (wrapper, pointer): &(PathBuf, Pointer)| {
            let object = pointer.pick(original);
            let path = cache.has(object).then(|| cache.path(&object.key).to_string_lossy().into());
            Binary {
                wrapper: shown(wrapper),
                state: if path.is_some() { State::Cached } else { State::NotDownloaded },
                key: object.key.clone(),
                bytes: object.bytes,
                collection: corpus.collection.clone(),
                path,
            }
        };
        let all = self.corpora.par_iter();
        all.flat_map(|(corpus, wrappers)| wrappers.par_iter().map(|one| binary(corpus, one)))
            .collect()
    }
}
