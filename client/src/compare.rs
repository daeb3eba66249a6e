//! Compares a recalled folder with its source, byte by byte, with no help from the archive.

use std::{
    io::{self, Read},
    path::Path,
};

use entail_api::{Result, failed};
use entail_codec::entry::EntryPath;
use rustix::fs::FileType;

use crate::{
    Note, Notes, Scope,
    attributes::Stat,
    tree::Tree,
    walk::{Met, Presence, Walk},
};

/// What `copy` lacks of `source`, or has otherwise.
pub fn compare(source: &Path, copy: &Path, scope: &Scope) -> Result<Vec<Note>> {
    let open = |path: &Path| {
        Tree::open(path).map_err(|error| failed(format!("{}: {error}", path.display())))
    };
    let (mut trees, differences, skipped) =
        ([open(source)?, open(copy)?], Notes::default(), Notes::default());
    let mut buffers = [Vec::new(), Vec::new()];
    for met in Walk::new(trees[0].clone(), scope, Default::default(), &differences, &skipped)? {
        let Met { source, presence: Presence::Here(stat), .. } = met? else { continue };
        match difference(&mut trees, &mut buffers, &source, &stat) {
            Ok(None) => {}
            Ok(Some(what)) => differences.add(&source, format!("its {what} differs")),
            Err(error) => differences.add(&source, error),
        }
    }
    Ok(differences.take())
}

fn difference(
    trees: &mut [Tree; 2],
    buffers: &mut [Vec<u8>; 2],
    path: &EntryPath,
    stat: &Stat,
) -> io::Result<Option<&'static str>> {
    let (folder, name) = trees[1].parent(path)?;
    let copy = Stat::at(folder, name)?;
    if (stat.kind, stat.mode & 0o1777, stat.mtime) != (copy.kind, copy.mode & 0o1777, copy.mtime) {
        return Ok(Some("kind, mode or time"));
    }
    if stat.kind == FileType::Symlink {
        let target = |tree: &mut Tree| {
            tree.parent(path)
                .and_then(|(folder, name)| Ok(rustix::fs::readlinkat(folder, name, Vec::new())?))
        };
        return Ok((target(&mut trees[0])? != target(&mut trees[1])?).then_some("target"));
    }
    if stat.kind != FileType::RegularFile {
        return Ok(None);
    }
    let files = [trees[0].read(path)?, trees[1].read(path)?];
    loop {
        for (file, buffer) in files.iter().zip(&mut *buffers) {
            buffer.clear();
            file.take(1 << 20).read_to_end(buffer)?;
        }
        if buffers[0] != buffers[1] || buffers[0].is_empty() {
            return Ok((buffers[0] != buffers[1]).then_some("content"));
        }
    }
}
