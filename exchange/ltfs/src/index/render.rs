//! Writes an index. Its two copies differ only in their heads.

use entail_codec::{Time, entry::EntryPath};

use super::{Entry, Extent, Kind, Location};
use crate::{
    CREATOR, VERSION,
    xml::{PROLOGUE, name_element, time_text},
};

const END_OF_FOLDER: &str = "</contents></directory>\n";

fn place(Location { partition, block }: Location) -> String {
    format!("<partition>{partition}</partition><startblock>{block}</startblock>")
}

pub fn head(
    uuid: &str,
    generation: u64,
    now: Time,
    own: Location,
    previous: Option<Location>,
) -> String {
    let previous = previous.map(|it| {
        format!("<previousgenerationlocation>{}</previousgenerationlocation>\n", place(it))
    });
    let (time, own, previous) = (time_text(now), place(own), previous.unwrap_or_default());
    format!(
        "{PROLOGUE}<ltfsindex version=\"{VERSION}\">\n<creator>{CREATOR}</creator>\n\
         <volumeuuid>{uuid}</volumeuuid>\n<generationnumber>{generation}</generationnumber>\n\
         <updatetime>{time}</updatetime>\n<location>{own}</location>\n{previous}"
    )
}

/// All that follows the head. Each folder must be followed at once by all that is in it, and there
/// must be no symlink.
pub fn tree(volume_name: &str, now: Time, entries: &[Entry]) -> String {
    let mut xml = format!(
        "<allowpolicyupdate>true</allowpolicyupdate>\n<highestfileuid>{}</highestfileuid>\n\
         <volumelockstate>unlocked</volumelockstate>\n",
        entries.len() + 1
    );
    let top = Entry { modified: now, ..Entry::default() };
    let (now, mut open) = (time_text(now), Vec::<&EntryPath>::new());
    for (entry, uid) in [&top].into_iter().chain(entries).zip(1_u64..) {
        while open.pop_if(|folder| !entry.path.is_within(folder)).is_some() {
            xml += END_OF_FOLDER;
        }
        let name = if uid == 1 {
            volume_name.into()
        } else {
            String::from_utf8_lossy(entry.path.split().1)
        };
        let (name, modified, read_only) =
            (name_element(&name), time_text(entry.modified), entry.read_only);
        let common = format_args!(
            "<readonly>{read_only}</readonly><creationtime>{now}</creationtime><changetime>{now}</changetime>\
             <modifytime>{modified}</modifytime><accesstime>{now}</accesstime>\
             <backuptime>{now}</backuptime><fileuid>{uid}</fileuid>"
        );
        if entry.kind == Kind::Folder {
            xml += &format!("<directory>{name}{common}<contents>\n");
            open.push(&entry.path);
            continue;
        }
        xml += &format!("<file>{name}<length>{}</length>{common}", entry.bytes);
        if !entry.extents.is_empty() {
            xml += "<extentinfo>";
            for &Extent { file_offset, start, byte_offset, bytes } in &entry.extents {
                xml += &format!(
                    "<extent><fileoffset>{file_offset}</fileoffset>{}<byteoffset>{byte_offset}</byteoffset>\
                     <bytecount>{bytes}</bytecount></extent>",
                    place(start)
                );
            }
            xml += "</extentinfo>";
        }
        xml += "</file>\n";
    }
    xml + &END_OF_FOLDER.repeat(open.len()) + "</ltfsindex>\n"
}
