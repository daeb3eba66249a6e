//! Images: putting one in the archive, and unpacking it where it is to run.

use std::{
    fs::{self, File},
    io::{Read, Seek},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use entail_api::{
    Citation, Class, CollectionName, PathText, Result, Source, failed,
    locus::IMAGES,
    verbs::{ExtractState, Freeze, ListExtracts, Pick, ask},
};
use entail_client::{ArchiveOptions, Client};
use entail_codec::entry::EntryPath;
use entail_sandbox::{ImageConfig, ImageLimits, unpack};
use entail_wave::Cancel;
use sha2::{Digest, Sha256};

use crate::{Locus, at, make_folder};

/// Archives a tar, or an OCI layout's folder as one, and cites it. The same bytes get the same citation.
pub fn store_image(client: Client<'_>, path: &Path) -> Result<Citation> {
    let open = || {
        if !path.is_dir() {
            return File::open(path);
        }
        let mut tar = tar::Builder::new(tempfile::tempfile()?);
        tar.mode(tar::HeaderMode::Deterministic);
        tar.append_dir_all(".", path).and_then(|()| tar.into_inner())
    };
    let (mut file, mut hasher, mut buffer) =
        (open().map_err(at(path))?, Sha256::new(), vec![0; 1 << 20]);
    file.rewind().map_err(at(path))?;
    while let length @ 1.. = file.read(&mut buffer).map_err(at(path))? {
        hasher.update(&buffer[..length]);
    }
    let (name, collection) =
        (EntryPath(hex::encode(hasher.finalize()).into()), IMAGES.parse::<CollectionName>()?);
    let (pick, call) = (
        Pick { prefix: Some(PathText(name.clone())), ..Pick::default() },
        entail_client::call(client.cancel),
    );
    let (known, selector) = (
        ask(client.planner, &ListExtracts { collection: collection.clone() }, &call)?.0,
        pick.selector()?.to_string(),
    );
    let is_it = |it: &&entail_api::verbs::Extract| {
        it.state == ExtractState::Pinned
            && it.citation.class == Class::Cite
            && it.selector.as_ref() == Some(&selector)
    };
    if let Some(known) = known.iter().find(is_it) {
        return Ok(known.citation);
    }
    // Tape is for good, so what is no image is refused first.
    let trial = tempfile::tempdir().map_err(failed)?;
    unpack(path, &trial.path().join("root"), ImageLimits::default())
        .map_err(|error| failed(format!("{}: {error}", path.display())))?;
    file.rewind().map_err(at(path))?;
    entail_client::archive_stream(
        client,
        &mut file,
        || Ok(()),
        &collection,
        &name,
        &ArchiveOptions::default(),
    )?;
    let freeze =
        Freeze { pick, class: Class::Cite, repack: true, ..Freeze::all_of(collection.into()) };
    Ok(ask(client.planner, &freeze, &call)?.citation)
}

impl Locus<'_> {
    /// Its root, which is kept for later runs.
    pub(crate) fn image(
        &self,
        citation: &Citation,
        cancel: &Cancel,
    ) -> Result<(PathBuf, ImageConfig)> {
        let (folder, _alone) =
            (self.folder.join("images").join(citation.id.to_string()), self.unpacking.lock());
        let (root, settings) = (folder.join("root"), folder.join("config.json"));
        // It is written last.
        if let Some(config) =
            fs::read(&settings).ok().and_then(|text| serde_json::from_slice(&text).ok())
        {
            return Ok((root, config));
        }
        fs::remove_dir_all(&folder).ok();
        make_folder(&folder)?;
        let workspace = self.workspace()?;
        let file = self
            .fetch(&Source::Extract(*citation), workspace.path(), cancel)?
            .pop()
            .ok_or_else(|| failed("the image is gone"))?;
        let tar = workspace.path().join(std::ffi::OsStr::from_bytes(&file.path.0));
        let config = unpack(&tar, &root, ImageLimits::default()).map_err(failed)?;
        fs::write(&settings, serde_json::json!(config).to_string()).map_err(at(&settings))?;
        Ok((root, config))
    }
}
