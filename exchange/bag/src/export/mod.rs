//! Puts bags on cartridges, as LTFS volumes in clear. Everything that can be refused is refused
//! before the first cartridge is touched.

mod consent;
mod packing;
mod read_back;
mod source;

use std::{fs::File, io, os::unix::fs::FileExt, path::PathBuf, time::SystemTime};

use entail_api::{Error, Result, failed};
use entail_client::{Client, Tree};
use entail_codec::entry::EntryPath;
use entail_ltfs::{Cartridge, Entry, Kind, NewVolume};
use entail_wave::{Barcode, RawMedium};
use itertools::Itertools;
use serde::Serialize;
pub(crate) use source::SourceBag;

pub use crate::archi::front::TapeFacts;
use crate::{Fault, archi::front};

#[derive(Default)]
pub struct ExportOptions {
    pub cartridges: Vec<Barcode>,
    /// Destroy whatever they hold.
    pub erase: bool,
    /// Check and pack, but write nothing.
    pub dry_run: bool,
    pub tape: TapeFacts,
}

#[derive(Debug, Serialize)]
pub struct Exported {
    pub volumes: Vec<ExportedVolume>,
    /// Named, but not needed. They are as they were.
    pub unused: Vec<Barcode>,
    /// Why it stopped before the last volume had been written and read back.
    pub failure: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ExportedVolume {
    pub barcode: Barcode,
    pub bags: Vec<String>,
    pub files: u64,
    pub bytes: u64,
    /// Read back from tape, and found valid and the same as its source.
    pub verified: bool,
    pub faults: Vec<Fault>,
}

pub fn export(client: Client<'_>, paths: &[PathBuf], options: &ExportOptions) -> Result<Exported> {
    if let Some(title) = &options.tape.title {
        if title.contains('/') {
            return Err(failed("a title is a volume's name, and so cannot have a /"));
        }
        entail_ltfs::check_name(&EntryPath(title.clone().into()))?;
    }
    let mut bags: Vec<_> = paths.iter().map(|path| SourceBag::list(path, client)).try_collect()?;
    if let Some(name) = bags.iter().map(|bag| &*bag.name).chain(front::NAMES).duplicates().next() {
        return Err(failed(format!("two things on a tape cannot both be named {name}")));
    }
    let barcodes = options.cartridges.iter().unique();
    let cartridges =
        Vec::from_iter(barcodes.map(|barcode| Cartridge::new(client, barcode.clone())));
    let media: Vec<_> = cartridges.iter().map(|it| it.offer(options.erase)).try_collect()?;
    let shares = packing::pack(&bags, &media)?;
    bags.iter_mut().try_for_each(SourceBag::validate)?;
    let named = |is_archi| bags.iter().find(|bag| bag.is_archi == is_archi).map(|bag| &bag.name);
    if let Some((archi, plain)) = named(true).zip(named(false)) {
        return Err(failed(format!(
            "{archi} is an ARCHI bag and {plain} is not, so they cannot share a tape"
        )));
    }
    consent::refuse_consented(client, &bags)?;

    let mut exported = Exported { volumes: Vec::new(), unused: Vec::new(), failure: None };
    for ((cartridge, medium), share) in cartridges.into_iter().zip(&media).zip(shares) {
        let (bags, barcode) =
            (Vec::from_iter(share.into_iter().map(|at| &bags[at])), cartridge.barcode.clone());
        if bags.is_empty() {
            exported.unused.push(barcode);
            continue;
        }
        let (files, bytes) =
            (bags.iter().map(|it| it.files).sum(), bags.iter().map(|it| it.payload_bytes).sum());
        let names = bags.iter().map(|bag| bag.name.clone()).collect();
        let mut volume = ExportedVolume {
            barcode,
            bags: names,
            files,
            bytes,
            verified: false,
            faults: Vec::new(),
        };
        if !options.dry_run && exported.failure.is_none() {
            match write(&cartridge, medium, &bags, options) {
                Ok(faults) => (volume.verified, volume.faults) = (faults.is_empty(), faults),
                Err(Error::Cancelled) if exported.volumes.is_empty() => {
                    return Err(Error::Cancelled);
                }
                Err(error) => exported.failure = Some(error.to_string()),
            }
            if !volume.faults.is_empty() {
                exported.failure = Some(format!(
                    "cartridge {} does not read back as it was written",
                    volume.barcode
                ));
            }
        }
        exported.volumes.push(volume);
    }
    Ok(exported)
}

/// Where an entry of the volume comes from.
enum Origin<'a> {
    Text(&'a str),
    Bag(usize, &'a EntryPath),
}

/// Returns what is wrong with the volume as it reads back.
fn write(
    cartridge: &Cartridge<'_>,
    medium: &RawMedium,
    bags: &[&SourceBag<'_>],
    options: &ExportOptions,
) -> Result<Vec<Fault>> {
    let mut volume =
        NewVolume::new(options.tape.title.clone().unwrap_or(cartridge.barcode.0.clone()));
    let (front, mut origins) = (front::files(&volume, medium, bags, &options.tape), Vec::new());
    for (name, text) in &front {
        let (path, bytes, modified) =
            (EntryPath(name.as_bytes().into()), text.len() as u64, SystemTime::now().into());
        volume.entries.push(Entry { path, kind: Kind::File, bytes, modified, ..Entry::default() });
        origins.push(Origin::Text(text));
    }
    for (number, bag) in bags.iter().enumerate() {
        for (item, entry) in bag.entries() {
            volume.entries.push(entry);
            origins.push(Origin::Bag(number, &item.path));
        }
    }
    let (origins, trees) = (&origins, Vec::from_iter(bags.iter().map(|bag| bag.tree())));
    volume.write(cartridge, medium, options.erase, || {
        let (mut in_bag, mut open, trees) = (None::<(usize, Tree)>, None::<(usize, File)>, &trees);
        move |at, offset, room: &mut [u8]| match origins[at] {
            Origin::Text(text) => {
                io::Read::read_exact(&mut &text.as_bytes()[offset as usize..], room)
            }
            Origin::Bag(bag, path) => {
                let file = open.take().filter(|(own, _)| *own == at).map(|(_, file)| Ok(file));
                in_bag.take_if(|(own, _)| *own != bag);
                let (_, tree) = in_bag.get_or_insert_with(|| (bag, trees[bag].clone()));
                let file = file.unwrap_or_else(|| tree.read(path))?;
                open.insert((at, file)).1.read_exact_at(room, offset)
            }
        }
    })?;
    read_back::check(cartridge, volume, &front, bags)
}
