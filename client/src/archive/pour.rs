//! Sends content a block at a time, but for the blocks that its earlier version has.

use std::{collections::HashMap, ops::Range};

use entail_api::{Commit, Error, Result};
use entail_codec::{
    chunk::Part,
    entry::{BlockDigest, Content},
};
use entail_wave::Outbox;

use super::Archived;

/// A stream to the node, for one split. It is opened for the first content, so that a run with none
/// needs no node.
pub struct Outlet<'a> {
    commit: &'a dyn Commit,
    split: usize,
    outbox: Option<Outbox>,
    /// The objects that have come back and not been taken, by number, and how many have been ended.
    sealed: HashMap<usize, Part>,
    returned: usize,
    ended: usize,
}

impl<'a> Outlet<'a> {
    pub fn new(commit: &'a dyn Commit, split: usize) -> Self {
        Self { commit, split, outbox: None, sealed: HashMap::new(), returned: 0, ended: 0 }
    }

    pub fn outbox(&mut self) -> Result<&mut Outbox> {
        Ok(match self.outbox.take() {
            Some(outbox) => self.outbox.insert(outbox),
            None => self.outbox.insert(Outbox::new(self.commit.upload(self.split)?.open()?)),
        })
    }

    /// Returns its number, if one was open.
    pub fn end_object(&mut self) -> Result<Option<usize>> {
        let ended = self.outbox.as_mut().map(Outbox::end_object).transpose()? == Some(true);
        self.ended += usize::from(ended);
        Ok(ended.then(|| self.ended - 1))
    }

    /// Waits for it to be sealed. No object may be open.
    pub fn take(&mut self, object: usize) -> Result<Part> {
        if object >= self.returned {
            for part in self.outbox()?.drain()? {
                self.sealed.insert(self.returned, part);
                self.returned += 1;
            }
        }
        self.sealed
            .remove(&object)
            .ok_or_else(|| entail_api::failed("the node lost track of an object"))
    }

    pub fn close(self) -> Result<()> {
        Ok(self.outbox.map_or(Ok(()), Outbox::close)?)
    }
}

pub fn block_digest(hash: blake3::Hash) -> BlockDigest {
    *hash.as_bytes().first_chunk().expect("it has 32")
}

/// Consecutive blocks.
enum Source {
    /// Stored bytes of the earlier version.
    Old(Range<u64>),
    Object(usize),
}

pub struct Pour<'a> {
    pub block_bytes: usize,
    base: Option<(&'a Content, HashMap<BlockDigest, usize>)>,
    buffer: Vec<u8>,
    pub blocks: Vec<BlockDigest>,
    pub parts: Vec<Part>,
    ended: bool,
}

impl<'a> Pour<'a> {
    /// A stream gives a size of 0.
    pub fn new(size: u64, base: Option<&'a Content>) -> Self {
        let block_bytes = Content::block_bytes(size);
        let base = base.filter(|base| Content::block_bytes(base.size) == block_bytes);
        let base = base.map(|base| (base, base.blocks.iter().copied().zip(0..).collect()));
        let (buffer, blocks, parts) = Default::default();
        Self { block_bytes: block_bytes as usize, base, buffer, blocks, parts, ended: false }
    }

    /// Reads a block straight into the outbox, and returns its length.
    fn send_block<E: From<Error>>(
        &mut self,
        outlet: &mut Outlet<'_>,
        read: &mut impl FnMut(&mut [u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let (outbox, mut hasher, mut filled) = (outlet.outbox()?, blake3::Hasher::new(), 0);
        while filled < self.block_bytes && !self.ended {
            let room = outbox.room().map_err(Error::from)?;
            let most = room.len().min(self.block_bytes - filled);
            let bytes = read(&mut room[..most])?;
            hasher.update(&room[..bytes]);
            outbox.advance(bytes).map_err(Error::from)?;
            (filled, self.ended) = (filled + bytes, bytes == 0);
        }
        self.blocks.extend((filled > 0).then(|| block_digest(hasher.finalize())));
        Ok(filled)
    }

    /// Reads a block, and returns its length and where the earlier version has it.
    fn match_block<E>(
        &mut self,
        read: &mut impl FnMut(&mut [u8]) -> Result<usize, E>,
    ) -> Result<(usize, Option<u64>), E> {
        self.buffer.resize(self.block_bytes, 0);
        let mut filled = 0;
        while filled < self.block_bytes && !self.ended {
            let bytes = read(&mut self.buffer[filled..])?;
            (filled, self.ended) = (filled + bytes, bytes == 0);
        }
        let (digest, here) =
            (block_digest(blake3::hash(&self.buffer[..filled])), self.blocks.len());
        self.blocks.extend((filled > 0).then_some(digest));
        let found = self.base.as_ref().and_then(|(base, places)| {
            if base.blocks.get(here) == Some(&digest) {
                Some(here)
            } else {
                places.get(&digest).copied()
            }
        });
        Ok((filled, found.map(|block| (block * self.block_bytes) as u64)))
    }

    /// Takes up to an object's worth, and returns the parts for it. With none, `read` has no more.
    pub fn stretch<E: From<Error>>(
        &mut self,
        outlet: &mut Outlet<'_>,
        read: &mut impl FnMut(&mut [u8]) -> Result<usize, E>,
        report: &mut Archived,
    ) -> Result<Vec<Part>, E> {
        let mut sources = Vec::new();
        for _ in 0..(outlet.commit.terms().object_bytes as usize / self.block_bytes).max(1) {
            if self.ended {
                break;
            } else if self.base.is_none() {
                report.sent_bytes += self.send_block(outlet, read)? as u64;
                continue;
            }
            let (bytes, found) = self.match_block(read)?;
            let Some(start) = found else {
                if bytes > 0 {
                    outlet.outbox()?.write(&self.buffer[..bytes]).map_err(Error::from)?;
                }
                report.sent_bytes += bytes as u64;
                continue;
            };
            report.reused_bytes += bytes as u64;
            sources.extend(outlet.end_object()?.map(Source::Object));
            match sources.last_mut() {
                Some(Source::Old(last)) if last.end == start => last.end += bytes as u64,
                _ => sources.push(Source::Old(start..start + bytes as u64)),
            }
        }
        sources.extend(outlet.end_object()?.map(Source::Object));
        let mut parts = Vec::new();
        for source in sources {
            match source {
                Source::Object(number) => parts.push(outlet.take(number)?),
                Source::Old(range) => parts
                    .extend(self.base.iter().flat_map(|(base, _)| base.parts_for(range.clone()).0)),
            }
        }
        self.keep(&parts);
        Ok(parts)
    }

    pub fn keep(&mut self, parts: &[Part]) {
        for part in parts {
            if !self.parts.last_mut().is_some_and(|last| last.join(part)) {
                self.parts.push(part.clone());
            }
        }
    }

    pub fn finish(mut self, size: u64, sha256: [u8; 32], holes: Vec<Range<u64>>) -> Content {
        // A stream may turn out too long for the blocks that it was hashed in.
        if self.blocks.len() < 2 || Content::block_bytes(size) != self.block_bytes as u64 {
            self.blocks.clear();
        }
        Content { size, sha256, holes, parts: self.parts, lead_bytes: 0, blocks: self.blocks }
    }
}
