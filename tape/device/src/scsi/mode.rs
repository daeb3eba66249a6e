//! Mode pages: a drive's settings.

use super::{Cdb, Malformed, counted, get, opcode, put};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageId {
    pub page: u8,
    pub subpage: u8,
}

pub const COMPRESSION: PageId = PageId { page: 0x0F, subpage: 0 };
pub const CONFIGURATION: PageId = PageId { page: 0x10, subpage: 0 };
pub const CONFIGURATION_EXTENSION: PageId = PageId { page: 0x10, subpage: 0x01 };
pub const PROTECTION: PageId = PageId { page: 0x0A, subpage: 0xF0 };

/// A run of bits within a page.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub page: PageId,
    /// Of the big-endian 32-bit word that `mask` applies to.
    offset: usize,
    mask: u32,
}

pub const COMPRESSION_ENABLED: Setting = Setting { page: COMPRESSION, offset: 0, mask: 0x8000 };
/// 1 is append-only.
pub const WRITE_MODE: Setting =
    Setting { page: CONFIGURATION_EXTENSION, offset: 4, mask: 0x00F0_0000 };
pub const EARLY_WARNING_MB: Setting =
    Setting { page: CONFIGURATION_EXTENSION, offset: 4, mask: 0xFFFF };
/// The method, the CRC's length, and the bits that check on write and append on read.
pub const BLOCK_PROTECTION: Setting = Setting { page: PROTECTION, offset: 4, mask: 0xFF3F_C000 };
pub const CRC32C_BOTH_WAYS: u32 = 0x0204_C000 >> BLOCK_PROTECTION.mask.trailing_zeros();

impl Setting {
    pub fn get(self, page: &[u8]) -> Option<u32> {
        Some((self.word(page)? & self.mask) >> self.mask.trailing_zeros())
    }

    /// Leaves a page that is too short as it is.
    pub fn set(self, page: &mut [u8], value: u32) {
        if let Some(word) = self.word(page) {
            let word = word & !self.mask | (value << self.mask.trailing_zeros()) & self.mask;
            put(page, self.offset..self.offset + 4, word.into());
        }
    }

    fn word(self, page: &[u8]) -> Option<u32> {
        get(page, self.offset..self.offset + 4).map(|word| word as u32)
    }
}

pub const PAGE_CODE: u8 = 0x3F;
pub const SUBPAGE_FORMAT: u8 = 0x40;
/// Asks for a mask of the bits that can be changed, in place of their values.
pub const CHANGEABLE: u8 = 0x40;
pub const WRITE_PROTECTED: u8 = 0x80;
pub const BUFFERED: u8 = 0x10;
pub const REPLY_BYTES: usize = 255;
const PAGE_FORMAT: u8 = 0x10;
const SAVEABLE: u8 = 0x80;
const HEADER_BYTES: usize = 8;

pub fn sense(id: PageId) -> Cdb {
    Cdb::new(opcode::MODE_SENSE).byte(2, id.page).byte(3, id.subpage).byte(8, REPLY_BYTES as u8)
}

pub fn sense_changeable(id: PageId) -> Cdb {
    sense(id).byte(2, CHANGEABLE | id.page)
}

pub fn select(length_bytes: usize) -> Cdb {
    Cdb::new(opcode::MODE_SELECT).byte(1, PAGE_FORMAT).field(7..9, length_bytes as u64)
}

/// The data of MODE SENSE(10) and MODE SELECT(10), with one page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModeData {
    pub medium_type: u8,
    pub flags: u8,
    pub descriptor: Option<[u8; 8]>,
    pub page: Vec<u8>,
}

impl ModeData {
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let malformed = Malformed("mode data");
        let (descriptors, page) = counted(bytes, 6..8, HEADER_BYTES).ok_or(malformed)?;
        // Some adapters report a full buffer, so the page's own length says where it ends.
        let (length, header_bytes) = match page.first() {
            Some(code) if code & SUBPAGE_FORMAT != 0 => (2..4, 4),
            _ => (1..2, 2),
        };
        let page_bytes =
            counted(page, length, header_bytes).map_or(0, |(body, _)| header_bytes + body.len());
        Ok(Self {
            medium_type: bytes[2],
            flags: bytes[3],
            descriptor: descriptors.first_chunk().copied(),
            page: page[..page_bytes].to_vec(),
        })
    }

    /// Some devices answer for a subpage that they lack with its parent page.
    pub fn holds(&self, id: PageId) -> bool {
        let [code, second, ..] = self.page[..] else { return false };
        let subpage = if code & SUBPAGE_FORMAT != 0 { second } else { 0 };
        PageId { page: code & PAGE_CODE, subpage } == id
    }

    /// mhVTL sends the subpage `id` under a header that does not mark it as one. Its length tells
    /// it from the parent page, which is half as long at most.
    pub fn mend_header(&mut self, id: PageId) {
        const SUBPAGE_BYTES: usize = 32;
        let parent = PageId { subpage: 0, ..id };
        if id != parent && self.holds(parent) && self.page.len() > SUBPAGE_BYTES / 2 {
            self.page.resize(SUBPAGE_BYTES, 0);
            let header = [id.page | SUBPAGE_FORMAT, id.subpage, 0, SUBPAGE_BYTES as u8 - 4];
            self.page[..4].copy_from_slice(&header);
        }
    }

    pub fn density_code(&self) -> Option<u8> {
        self.descriptor.map(|descriptor| descriptor[0])
    }

    pub fn write_protected(&self) -> bool {
        self.flags & WRITE_PROTECTED != 0
    }

    /// 7Ch, 8Ch and so on, against 78h and 88h. Some HP drives say 01h.
    pub fn is_worm(&self) -> bool {
        self.medium_type & 0x0F == 0x0C || self.medium_type == 0x01
    }

    /// Whether records may be of any length, and writes are buffered.
    pub fn is_set_for_streaming(&self) -> bool {
        self.flags & BUFFERED != 0 && self.descriptor.is_none_or(|bytes| bytes[5..] == [0; 3])
    }

    /// As MODE SENSE returns it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let descriptor = self.descriptor.as_ref().map_or(&[][..], |bytes| bytes);
        let header = [0, 0, self.medium_type, self.flags, 0, 0, 0, descriptor.len() as u8];
        let mut bytes = [&header, descriptor, &self.page].concat();
        let length = bytes.len() - 2;
        put(&mut bytes, 0..2, length as u64);
        bytes
    }

    /// As MODE SELECT wants it, asking for buffered writes of variable-length records.
    pub fn into_parameters(mut self) -> Vec<u8> {
        self.flags = BUFFERED;
        if let Some(descriptor) = &mut self.descriptor {
            descriptor[5..].fill(0);
        }
        if let Some(code) = self.page.first_mut() {
            *code &= !SAVEABLE;
        }
        let mut bytes = self.to_bytes();
        bytes[..3].fill(0);
        bytes
    }
}
