//! The key file on disk.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use entail_api::{Result, failed};
use entail_codec::{
    ArchiveId,
    keys::{KeyTree, Secret},
};
use zeroize::Zeroizing;

pub fn load(path: &Path) -> Result<KeyTree> {
    let failure = |problem: &dyn std::fmt::Display| {
        let path = path.display();
        failed(format!(
            "key file {path}: {problem}; nothing can be read without it, so put a copy there"
        ))
    };
    let bytes = Zeroizing::new(fs::read(path).map_err(|error| failure(&error))?);
    KeyTree::from_bytes(&bytes).map_err(|error| failure(&error))
}

/// Makes the keys of a new archive.
pub fn create(path: &Path) -> Result<()> {
    save(path, &KeyTree::new(ArchiveId(rand::random()), Secret(rand::random())))
}

/// It never replaces a file.
pub fn save(path: &Path, tree: &KeyTree) -> Result<()> {
    let write = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&tree.to_bytes())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        File::open(folder)?.sync_all()
    };
    write()
        .map_err(|error| failed(format!("cannot write the key file {}: {error}", path.display())))
}
