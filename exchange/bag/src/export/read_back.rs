//! Reads a volume as any other would be read, and validates it as it streams past.

use std::collections::HashMap;

use entail_api::Result;
use entail_codec::entry::EntryPath;
use entail_ltfs::{Cartridge, NewVolume, Volume};

use super::SourceBag;
use crate::{
    Fault, Kept, Report,
    bag::{Bag, MANIFEST_BYTES},
    digest::{Algorithm, Digests, Hashers},
    store::{Item, Kind},
    validate,
};

/// Whether validation may want its text, and not only its digests.
fn is_tag_file(path: &EntryPath) -> bool {
    let names = Vec::from_iter(path.0.split(|&byte| byte == b'/'));
    let is_text = path.0.ends_with(b".txt") || path.0.ends_with(b".json");
    is_text && matches!(names[..], [_] | [_, _] | [_, b"ARCHI", _])
}

pub fn check(
    cartridge: &Cartridge<'_>,
    mut written: NewVolume,
    front: &[(&str, String)],
    bags: &[&SourceBag<'_>],
) -> Result<Vec<Fault>> {
    let (volume, mut report) = (Volume::open(cartridge)?, Report::default());
    written.entries.sort_by(|a, b| a.path.cmp(&b.path));
    let place =
        |entry: &entail_ltfs::Entry| (entry.path.clone(), entry.bytes, entry.extents.clone());
    let mut about = report.about(EntryPath::default());
    volume.warnings.iter().for_each(|warning| about.fault(None, warning));
    if volume.index.uuid != written.uuid
        || !volume.index.entries.iter().map(place).eq(written.entries.iter().map(place))
    {
        about.fault(None, "its index is not the one that was written");
        return Ok(report.faults);
    }
    let (kept, damage) = read(&volume, bags)?;
    damage.into_iter().for_each(|why| about.fault(None, why));

    let of_front = front.iter().map(|(name, text)| {
        let sum = Digests::of(text.as_bytes(), &[Algorithm::Sha256]);
        (EntryPath(name.as_bytes().into()), sum.get(Algorithm::Sha256).to_vec())
    });
    let of_bags = bags
        .iter()
        .flat_map(|bag| bag.sha256.iter().map(|(path, sum)| (bag.on_tape(path), sum.clone())));
    for (path, sum) in of_front.chain(of_bags) {
        match kept.digests.get(&path) {
            Some(digests) if digests.get(Algorithm::Sha256) == sum => {}
            Some(_) => {
                report.about(path).fault(None, "it differs from the file that was validated")
            }
            None => report.about(path).fault(None, "part of it cannot be read"),
        }
    }
    match bags.iter().all(|bag| bag.is_archi) {
        _ if !report.faults.is_empty() => {}
        true => report = validate(&kept, true),
        false => {
            for bag in bags {
                validate::check(
                    Bag::at(&kept, bag.on_tape(&EntryPath::default())),
                    false,
                    &mut report,
                );
            }
        }
    }
    Ok(report.settled().faults)
}

/// Every file's digests, unless it did not come whole and in order, and the tag files themselves.
fn read(volume: &Volume<'_>, bags: &[&SourceBag<'_>]) -> Result<(Kept, Option<String>)> {
    let by_bag =
        HashMap::<_, _>::from_iter(bags.iter().map(|bag| (bag.name.as_bytes(), bag.algorithms())));
    let algorithms = |path: &EntryPath| {
        let bag = path.0.split(|&byte| byte == b'/').next().and_then(|name| by_bag.get(name));
        bag.map_or(&[Algorithm::Sha256][..], Vec::as_slice)
    };
    let (entries, mut kept) = (&volume.index.entries, Kept::default());
    for entry in entries {
        let kind = if entry.kind == entail_ltfs::Kind::File { Kind::File } else { Kind::Folder };
        let entail_ltfs::Entry { ref path, bytes, modified, .. } = *entry;
        kept.items.push(Item { path: path.clone(), kind, bytes, modified });
        if kind == Kind::File && is_tag_file(path) && bytes <= MANIFEST_BYTES {
            kept.content.insert(path.clone(), Vec::new());
        }
        if kind == Kind::File && bytes == 0 {
            kept.digests.insert(path.clone(), Digests::of(&[], algorithms(path)));
        }
    }
    let mut open: Option<(usize, u64, Hashers)> = None;
    let damage = volume.fetch(&Vec::from_iter(0..entries.len()), |at, offset, bytes| {
        let entail_ltfs::Entry { ref path, bytes: size, .. } = entries[at];
        let mut hashers = match open.take() {
            Some((own, next, hashers)) if (own, next) == (at, offset) => hashers,
            _ if offset == 0 => Hashers::new(algorithms(path), size),
            _ => return,
        };
        hashers.update(&bytes);
        kept.content.get_mut(path).into_iter().for_each(|text| text.extend_from_slice(&bytes));
        match offset + bytes.len() as u64 {
            end if end == size => drop(kept.digests.insert(path.clone(), hashers.finish())),
            next => open = Some((at, next, hashers)),
        }
    })?;
    Ok((kept, damage))
}
