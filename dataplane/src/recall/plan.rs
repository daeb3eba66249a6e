//! Turns a read wave into windows to deliver and fetches to make. Pure.
//!
//! A block that several windows need is fetched once.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use entail_codec::stripe::Coefficient;
use entail_wave::{Fragment, ReadWave, Summands, Tile, window_blocks};

use crate::tape::Stored;

/// Up to a tile of a target's xorb, from the start of a block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub target: usize,
    /// In the xorb, in whole lanes.
    pub range: Range<u32>,
    /// How many fragments reach this far.
    pub terms: u8,
    /// Whether it is a fragment's own bytes, with nothing to add up.
    pub direct: bool,
    /// What other nodes have read of its sum. `None` if that is not all here, so that it is deferred.
    pub summands: Option<Vec<Tile>>,
}

/// Consecutive blocks of a fragment that fit one buffer.
pub struct Fetch {
    pub fragment: Fragment,
    pub stored: Stored,
    pub blocks: Range<u32>,
    /// A bit for each of those that some window needs, by its number modulo 8.
    needed: u8,
    /// The windows that it is a term of. Direct ones come last, so that one can keep the buffer.
    pub uses: Vec<(usize, Coefficient)>,
}

impl Fetch {
    pub fn bytes(&self) -> Range<u32> {
        self.stored.span(self.blocks.start).start..self.stored.span(self.blocks.end - 1).end
    }

    pub fn needs(&self, index: u32) -> bool {
        self.needed & 1 << (index % 8) != 0
    }

    pub fn positions(&self) -> Range<u64> {
        let at = |index| self.stored.block + u64::from(index);
        at(self.blocks.start)..at(self.blocks.end)
    }
}

/// In delivery order.
pub fn windows(wave: &ReadWave, summands: Vec<Summands>) -> Vec<Window> {
    let by_start = |Summands { target, windows }| (target, HashMap::from_iter(windows));
    let mut summands: HashMap<_, HashMap<_, _>> = summands.into_iter().map(by_start).collect();
    let mut windows = Vec::new();
    for (number, target) in wave.targets.iter().enumerate() {
        let mut summands = summands.remove(&number);
        windows.extend(target.windows(wave.block_size).into_iter().map(|range| {
            let terms = target.terms.iter().filter(|term| term.fragment.bytes > range.start);
            let (terms, plain) = terms.fold((0, true), |(count, plain), term| {
                (count + 1, plain && term.coefficient == Coefficient::ONE)
            });
            let summands =
                summands.as_mut().map_or(Some(Vec::new()), |all| all.remove(&range.start));
            let summands = summands
                .filter(|tiles| terms > 0 || !tiles.is_empty() || target.shelved().is_some());
            Window { target: number, range, terms, direct: terms == 1 && plain, summands }
        }));
    }
    windows
}

/// Whether a window might have to wait for another drive.
pub fn may_wait(wave: &ReadWave, window: &Window) -> bool {
    window.summands.is_some() && (wave.ordered || window.terms > 1)
}

/// How many windows, from the first, can be taken on when only `slots` of them can wait at once.
pub fn affordable(wave: &ReadWave, windows: &[Window], slots: usize) -> usize {
    let gap = windows.iter().position(|window| wave.ordered && window.summands.is_none());
    let windows = &windows[..gap.unwrap_or(windows.len())];
    windows
        .iter()
        .enumerate()
        .filter(|(_, window)| may_wait(wave, window))
        .nth(slots)
        .map_or(windows.len(), |(at, _)| at)
}

/// For each volume, in block order.
pub fn fetches(wave: &ReadWave, windows: &[Window]) -> Vec<Vec<Fetch>> {
    let block_size = wave.block_size;
    let mut volumes: Vec<BTreeMap<(u64, u32), Fetch>> =
        wave.volumes.iter().map(|_| BTreeMap::new()).collect();
    for (number, window) in windows.iter().enumerate().filter(|(_, w)| w.summands.is_some()) {
        for term in &wave.targets[window.target].terms {
            let fragment = term.fragment;
            if fragment.bytes <= window.range.start {
                continue;
            }
            let blocks = window.range.start / block_size.payload_bytes()
                ..block_size.blocks(window.range.end.min(fragment.bytes));
            let cell = (fragment.block, blocks.start / window_blocks(block_size));
            let fetch = volumes[fragment.volume].entry(cell).or_insert_with(|| {
                let stored = Stored::fragment(&fragment, block_size);
                Fetch {
                    fragment,
                    stored,
                    blocks: blocks.clone(),
                    needed: 0,
                    uses: Vec::with_capacity(1),
                }
            });
            fetch.blocks = fetch.blocks.start.min(blocks.start)..fetch.blocks.end.max(blocks.end);
            blocks.for_each(|index| fetch.needed |= 1 << (index % 8));
            let at = if window.direct { fetch.uses.len() } else { 0 };
            fetch.uses.insert(at, (number, term.coefficient));
        }
    }
    volumes.into_iter().map(|fetches| fetches.into_values().collect()).collect()
}
