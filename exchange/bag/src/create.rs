//! Makes a bag beside where it is to be, and gives it its name once it is whole.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use entail_api::{Error, Result, Selector, Source, Urgency, failed};
use entail_client::{Client, Progress, RecallOptions, Scope, Tree, recall};
use entail_codec::entry::{EntryPath, Kind, Label};
use entail_wave::Cancel;
use serde::Serialize;

use crate::{
    CONSENT_LABEL,
    archi::{Facts, Layer, MODEL_FOLDER},
    digest::{Algorithm, Digests, OURS},
    payload::{Payload, Transfer, check_name, refuse},
    report::shown,
    store::Folder,
    tagfile::{self, OXUM},
};

#[derive(Default)]
pub struct CreateOptions {
    /// Makes it an ARCHI bag.
    pub facts: Option<Facts>,
    /// More for bag-info.txt: labels and values.
    pub info: Vec<(String, String)>,
    /// What of a folder is taken.
    pub scope: Scope,
    /// Hard-link a folder's files, rather than copy them.
    pub link: bool,
    pub follow_links: bool,
}

#[derive(Debug, Serialize)]
pub struct Created {
    pub bag: String,
    pub files: u64,
    pub bytes: u64,
    pub archi: bool,
    /// The components that the ledger marks so.
    pub undetermined: Vec<String>,
    pub files_under_consent: u64,
}

impl CreateOptions {
    fn payload_folder(&self) -> &'static str {
        if self.facts.is_some() { MODEL_FOLDER } else { "data" }
    }

    fn check(&self) -> Result<()> {
        for (label, _) in &self.info {
            let is = |own: &str| label.eq_ignore_ascii_case(own);
            let is_archi = label.to_ascii_uppercase().starts_with("ARCHI-")
                || self.facts.as_ref().is_some_and(|facts| facts.has_field(label));
            let problem = match () {
                () if label.is_empty() || label.contains(|c: char| c == ':' || c.is_control()) => {
                    "is no label"
                }
                () if is(OXUM) || is("Bagging-Date") || is(CONSENT_LABEL) => {
                    "is worked out, not given"
                }
                () if is_archi => "belongs in the facts of --profile archi",
                () => continue,
            };
            return Err(failed(format!("'{}' {problem}", shown(label))));
        }
        Ok(())
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| failed(format!("{}: {error}", path.display()))
}

/// Removed if it is dropped. What a killed run leaves is cleared by the next.
struct Draft {
    path: PathBuf,
    bag: PathBuf,
    lock: File,
}

impl Draft {
    /// The folder that the bag is to be in, and the bag's own path.
    fn place(bag: &Path) -> Result<(PathBuf, PathBuf)> {
        let whole = std::path::absolute(bag).map_err(at(bag))?;
        let is_vacant = match fs::read_dir(bag) {
            Ok(mut entries) => entries.next().is_none() && !bag.is_symlink(),
            Err(_) => bag.symlink_metadata().is_err(),
        };
        let (Some(parent), Some(name), true) = (whole.parent(), whole.file_name(), is_vacant)
        else {
            return Err(failed(format!("{} exists; name a new folder for the bag", bag.display())));
        };
        // Its nearest ancestor that exists says where it really is.
        let real =
            |above: &Path| Some(above.canonicalize().ok()?.join(parent.strip_prefix(above).ok()?));
        let parent = parent.ancestors().find_map(real).unwrap_or(parent.into());
        Ok((parent.clone(), parent.join(name)))
    }

    fn start((parent, bag): (PathBuf, PathBuf)) -> Result<Self> {
        let name = [".entail-".as_ref(), bag.file_name().unwrap_or_default(), ".part".as_ref()];
        let path = parent.join(OsString::from_iter(name));
        let lock = fs::create_dir_all(&path).and_then(|()| File::open(&path)).map_err(at(&path))?;
        if path.is_symlink() || lock.try_lock().is_err() {
            return Err(failed(format!("{} is in use by another command", path.display())));
        }
        empty(&path).map_err(at(&path))?;
        Ok(Self { path, bag, lock })
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(name);
        let parent = path.parent().expect("it is in the draft");
        fs::create_dir_all(parent).and_then(|()| fs::write(&path, text)).map_err(at(&path))
    }

    fn publish(&self) -> io::Result<()> {
        rustix::fs::syncfs(&self.lock)?;
        fs::rename(&self.path, &self.bag)?;
        File::open(self.bag.join(".."))?.sync_all()
    }
}

/// A version's folders come back with their own modes, which may forbid this.
fn empty(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let (entry, open) = (entry?, fs::Permissions::from_mode(0o700));
        if entry.file_type()?.is_dir() {
            fs::set_permissions(entry.path(), open).and_then(|()| empty(&entry.path()))?;
            fs::remove_dir(entry.path())?;
        } else {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

impl Drop for Draft {
    fn drop(&mut self) {
        empty(&self.path).and_then(|()| fs::remove_dir(&self.path)).ok();
    }
}

/// Makes a bag of a folder, which is only read.
pub fn create(
    source: &Path,
    bag: &Path,
    options: &CreateOptions,
    progress: &Progress,
    cancel: &Cancel,
) -> Result<Created> {
    options.check()?;
    let place = Draft::place(bag)?;
    if place.0.starts_with(source.canonicalize().map_err(at(source))?) {
        return Err(failed("the bag cannot be inside its source, which is never changed"));
    }
    let folder = Folder::within(source, &options.scope, progress, cancel)?;
    let payload = Payload::new(folder, options.follow_links.then_some(source))?;
    let layer = options.facts.as_ref().map(|facts| Layer::new(facts, &payload)).transpose()?;
    let how = if options.link { Transfer::Link } else { Transfer::Copy };
    fill(&Draft::start(place)?, &payload, how, layer, options, 0)
}

/// Makes a bag of an archived version or an extract.
pub fn create_from_version(
    client: Client<'_>,
    version: &Source,
    selector: &Selector,
    bag: &Path,
    options: &CreateOptions,
) -> Result<Created> {
    options.check()?;
    let place = Draft::place(bag)?;
    let (version, entries) = client.planner.entries(version, selector)?;
    let mut under_consent = 0;
    for entry in entries {
        let entry = entry?;
        check_name(&entry.path)?;
        if let Kind::Symlink(_) = entry.kind {
            return Err(refuse(
                &entry.path,
                "a bag cannot hold a symbolic link; leave it out with --select",
            ));
        }
        under_consent += u64::from(entry.content().and(entry.labels.get(Label::Unit)).is_some());
    }
    let draft = Draft::start(place)?;
    let data = draft.path.join(options.payload_folder());
    let how =
        RecallOptions { selector: selector.clone(), overwrite: false, urgency: Urgency::Prompt };
    if let Some(note) = recall(client, &version.source()?, &data, &how)?.problems.first() {
        return Err(failed(note));
    }
    let payload = Payload::new(Folder::open(&data, client.progress, client.cancel)?, None)?;
    let layer = options.facts.as_ref().map(|facts| Layer::new(facts, &payload)).transpose()?;
    fill(&draft, &payload, Transfer::None, layer, options, under_consent)
}

/// A manifest for each of our algorithms.
fn manifests<'a>(
    stem: &str,
    files: impl Iterator<Item = (String, &'a Digests)>,
) -> [(String, String); 2] {
    let mut manifests = OURS.map(|algorithm| (format!("{stem}-{algorithm}.txt"), String::new()));
    for (name, digests) in files {
        let name = tagfile::encode_path(&name);
        for ((_, text), algorithm) in manifests.iter_mut().zip(OURS) {
            text.extend([&digests.hex(algorithm), "  ", &name, "\n"]);
        }
    }
    manifests
}

fn fill(
    draft: &Draft,
    payload: &Payload<'_>,
    how: Transfer,
    layer: Option<Layer<'_>>,
    options: &CreateOptions,
    files_under_consent: u64,
) -> Result<Created> {
    let (folder, files) = (options.payload_folder(), Vec::from_iter(payload.files()));
    let data = draft.path.join(folder);
    let into = fs::create_dir_all(&data).and_then(|()| Tree::open(&data)).map_err(at(&data))?;
    let digests = payload.transfer(&into, how)?;
    let (count, bytes) = (files.len() as u64, files.iter().map(|file| file.bytes).sum());

    let mut info = Vec::from_iter(layer.iter().flat_map(|layer| layer.fields.clone()));
    info.sort_by_key(|(label, _)| label.starts_with("ARCHI-"));
    info.extend(options.info.iter().cloned());
    let consent =
        (files_under_consent > 0).then(|| (CONSENT_LABEL, files_under_consent.to_string()));
    let derived = [
        ("Bag-Software-Agent", crate::AGENT.to_owned()),
        ("Bagging-Date", crate::today()),
        (OXUM, format!("{bytes}.{count}")),
    ];
    info.extend(derived.into_iter().chain(consent).map(|(label, value)| (label.into(), value)));
    let info = info.iter().map(|(label, value)| tagfile::field_line(label, value)).collect();

    let mut tags =
        vec![("bagit.txt".into(), tagfile::DECLARATION.into()), ("bag-info.txt".into(), info)];
    let names =
        files.iter().map(|file| format!("{folder}/{}", String::from_utf8_lossy(&file.path.0)));
    tags.extend(manifests("manifest", names.zip(&digests)));
    let sha256 = |path: &EntryPath| {
        let found = files.binary_search_by(|file| file.path.cmp(path));
        found.map(|at| digests[at].hex(Algorithm::Sha256)).unwrap_or_default()
    };
    tags.extend(layer.as_ref().map(|layer| layer.files(sha256)).transpose()?.unwrap_or_default());
    let tag_digests =
        Vec::from_iter(tags.iter().map(|(_, text)| Digests::of(text.as_bytes(), &OURS)));
    tags.extend(manifests(
        "tagmanifest",
        tags.iter().map(|(name, _)| name.clone()).zip(&tag_digests),
    ));
    tags.iter().try_for_each(|(name, text)| draft.write(name, text))?;
    draft.publish().map_err(at(&draft.bag))?;
    Ok(Created {
        bag: draft.bag.display().to_string(),
        files: count,
        bytes,
        archi: layer.is_some(),
        undetermined: layer.as_ref().map(Layer::undetermined).unwrap_or_default(),
        files_under_consent,
    })
}
