//! What each partition starts with: an ANSI volume label, a filemark, an XML label and a filemark.

use entail_api::{Result, failed};
use entail_codec::Time;
use entail_wave::{Barcode, MAX_RAW_RECORD_BYTES};

use crate::{
    CREATOR, DATA_PARTITION, INDEX_PARTITION, VERSION,
    xml::{Cursor, PROLOGUE, time_text},
};

pub(crate) const LABEL_BLOCK: u64 = 2;
/// The least that the format allows.
const MIN_BLOCK_BYTES: u32 = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Label {
    pub uuid: String,
    /// The letter of the partition that it is in, and those of the two kinds.
    pub own: char,
    pub index: char,
    pub data: char,
    pub block_bytes: u32,
}

pub(crate) fn ansi(barcode: &Barcode) -> String {
    format!("VOL1{:6.6}L{:13}{:55}4", barcode.0, "", "LTFS")
}

impl Label {
    pub fn new(uuid: &str, own: char, block_bytes: u32) -> Self {
        Self { uuid: uuid.into(), own, index: INDEX_PARTITION, data: DATA_PARTITION, block_bytes }
    }

    pub fn to_xml(&self, formatted: Time) -> String {
        let (Self { uuid, own, index, data, block_bytes }, time) = (self, time_text(formatted));
        format!(
            "{PROLOGUE}<ltfslabel version=\"{VERSION}\">\n<creator>{CREATOR}</creator>\n\
             <formattime>{time}</formattime>\n<volumeuuid>{uuid}</volumeuuid>\n\
             <location><partition>{own}</partition></location>\n\
             <partitions><index>{index}</index><data>{data}</data></partitions>\n\
             <blocksize>{block_bytes}</blocksize>\n<compression>false</compression>\n</ltfslabel>\n"
        )
    }

    pub fn parse(record: &[u8]) -> Result<Self> {
        let ((mut xml, _), mut label) = (Cursor::open(record, "ltfslabel")?, Self::default());
        while let Some(element) = xml.child()? {
            match element.name() {
                "volumeuuid" => label.uuid = xml.value(&element)?,
                "blocksize" => label.block_bytes = xml.value(&element)?,
                "location" | "partitions" => {
                    while let Some(letter) = xml.child()? {
                        match letter.name() {
                            "partition" => label.own = xml.value(&letter)?,
                            "index" => label.index = xml.value(&letter)?,
                            "data" => label.data = xml.value(&letter)?,
                            _ => xml.skip()?,
                        }
                    }
                }
                _ => xml.skip()?,
            }
        }
        let Self { own, index, data, block_bytes, .. } = label;
        if index == data || ![index, data].contains(&own) {
            Err(failed("it does not name two partitions"))
        } else if !(MIN_BLOCK_BYTES..=MAX_RAW_RECORD_BYTES as u32).contains(&block_bytes) {
            Err(failed(format!(
                "its blocks are of {block_bytes} bytes; 4 KiB to 1 MiB can be read"
            )))
        } else {
            Ok(label)
        }
    }

    /// The drive's number for a partition, given that this is the label of the first.
    pub(crate) fn number(&self, letter: char) -> Option<u8> {
        [self.index, self.data].contains(&letter).then_some(u8::from(letter != self.own))
    }
}
