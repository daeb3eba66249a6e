//! Makes a root file system from an image.

mod layer;
mod oci;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::Path,
};

use serde::{Deserialize, Serialize};

use self::layer::Root;
use crate::error::{At, Error};

/// Each counts all layers together, and what later ones remove too.
#[derive(Clone, Copy, Debug)]
pub struct ImageLimits {
    pub bytes: u64,
    pub entries: u64,
}

impl Default for ImageLimits {
    fn default() -> Self {
        Self { bytes: 32 << 30, entries: 1_000_000 }
    }
}

/// How an OCI image asks to be run. A plain tar has the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageConfig {
    pub env: BTreeMap<String, String>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub working_dir: Option<String>,
}

impl ImageConfig {
    /// The image's own command line.
    pub fn argv(&self) -> Vec<String> {
        [&self.entrypoint[..], &self.cmd].concat()
    }
}

/// Unpacks a tar (plain, gzip or zstd) of a root file system or of an OCI layout, or such a layout in a
/// folder. `root` must be absent or empty, and appears whole or not at all.
///
/// Owners, set-user-id bits, extended attributes, devices and pipes are left out.
pub fn unpack(image: &Path, root: &Path, limits: ImageLimits) -> Result<ImageConfig, Error> {
    let root = std::path::absolute(root).at("find", root)?;
    let parent = root.parent().unwrap_or(&root);
    let draft = || {
        let made = tempfile::Builder::new().prefix(".unpacking-").tempdir_in(parent);
        made.at("create a folder in", parent)
    };
    let from_layout = |layout: &Path| {
        let folder = draft()?;
        oci::unpack(layout, &mut Root::open(folder.path(), limits)?).map(|config| (folder, config))
    };
    let (folder, config) = if image.is_dir() {
        from_layout(image)?
    } else {
        let folder = draft()?;
        Root::open(folder.path(), limits)?.apply(File::open(image).at("read", image)?)?;
        let has = |name| folder.path().join(name).symlink_metadata().is_ok();
        if has("oci-layout") {
            from_layout(folder.path())?
        } else if has("manifest.json") && !has("bin") && !has("usr") {
            return Err(Error::Image(
                "it is in Docker's old format; save it as an OCI archive, or use 'docker export'"
                    .into(),
            ));
        } else {
            (folder, ImageConfig::default())
        }
    };
    if fs::read_dir(folder.path()).at("read", folder.path())?.next().is_none() {
        return Err(Error::Image("it holds no files".into()));
    }
    fs::rename(folder.path(), &root).at("create", &root)?;
    let _renamed = folder.keep();
    Ok(config)
}
