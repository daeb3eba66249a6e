//! Partitions: an LTFS volume, and the cartridge's return to the archive.

use anyhow::Result;

use super::{
    home::{Home, number, some},
    tree,
};
use crate::site::Site;

pub fn export_and_import(site: &Site) -> Result<String> {
    let home = Home::new(site, "2+1", some(&site.options.scratch, 1, "--scratch")?)?;
    let (barcode, names) = (&home.pool[0], tree::fill(&home.path("in"), "a", 3 << 20)?);
    home.json(&["bag", "create", "in", "bag"])?;
    home.json(&["bag", "export", "bag", "--to", barcode, "--erase"])?;
    home.refuses(&["cartridge", "label", barcode], "LTFS")?;
    let imported = home.json(&["ltfs", "import", barcode, "out"])?;
    tree::compare(&home.path("in"), &home.path("out/bag/data"), &names)?;
    home.json(&["cartridge", "label", barcode, "--erase"])?;
    Ok(format!("{} files on {barcode}", number(&imported, "files")?))
}
