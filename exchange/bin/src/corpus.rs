//! A corpus is a folder with a marker, which names its collection. A folder below it can be another,
//! and a git repository always is, since its clones must have the marker too.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use entail_api::{CollectionName, Result, failed};
use entail_client::{Note, Scope, Stamp, Tree};
use entail_wave::Cancel;
use rayon::prelude::*;
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::{Pointer, Settings, at, durable, kinds, note, shown, wrapper};

pub const MARKER: &str = ".entail-bin.toml";

const GIT: &str = ".git";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Marker {
    collection: CollectionName,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Corpus {
    pub root: PathBuf,
    /// `None` until it has a marker, unless the user has named one.
    pub collection: Option<CollectionName>,
}

/// What one corpus has below a folder, each in order of path.
#[derive(Default)]
pub struct Contents {
    pub wrappers: Vec<(PathBuf, Pointer)>,
    pub binaries: Vec<(PathBuf, Stamp)>,
}

#[derive(Default)]
pub struct Scan {
    pub corpora: BTreeMap<Corpus, Contents>,
    pub skipped: Vec<Note>,
    pub problems: Vec<Note>,
}

fn read_marker(folder: &Path) -> Result<Option<CollectionName>> {
    let path = folder.join(MARKER);
    let parse = |text: &str| Ok(toml::from_str::<Marker>(&entail_sheet::with_line_feeds(text))?);
    let marker = path.is_file().then(|| entail_sheet::load(&path, parse)).transpose();
    Ok(marker.map_err(|error| failed(format!("{error:#}")))?.map(|marker| marker.collection))
}

impl Corpus {
    /// The one that `folder`, a real path, lies in. If there is none, it starts there.
    pub fn of(folder: &Path, asked: Option<&CollectionName>) -> Result<Self> {
        for root in folder.ancestors() {
            let Some(named) = read_marker(root)? else {
                if root.join(GIT).exists() {
                    break;
                }
                continue;
            };
            if let Some(asked) = asked.filter(|asked| **asked != named) {
                let marker = shown(&root.join(MARKER));
                return Err(failed(format!("{marker} names the collection {named}, not {asked}")));
            }
            return Ok(Self { root: root.into(), collection: Some(named) });
        }
        Ok(Self { root: folder.into(), collection: asked.cloned() })
    }

    /// Many clients call their folder `corpus`, and they must not share a collection.
    fn default_collection(&self) -> Result<CollectionName> {
        let name = self.root.file_name().unwrap_or_default().to_string_lossy();
        let name = name.chars().map(|c| if c.is_alphanumeric() { c } else { '-' }).take(40);
        format!("bin-{}-{:.8}", name.collect::<String>(), durable::tag(&self.root)).parse()
    }

    /// Waits until no other process is writing to it, and gives it a marker if it has none.
    pub fn claim(&self, cancel: &Cancel) -> Result<(CollectionName, File)> {
        let lock = File::open(&self.root).map_err(at(&self.root))?;
        // Some network file systems have no locks.
        while let Err(std::fs::TryLockError::WouldBlock) = lock.try_lock() {
            cancel.check()?;
            std::thread::sleep(Cancel::POLL);
        }
        if read_marker(&self.root)?.is_none() {
            let collection =
                self.collection.clone().map_or_else(|| self.default_collection(), Ok)?;
            let text = toml::to_string(&Marker { collection }).map_err(failed)?;
            let text = format!(
                "# Where 'entail bin' keeps this corpus's binaries. Commit this file.\n{text}"
            );
            let path = self.root.join(MARKER);
            durable::replace(&path, text.as_bytes())
                .and_then(|()| lock.sync_all())
                .map_err(at(&path))?;
        }
        let collection = Self::of(&self.root, self.collection.as_ref())?.collection;
        Ok((collection.ok_or_else(|| failed(format!("{MARKER} has gone")))?, lock))
    }
}

enum Found {
    Wrapper(Pointer),
    Binary(Stamp),
}

impl Scan {
    /// Adds all below `folder`, a real path, but for hidden files and folders. Links are not followed.
    pub fn add(&mut self, folder: &Path, settings: &Settings, cancel: &Cancel) -> Result<()> {
        let hidden = [".*".into(), format!("!{MARKER}"), format!("!{GIT}"), format!("**/{GIT}/*")];
        let scope = Scope {
            excludes: [&hidden[..], &settings.excludes].concat(),
            private: [&settings.private[..], &[settings.cache.folder().into()]].concat(),
            ..Scope::default()
        };
        let listing = entail_client::list(Tree::open(folder).map_err(at(folder))?, &scope, cancel)?;
        let within = |note: Note| Note { path: format!("{}/{}", shown(folder), note.path), ..note };
        self.problems.extend(listing.problems.into_iter().map(within));
        let top = Corpus::of(folder, settings.collection.as_ref())?;
        self.corpora.entry(top.clone()).or_default();
        let (mut files, mut inner) = (Vec::new(), HashMap::new());
        for (path, stat) in listing.found {
            let path = folder.join(OsStr::from_bytes(&path.0));
            let marks_corpus = path.ends_with(MARKER) || path.ends_with(GIT);
            match (path.parent(), stat.kind) {
                (Some(root), _) if marks_corpus && root != folder && path != folder => {
                    let corpus = Corpus::of(root, None)?;
                    self.corpora.entry(corpus.clone()).or_default();
                    inner.insert(root.to_owned(), corpus);
                }
                _ if marks_corpus => {}
                (_, FileType::RegularFile) => files.push((path, Stamp::from(stat))),
                (_, FileType::Symlink) if kinds::media_type(&path).is_some() => {
                    self.skipped.push(note(&path, "it is a link"));
                }
                _ => {}
            }
        }
        let classify = |(path, stamp): &(PathBuf, Stamp)| match kinds::is_wrapper(path) {
            true => Ok(wrapper::pointer(path)?.map(Found::Wrapper)),
            false => anyhow::Ok(kinds::is_binary(path)?.then_some(Found::Binary(*stamp))),
        };
        let found: Vec<_> = files.par_iter().map(classify).collect();
        for ((path, _), found) in files.into_iter().zip(found) {
            let corpus = path.ancestors().find_map(|root| inner.get(root)).unwrap_or(&top);
            let Some(contents) = self.corpora.get_mut(corpus) else { continue };
            match found {
                Ok(Some(Found::Wrapper(pointer))) => contents.wrappers.push((path, pointer)),
                Ok(Some(Found::Binary(stamp))) => contents.binaries.push((path, stamp)),
                Ok(None) => {}
                Err(error) => self.problems.push(note(&path, error)),
            }
        }
        Ok(())
    }
}

impl Contents {
    /// Finds the pointer that a binary's wrapper has, without reading anything.
    pub fn pointers<'a>(&'a self) -> impl Fn(&Path) -> Option<&'a Pointer> + Sync {
        // Without their extensions, which can be in either case.
        let by_stem: HashMap<_, _> = (self.wrappers.iter())
            .map(|(path, pointer)| (path.with_extension("").into_os_string(), pointer))
            .collect();
        move |binary| {
            let stems = [binary.into(), binary.with_extension("").into_os_string()];
            let mut pointers = stems.iter().filter_map(|stem| by_stem.get(stem).copied());
            pointers.find(|pointer| pointer.source.key.suits(binary))
        }
    }
}

/// A path with its folder resolved. Its last part need not exist, and is not followed.
pub fn real(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path).map_err(at(path))?;
    let resolved = match (absolute.parent(), absolute.file_name()) {
        (Some(folder), Some(name)) if !path.is_dir() => {
            folder.canonicalize().map(|to| to.join(name))
        }
        _ => absolute.canonicalize(),
    };
    resolved.map_err(at(path))
}
