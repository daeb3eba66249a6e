//! Finds a volume's newest index.

use std::ops::Range;

use entail_api::{Error, Result, failed};
use entail_wave::Holds;

use crate::{
    Cartridge,
    index::{self, Index},
    label::{LABEL_BLOCK, Label},
};

/// LTFS itself reads no more than 4 KiB of one.
const MAX_LABEL_BYTES: u32 = 64 << 10;
/// An index lies between the last two filemarks, unless the volume was not unmounted.
const FILEMARKS_SEARCHED: [u8; 2] = [2, 16];

pub struct Volume<'a> {
    pub(crate) cartridge: &'a Cartridge<'a>,
    pub label: Label,
    pub index: Index,
    /// Why the index may not list all that was written.
    pub warnings: Vec<String>,
}

/// The last sound index of one partition, and whether the partition ends with it.
type Found = Option<(Index, bool)>;

impl<'a> Volume<'a> {
    pub fn open(cartridge: &'a Cartridge<'a>) -> Result<Self> {
        let medium = cartridge.probe(None)?;
        if medium.holds != Holds::Ltfs {
            return Err(cartridge.error(format!("{}, and is no LTFS volume", medium.description)));
        }
        let record = cartridge.gather(0, MAX_LABEL_BYTES, LABEL_BLOCK..LABEL_BLOCK + 1)?;
        let label = Label::parse(&record)
            .map_err(|why| cartridge.error(format!("its LTFS label: {why}")))?;
        let mut volume = Self { cartridge, label, index: Index::default(), warnings: Vec::new() };
        let of_index = u8::from(volume.label.own != volume.label.index);
        let (on_index, on_data) = (volume.last_index(of_index)?, volume.last_index(1 - of_index)?);
        let is_consistent = matches!(
            (&on_index, &on_data),
            (Some((on_index, true)), Some((on_data, true))) if on_index.previous == Some(on_data.location)
        );
        // Small files may have been moved to the index partition, so its own copy wins a tie.
        let newest = on_data
            .into_iter()
            .chain(on_index)
            .map(|(index, _)| index)
            .max_by_key(|index| index.generation);
        let Some(newest) = newest else {
            volume.warnings.insert(0, "no LTFS index can be read".into());
            return Err(cartridge.error(volume.warnings.join("; ")));
        };
        volume.warnings.extend((!is_consistent).then(|| {
            format!(
                "the volume is damaged, or was not unmounted; this is generation {} of its index, and anything written later is not listed",
                newest.generation
            )
        }));
        Ok(Self { index: newest, ..volume })
    }

    fn last_index(&mut self, partition: u8) -> Result<Found> {
        let mut tried = 0;
        for count in FILEMARKS_SEARCHED {
            let (end_block, filemarks) = self.cartridge.tail(partition, count)?;
            for (pair, number) in filemarks.windows(2).zip(0..).skip(tried) {
                match self.index_at(partition, pair[1] + 1..pair[0]) {
                    Ok(Some(index)) => {
                        return Ok(Some((index, number == 0 && end_block == Some(pair[0] + 1))));
                    }
                    Ok(None) => {}
                    Err(Error::Failed(why)) => {
                        self.warnings
                            .push(format!("block {} of partition {partition}: {why}", pair[1] + 1));
                    }
                    Err(error) => return Err(error),
                }
            }
            tried = filemarks.len().saturating_sub(1);
        }
        Ok(None)
    }

    /// `None` if what is there is something else, such as files' data.
    fn index_at(&self, partition: u8, blocks: Range<u64>) -> Result<Option<Index>> {
        const OPENING: &[u8] = b"<ltfsindex";
        let read = |blocks| self.cartridge.gather(partition, self.label.block_bytes, blocks);
        if blocks.is_empty() {
            return Ok(None);
        }
        let (mut document, rest) =
            (read(blocks.start..blocks.start + 1)?, blocks.start + 1..blocks.end);
        if !document.windows(OPENING.len()).take(1024).any(|window| window == OPENING) {
            return Ok(None);
        } else if blocks.end - blocks.start > index::MAX_BYTES / u64::from(self.label.block_bytes) {
            return Err(failed("the limit on an index is 4 GiB"));
        } else if !rest.is_empty() {
            document.extend(read(rest)?);
        }
        // A file may itself be a copy of an index, but that gives another place as its own.
        let is_own = |index: &Index| {
            index.uuid.eq_ignore_ascii_case(&self.label.uuid)
                && (self.label.number(index.location.partition), index.location.block)
                    == (Some(partition), blocks.start)
        };
        Ok(Some(Index::parse(&document)?).filter(is_own))
    }
}
