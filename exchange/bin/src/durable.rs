//! Writes a file whole or not at all.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use sha2::{Digest, Sha256};

/// A short name that stands for a path.
pub fn tag(path: &Path) -> String {
    hex::encode(&Sha256::digest(path.as_os_str().as_encoded_bytes())[..12])
}

/// What was there passes on its mode and, if it can, its owner. The draft has the same name each time, so
/// that the next run clears away what a killed one left. The caller holds a lock, and syncs the folder.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_file_name(format!(".entail-{}.part", tag(path)));
    fs::remove_file(&draft).ok();
    let write = || {
        let mut file = File::create_new(&draft)?;
        if let Ok(old) = path.metadata() {
            std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid())).ok();
            file.set_permissions(old.permissions())?;
        }
        file.write_all(content)?;
        file.sync_data()?;
        fs::rename(&draft, path)
    };
    write().inspect_err(|_| _ = fs::remove_file(&draft))
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
