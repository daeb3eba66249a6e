//! Reads an index that anyone wrote. Elements may come in any order, and unknown ones are passed over.

use entail_api::{Result, failed};
use entail_codec::entry::{EntryPath, Escaped};

use super::{Entry, Extent, Index, Kind, Location, MAX_BYTES, MAX_DEPTH};
use crate::xml::Cursor;

/// An entry whose path is still only its name, since its folder's name may come later.
struct Node {
    parent: usize,
    entry: Entry,
}

impl Index {
    pub fn parse(document: &[u8]) -> Result<Self> {
        let (mut xml, version) = Cursor::open(document, "ltfsindex")?;
        let (mut index, mut nodes) = (Self { version, ..Self::default() }, Vec::new());
        while let Some(element) = xml.child()? {
            match element.name() {
                "creator" => index.creator = xml.text()?,
                "volumeuuid" => index.uuid = xml.value(&element)?,
                "generationnumber" => index.generation = xml.value(&element)?,
                "location" => index.location = extent(&mut xml, 0)?.start,
                "previousgenerationlocation" => index.previous = Some(extent(&mut xml, 0)?.start),
                "directory" if nodes.is_empty() => {
                    node(&mut xml, Kind::Folder, (0, 0), &mut nodes)?
                }
                _ => xml.skip()?,
            }
        }
        let mut nodes = nodes.into_iter();
        let top = nodes.next().ok_or_else(|| failed("it has no directory"))?;
        index.name = String::from_utf8_lossy(&top.entry.path.0).into();
        let (mut entries, mut path_bytes) = (vec![Entry::default()], 0);
        for Node { parent, mut entry } in nodes {
            let (name, folder) = (&entry.path, &entries[parent].path);
            if name.0.is_empty() || name.0.contains(&b'/') || !name.is_plain() {
                return Err(failed(format!(
                    "'{}', in {folder}, cannot be a name",
                    Escaped(&name.0)
                )));
            }
            entry.path = folder.join(&name.0);
            path_bytes += entry.path.0.len() as u64;
            // A long name, high above many files, would otherwise multiply.
            if path_bytes > MAX_BYTES.min(64 * document.len() as u64) {
                return Err(failed("its paths come to 64 times its own size, or to 4 GiB"));
            }
            entries.push(settled(entry)?);
        }
        entries.swap_remove(0);
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        match entries.windows(2).find(|pair| pair[0].path == pair[1].path) {
            Some(pair) => Err(failed(format!("{} is in it twice", pair[0].path))),
            None => Ok(Self { entries, ..index }),
        }
    }
}

fn node(
    xml: &mut Cursor<'_>,
    kind: Kind,
    (parent, depth): (usize, usize),
    nodes: &mut Vec<Node>,
) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(xml.error(format!("the limit is a depth of {MAX_DEPTH}")));
    }
    let (own, is_folder) = (nodes.len(), kind == Kind::Folder);
    nodes.push(Node { parent, entry: Entry { kind, ..Entry::default() } });
    while let Some(element) = xml.child()? {
        let entry = &mut nodes[own].entry;
        match (element.name(), is_folder) {
            ("name", _) => entry.path = EntryPath(xml.name(&element)?),
            ("modifytime", _) => entry.modified = xml.time()?,
            ("readonly", _) => entry.read_only = xml.truth()?,
            ("extendedattributes", _) => {
                while xml.child()?.is_some() {
                    entry.has_attributes = true;
                    xml.skip()?;
                }
            }
            ("length", false) => entry.bytes = xml.value(&element)?,
            ("symlink", false) => entry.kind = Kind::Symlink(xml.name(&element)?),
            ("extentinfo", false) => {
                while let Some(child) = xml.child()? {
                    // Version 1 has no offsets, and each extent follows the one before.
                    let end = entry
                        .extents
                        .last()
                        .map_or(0, |it| it.file_offset.saturating_add(it.bytes));
                    match child.name() {
                        "extent" => entry.extents.push(extent(xml, end)?),
                        _ => xml.skip()?,
                    }
                }
            }
            ("contents", true) => {
                while let Some(child) = xml.child()? {
                    match child.name() {
                        "directory" => node(xml, Kind::Folder, (own, depth + 1), nodes)?,
                        "file" => node(xml, Kind::File, (own, depth + 1), nodes)?,
                        _ => xml.skip()?,
                    }
                }
            }
            _ => xml.skip()?,
        }
    }
    Ok(())
}

fn extent(xml: &mut Cursor<'_>, file_offset: u64) -> Result<Extent> {
    let (mut extent, mut partition, mut block) =
        (Extent { file_offset, ..Extent::default() }, None, None);
    while let Some(element) = xml.child()? {
        match element.name() {
            "fileoffset" => extent.file_offset = xml.value(&element)?,
            "partition" => partition = Some(xml.value(&element)?),
            "startblock" => block = Some(xml.value(&element)?),
            "byteoffset" => extent.byte_offset = xml.value(&element)?,
            "bytecount" => extent.bytes = xml.value(&element)?,
            _ => xml.skip()?,
        }
    }
    let (partition, block) =
        partition.zip(block).ok_or_else(|| xml.error("a place on tape is incomplete"))?;
    Ok(Extent { start: Location { partition, block }, ..extent })
}

fn settled(mut entry: Entry) -> Result<Entry> {
    if entry.kind != Kind::File {
        return Ok(Entry { bytes: 0, extents: Vec::new(), ..entry });
    }
    entry.extents.retain(|extent| extent.bytes > 0);
    entry.extents.sort_by_key(|extent| extent.file_offset);
    let follow =
        |end, it: &Extent| it.file_offset.checked_add(it.bytes).filter(|_| it.file_offset >= end);
    match entry.extents.iter().try_fold(0, follow) {
        Some(end) if end <= entry.bytes && entry.bytes <= i64::MAX as u64 => Ok(entry),
        _ => Err(failed(format!("the extents of {} overlap, or pass its length", entry.path))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_that_would_mislead_an_import_is_refused() {
        let extent = "<extent><fileoffset>0</fileoffset><partition>b</partition><startblock>7</startblock>\
                      <bytecount>2</bytecount></extent>";
        let file = |extents: usize| {
            format!(
                "<file><name>a</name><length>4</length><extentinfo>{}</extentinfo></file>",
                extent.repeat(extents)
            )
        };
        let parse = |contents: &str| {
            let top = format!("<directory><contents>{contents}</contents></directory>");
            Index::parse(format!("<ltfsindex version='2.4.0'>{top}</ltfsindex>").as_bytes())
        };
        assert_eq!(parse(&file(1)).unwrap().entries[0].extents[0].start.block, 7);
        for (contents, reason) in [
            (file(2), "overlap"),
            (file(1).repeat(2), "twice"),
            ("<file><name>..</name></file>".into(), "cannot be a name"),
            ("<file><name percentencoded='true'>a%2Fb</name></file>".into(), "cannot be a name"),
            ("<file><name>&own;</name></file>".into(), "entity"),
            ("<directory><contents>".repeat(100_000), "depth of 256"),
        ] {
            let error = parse(&contents).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
