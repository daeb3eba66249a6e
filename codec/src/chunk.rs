//! Chunks: 64 KiB of an object, perhaps compressed, sealed with AES-256-GCM.

use std::ops::Range;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};

use crate::{
    Error, SealId, StrandId,
    keys::{Leaf, Secret},
};

pub const CHUNK_BYTES: usize = 64 << 10;
pub const TAG_BYTES: usize = 16;
pub const SEALED_CHUNK_BYTES: usize = CHUNK_BYTES + TAG_BYTES;
/// Longer content is cut into several objects.
pub const MAX_OBJECT_BYTES: u32 = 1 << 30;

/// One chunk's place in its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub index: u32,
    pub last: bool,
    pub plain_bytes: usize,
    /// The compressed length, or 0 for a chunk stored raw.
    pub packed_bytes: u16,
}

impl Chunk {
    pub fn sealed_bytes(self) -> usize {
        match self.packed_bytes {
            0 => self.plain_bytes + TAG_BYTES,
            packed_bytes => usize::from(packed_bytes) + TAG_BYTES,
        }
    }
}

/// Consecutive chunks of one object, with all that is needed to find their edges.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunks {
    pub object_bytes: u32,
    pub range: Range<u32>,
    /// Each chunk's `packed_bytes`. Empty when all are raw.
    pub packed: Box<[u16]>,
}

impl Chunks {
    pub fn whole(object_bytes: u32, packed: &[u16]) -> Self {
        let packed = if packed.iter().any(|&bytes| bytes != 0) { packed } else { &[] };
        let range = 0..object_bytes.div_ceil(CHUNK_BYTES as u32);
        Self { object_bytes, range, packed: packed.into() }
    }

    pub fn get(&self, index: u32) -> Chunk {
        let left = (self.object_bytes as usize).saturating_sub(index as usize * CHUNK_BYTES);
        Chunk {
            index,
            last: left <= CHUNK_BYTES,
            plain_bytes: left.min(CHUNK_BYTES),
            packed_bytes: self.packed.get((index - self.range.start) as usize).map_or(0, |&b| b),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Chunk> {
        self.range.clone().map(|index| self.get(index))
    }

    pub fn plain_bytes(&self) -> u64 {
        let at = |index: u32| (u64::from(index) * CHUNK_BYTES as u64).min(self.object_bytes.into());
        at(self.range.end).saturating_sub(at(self.range.start))
    }

    pub fn sealed_bytes(&self) -> u64 {
        if self.packed.is_empty() {
            self.plain_bytes() + (self.range.len() * TAG_BYTES) as u64
        } else {
            self.iter().map(|chunk| chunk.sealed_bytes() as u64).sum()
        }
    }

    /// Takes from the front every chunk that ends within `sealed_bytes`.
    pub fn take_within(&mut self, sealed_bytes: u64) -> Self {
        let mut end_bytes = 0;
        let fits = |chunk: &Chunk| {
            end_bytes += chunk.sealed_bytes() as u64;
            end_bytes <= sealed_bytes
        };
        let count = self.iter().take_while(fits).count();
        self.take(count as u32)
    }

    /// Takes up to `count` chunks from the front.
    pub fn take(&mut self, count: u32) -> Self {
        let middle = self.range.start.saturating_add(count).min(self.range.end);
        let (front, back) = self.packed.split_at(self.packed.len().min(count as usize));
        let taken = Self {
            object_bytes: self.object_bytes,
            range: self.range.start..middle,
            packed: front.into(),
        };
        (self.range.start, self.packed) = (middle, back.into());
        taken
    }
}

/// Chunks of an object and where they lie.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub leaf: Leaf,
    pub object: SealId,
    pub strand: StrandId,
    /// Of the first of `chunks`, in the strand.
    pub offset: u64,
    pub chunks: Chunks,
}

impl Part {
    pub fn is_sound(&self) -> bool {
        let Chunks { object_bytes, range, packed } = &self.chunks;
        *object_bytes <= MAX_OBJECT_BYTES
            && range.start < range.end
            && range.end <= object_bytes.div_ceil(CHUNK_BYTES as u32)
            && (packed.is_empty() || packed.len() == range.len())
            && self.offset < 1 << 62
    }

    /// The chunks that touch `bytes` of its content.
    pub fn touching(&self, bytes: Range<u64>) -> Self {
        let [skipped, end] =
            [bytes.start / CHUNK_BYTES as u64, bytes.end.div_ceil(CHUNK_BYTES as u64)];
        let mut rest = self.chunks.clone();
        let offset = self.offset + rest.take(skipped as u32).sealed_bytes();
        Self { offset, chunks: rest.take((end - skipped) as u32), ..*self }
    }

    /// Takes in `next`, if that has the chunks which follow its own.
    pub fn join(&mut self, next: &Self) -> bool {
        let (own, other) = (&mut self.chunks, &next.chunks);
        let follows = self.object == next.object
            && own.range.end == other.range.start
            && own.packed.is_empty() == other.packed.is_empty();
        if follows {
            own.range.end = other.range.end;
            own.packed = [&own.packed[..], &other.packed].concat().into();
        }
        follows
    }

    pub fn strand_range(&self) -> Range<u64> {
        self.offset..self.offset + self.chunks.sealed_bytes()
    }
}

/// The cipher of one object or entry.
pub struct Cipher {
    key: LessSafeKey,
    id: SealId,
}

impl Cipher {
    pub fn new(key: &Secret, id: SealId) -> Self {
        let key = UnboundKey::new(&AES_256_GCM, &key.0).expect("a secret is an AES-256 key");
        Self { key: LessSafeKey::new(key), id }
    }

    fn binding(&self, index: u64, flags: u8) -> (Nonce, Aad<[u8; 25]>) {
        let (mut nonce, mut aad) = ([0; 12], [flags; 25]);
        nonce[4..].copy_from_slice(&index.to_be_bytes());
        aad[..16].copy_from_slice(&self.id.0);
        aad[16..24].copy_from_slice(&index.to_be_bytes());
        (Nonce::assume_unique_for_key(nonce), Aad::from(aad))
    }

    /// Encrypts all but the last [`TAG_BYTES`] of `message`, and puts the tag there.
    pub(crate) fn seal_message(&self, index: u64, flags: u8, message: &mut [u8]) {
        let (text, tag) = message.split_at_mut(message.len() - TAG_BYTES);
        let (nonce, aad) = self.binding(index, flags);
        let sealed = self.key.seal_in_place_separate_tag(nonce, aad, text);
        tag.copy_from_slice(sealed.expect("a message is under GCM's 64 GiB").as_ref());
    }

    pub(crate) fn open_message<'a>(
        &self,
        index: u64,
        flags: u8,
        message: &'a mut [u8],
    ) -> Result<&'a mut [u8], Error> {
        let (nonce, aad) = self.binding(index, flags);
        self.key.open_in_place(nonce, aad, message).map_err(|_| Error::Authentication)
    }

    /// Seals in place. `sealed` is [`Chunk::sealed_bytes`] long and starts with the stored bytes.
    pub fn seal(&self, chunk: Chunk, sealed: &mut [u8]) {
        assert_eq!(sealed.len(), chunk.sealed_bytes());
        self.seal_message(chunk.index.into(), flags(chunk), sealed);
    }

    /// Opens in place, and returns the stored bytes, still compressed if they were.
    pub fn open<'a>(&self, chunk: Chunk, sealed: &'a mut [u8]) -> Result<&'a mut [u8], Error> {
        self.open_message(chunk.index.into(), flags(chunk), sealed)
    }
}

fn flags(chunk: Chunk) -> u8 {
    u8::from(chunk.last) | u8::from(chunk.packed_bytes != 0) << 1
}

/// How a collection stores its chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    #[default]
    Off,
    Zstd {
        level: u8,
    },
}

/// Compresses chunks where that pays.
pub struct Packer(zstd::bulk::Compressor<'static>);

impl Packer {
    pub fn new(level: u8) -> Self {
        Self(zstd::bulk::Compressor::new(level.into()).expect("zstd clamps its level"))
    }

    /// Returns a chunk's `packed_bytes`. Unless that is 0, `out` starts with what is to be stored.
    pub fn pack(&mut self, plain: &[u8], out: &mut [u8]) -> u16 {
        // zstd fails when the room is short, so a saving under 1/32 leaves the chunk raw.
        let room = &mut out[..plain.len() - plain.len().div_ceil(32)];
        self.0.compress_to_buffer(plain, room).unwrap_or(0) as u16
    }
}

#[derive(Default)]
pub struct Unpacker(zstd::bulk::Decompressor<'static>);

impl Unpacker {
    /// Expands a compressed chunk, which must fill `plain` exactly.
    pub fn unpack(&mut self, packed: &[u8], plain: &mut [u8]) -> Result<(), Error> {
        match self.0.decompress_to_buffer(packed, plain) {
            Ok(bytes) if bytes == plain.len() => Ok(()),
            _ => Err(Error::Malformed),
        }
    }
}
