//! Copies a volume's files to a folder. Each gets its name only once all of it has been read.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::FileExt},
    path::Path,
};

use entail_api::{Result, Selector, failed};
use entail_client::{Destination, Handle, Note, Stat, Tree};
use entail_codec::entry::{self, Attributes};
use rustix::fs::FileType;
use serde::Serialize;

use crate::{Entry, Kind, Volume};

#[derive(Debug, Default, Serialize)]
pub struct Imported {
    pub files: u64,
    pub bytes: u64,
    /// The folder had them already, with the same size and time.
    pub present_files: u64,
    /// Entries whose extended attributes were left behind.
    pub with_attributes: u64,
    pub problems: Vec<Note>,
}

impl Entry {
    /// As an archive would have it, in a folder of this mode.
    fn in_archive_form(&self, folder_mode: u32) -> entry::Entry {
        let (kind, mode) = match &self.kind {
            Kind::Folder => (entry::Kind::Directory, 0o777),
            Kind::File => {
                (entry::Kind::File(Default::default()), if self.read_only { 0o444 } else { 0o666 })
            }
            Kind::Symlink(target) => (entry::Kind::Symlink(target.clone()), 0o777),
        };
        let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let attributes = Attributes {
            mode: mode & folder_mode,
            uid,
            gid,
            mtime: self.modified,
            ..Default::default()
        };
        entry::Entry { path: self.path.clone(), attributes, labels: Default::default(), kind }
    }
}

impl Volume<'_> {
    /// The indices of the entries that a selector picks by their paths.
    pub fn select(&self, selector: &Selector) -> Result<Vec<usize>> {
        let entries = &self.index.entries;
        let is_picked = |&at: &usize| {
            selector.is_everything() || selector.matches(&entries[at].in_archive_form(0))
        };
        let picked = Vec::from_iter((0..entries.len()).filter(is_picked));
        match picked.is_empty() && !selector.is_everything() {
            true => Err(self.cartridge.error("nothing on it matches; 'entail ltfs list' lists it")),
            false => Ok(picked),
        }
    }
}

struct Importer<'a> {
    entries: &'a [Entry],
    destination: Destination,
    folder_mode: u32,
    /// For each file still to come: whether it has a draft, and how many bytes it lacks.
    wanted: HashMap<usize, (bool, u64)>,
    open: Option<(usize, File)>,
    report: Imported,
}

pub fn import(
    volume: &Volume<'_>,
    selector: &Selector,
    folder: &Path,
    overwrite: bool,
) -> Result<Imported> {
    let (picked, entries) = (volume.select(selector)?, &volume.index.entries[..]);
    let open = || {
        let mut tree = std::fs::create_dir_all(folder).and_then(|()| Tree::open(folder))?;
        Ok((Stat::of(tree.folder(b"")?)?.mode & 0o755, Destination { tree, overwrite }))
    };
    let (folder_mode, destination) =
        open().map_err(|e: io::Error| failed(format!("{}: {e}", folder.display())))?;
    let (wanted, open, report) = Default::default();
    let mut importer = Importer { entries, destination, folder_mode, wanted, open, report };
    for &at in &picked {
        volume.cartridge.client.cancel.check()?;
        importer.report.with_attributes += u64::from(entries[at].has_attributes);
        importer.attempt(at, |importer| importer.prepare(at));
    }
    let wanted =
        Vec::from_iter(picked.iter().copied().filter(|at| importer.wanted.contains_key(at)));
    let damage = volume.fetch(&wanted, |at, offset, bytes| {
        importer.attempt(at, |it| it.write(at, offset, &bytes))
    });
    let why = damage
        .as_ref()
        .ok()
        .cloned()
        .flatten()
        .unwrap_or("the index names blocks that are not there".into());
    for at in Vec::from_iter(importer.wanted.keys().copied()) {
        importer
            .attempt(at, |_| Err(io::Error::other(format!("part of it cannot be read: {why}"))));
    }
    damage?;
    for &at in picked.iter().rev().filter(|&&at| entries[at].kind == Kind::Folder) {
        // One that could not be made has been reported.
        importer.destination.stamp_folder(&entries[at].in_archive_form(folder_mode)).ok();
    }
    importer.report.problems.sort();
    Ok(importer.report)
}

impl Importer<'_> {
    /// An entry that fails is given up, and the others go on.
    fn attempt(&mut self, at: usize, work: impl FnOnce(&mut Self) -> io::Result<()>) {
        if let Err(error) = work(self) {
            let path = &self.entries[at].path;
            self.wanted.remove(&at);
            self.destination.discard_draft(path);
            self.report.problems.push(Note { path: path.to_string(), reason: error.to_string() });
        }
    }

    fn prepare(&mut self, at: usize) -> io::Result<()> {
        let (entry, destination) = (&self.entries[at], &mut self.destination);
        let form = entry.in_archive_form(self.folder_mode);
        match &entry.kind {
            Kind::Folder => return destination.make_folder(&entry.path, 0o700).map(drop),
            Kind::Symlink(_) if destination.has(&form, &Default::default())? => return Ok(()),
            Kind::Symlink(target) => return destination.symlink(&form, target)?,
            Kind::File => {}
        }
        // A volume has no checksums, so this is all that tells a file from an earlier run.
        let there =
            destination.tree.parent(&entry.path).and_then(|(folder, name)| Stat::at(folder, name));
        match there.map(|it| (it.kind, it.size, it.mtime.seconds)) {
            _ if destination.overwrite => {}
            Ok(there) if there == (FileType::RegularFile, entry.bytes, entry.modified.seconds) => {
                self.report.present_files += 1;
                return Ok(());
            }
            Ok(_) => {
                return Err(io::Error::other(
                    "something else has its name; move that away, or add --overwrite",
                ));
            }
            Err(_) => {}
        }
        let stored_bytes = entry.extents.iter().map(|extent| extent.bytes).sum();
        self.wanted.insert(at, (false, stored_bytes));
        if stored_bytes == 0 { self.write(at, 0, &[]) } else { Ok(()) }
    }

    fn write(&mut self, at: usize, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (entry, Some((drafted, lacking))) = (&self.entries[at], self.wanted.get_mut(&at))
        else {
            return Ok(());
        };
        let file = match self.open.take() {
            Some((own, file)) if own == at => file,
            _ => self.destination.open_draft(&entry.path, !std::mem::replace(drafted, true))?,
        };
        file.write_all_at(bytes, offset)?;
        *lacking = lacking.saturating_sub(bytes.len() as u64);
        if *lacking > 0 {
            self.open = Some((at, file));
            return Ok(());
        }
        file.set_len(entry.bytes)?;
        Handle::Open(file.as_fd()).apply(&entry.in_archive_form(self.folder_mode).attributes)?;
        self.destination.publish(&entry.path)?;
        self.wanted.remove(&at);
        (self.report.files, self.report.bytes) =
            (self.report.files + 1, self.report.bytes.saturating_add(entry.bytes));
        Ok(())
    }
}
