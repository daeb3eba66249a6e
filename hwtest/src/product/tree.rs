//! Folders of noise, and their comparison with what comes back.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Result, ensure};

use crate::device::noise;

/// Small files, and each side of a chunk's and a block's end.
const AWKWARD_BYTES: [usize; 6] = [0, 1, 65_535, 65_537, 262_144, 1_000_003];

/// Files `PREFIX0000` and on, of at least `bytes` in all. Returns their names.
pub fn fill(folder: &Path, prefix: &str, bytes: u64) -> Result<Vec<String>> {
    fs::create_dir_all(folder)?;
    let (mut names, mut written) = (Vec::new(), 0);
    while written < bytes {
        let length = AWKWARD_BYTES[names.len() % AWKWARD_BYTES.len()];
        names.push(format!("{prefix}{:04}", names.len()));
        fs::write(folder.join(&names[names.len() - 1]), noise(length))?;
        written += length as u64;
    }
    Ok(names)
}

/// `copy` must hold exactly these files of `original`.
pub fn compare(original: &Path, copy: &Path, names: &[String]) -> Result<()> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    let found: BTreeSet<_> = fs::read_dir(copy)?.flatten().map(name).collect();
    ensure!(found == names.iter().cloned().collect(), "recalled {found:?} in place of {names:?}");
    for name in names {
        ensure!(fs::read(original.join(name))? == fs::read(copy.join(name))?, "{name} differs");
    }
    Ok(())
}
