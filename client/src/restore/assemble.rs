//! Puts one file together from pieces that come in any order, and hashes it on the way.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, IoSlice},
};

use entail_codec::entry::Content;
use entail_wave::Cancel;

use crate::content::{Hasher, Layout};

pub struct Assembly {
    layout: Layout,
    hasher: Hasher,
    /// Stored bytes up to here are written and hashed.
    hashed: u64,
    /// Stretches beyond that which are written, by start. They are read again in their turn.
    early: BTreeMap<u64, u64>,
}

impl Assembly {
    pub fn new(content: &Content) -> Self {
        Self {
            layout: Layout::of(content),
            hasher: Hasher::default(),
            hashed: 0,
            early: BTreeMap::new(),
        }
    }

    /// Takes in consecutive stored bytes, from `start` on.
    pub fn add<'a>(
        &mut self,
        file: &File,
        start: u64,
        pieces: impl Iterator<Item = &'a [u8]>,
        cancel: &Cancel,
    ) -> io::Result<()> {
        let (mut at, mut run, mut run_start, mut run_end) = (start, Vec::new(), 0, 0);
        for mut piece in pieces {
            while !piece.is_empty() {
                let (position, bytes) = self.layout.stretch(at, piece.len());
                let stretch = piece.split_off(..bytes).filter(|_| bytes > 0);
                let stretch =
                    stretch.ok_or_else(|| io::Error::other("more arrived than the file holds"))?;
                if position != run_end {
                    write_all(file, &mut std::mem::take(&mut run), run_start)?;
                    run_start = position;
                }
                if start == self.hashed {
                    self.hasher.update(position, stretch, cancel)?;
                }
                run.push(IoSlice::new(stretch));
                (at, run_end) = (at + bytes as u64, position + bytes as u64);
            }
        }
        write_all(file, &mut run, run_start)?;
        if start != self.hashed {
            let before = self.early.range(..start).next_back().filter(|&(_, &end)| end == start);
            self.early.insert(before.map_or(start, |(&first, _)| first), at);
            return Ok(());
        }
        self.hashed = at;
        while let Some(end) = self.early.remove(&self.hashed) {
            self.hasher.read(file, &self.layout, self.hashed..end, cancel)?;
            self.hashed = end;
        }
        Ok(())
    }

    pub fn is_whole(&self) -> bool {
        self.hashed == self.layout.data_bytes
    }

    pub fn verify(&mut self, file: &File, content: &Content, cancel: &Cancel) -> io::Result<()> {
        if self.hasher.position < content.size {
            file.set_len(content.size)?;
        }
        if self.hasher.sha256(content.size, cancel)? != content.sha256 {
            return Err(io::Error::other("it fails its SHA-256"));
        }
        Ok(())
    }
}

fn write_all(file: &File, mut slices: &mut [IoSlice<'_>], mut position: u64) -> io::Result<()> {
    while !slices.is_empty() {
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, slices, position))?;
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        IoSlice::advance_slices(&mut slices, written);
        position += written as u64;
    }
    Ok(())
}
