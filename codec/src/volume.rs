//! How a cartridge describes itself: a label first, and an index at the end of each pass.

use serde::{Deserialize, Serialize};

use crate::{
    ArchiveId, Error, LabelId, Time,
    block::{BlockSize, Carries, TRAILER_BYTES, Trailer},
    stripe::{MAX_XORB_BYTES, StrandRange, Stripe},
};

pub const LABEL_RECORD_BYTES: usize = 4096;
/// The label and its filemark come before it.
pub const FIRST_DATA_BLOCK: u64 = 2;
/// Tells someone who dumps the first record what they have found.
const LABEL_BANNER: &[u8] = b"ENTAIL TAPE ARCHIVE\n";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub id: LabelId,
    pub archive: ArchiveId,
    pub barcode: String,
    pub block_size: BlockSize,
    pub time: Time,
}

impl Label {
    /// The cartridge's first record.
    pub fn to_record(&self) -> Vec<u8> {
        const PAYLOAD_BYTES: usize = LABEL_RECORD_BYTES - TRAILER_BYTES;
        let mut record = [LABEL_BANNER, &crate::encode(self)].concat();
        assert!(record.len() <= PAYLOAD_BYTES);
        record.resize(LABEL_RECORD_BYTES, 0);
        let trailer = Trailer {
            label: self.id,
            carries: Carries::Label,
            position: 0,
            index: 0,
            total_bytes: PAYLOAD_BYTES as u32,
        };
        trailer.finish(&mut record, PAYLOAD_BYTES);
        record
    }

    pub fn from_record(record: &[u8], record_crc: u32) -> Result<Self, Error> {
        let body = record.strip_prefix(LABEL_BANNER).ok_or(Error::Foreign)?;
        let trailer = Trailer::parse(record, record_crc)?;
        let label: Self = crate::decode(body)?;
        let agrees = trailer.carries == Carries::Label && trailer.label == label.id;
        agrees.then_some(label).ok_or(Error::Malformed)
    }
}

/// What one pass wrote on this cartridge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// The first block of the index of the last good pass. What lies between is void.
    pub previous: Option<u64>,
    pub time: Time,
    /// The serial number of the drive that wrote the pass.
    pub drive: String,
    pub fragments: Vec<Placed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    pub block: u64,
    pub member: u8,
    pub stripe: Stripe,
}

impl Placed {
    /// Whether its lists and lengths are what its code and the limits allow.
    pub fn is_sound(&self) -> bool {
        let Stripe { code, xorbs, digests, .. } = &self.stripe;
        let fits = |table: &Vec<StrandRange>| {
            let add = |sum: u64, piece: &StrandRange| {
                sum.checked_add(piece.range.end.checked_sub(piece.range.start)?)
            };
            table.iter().try_fold(0, add).is_some_and(|bytes| bytes <= MAX_XORB_BYTES.into())
        };
        usize::from(self.member) < code.width()
            && (xorbs.len(), digests.len()) == (code.k(), code.width())
            && xorbs.iter().all(fits)
    }
}
