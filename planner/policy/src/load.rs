//! The blocks wanted from one cartridge, kept so that they can be priced at any moment.

use std::{collections::BTreeMap, ops::Range};

use crate::plant::Prices;

/// Disjoint runs of blocks. Duplicates count once, and short gaps count as read.
#[derive(Clone, Debug, Default)]
pub(crate) struct Load {
    /// The end of each run, by its start.
    runs: BTreeMap<u64, u64>,
    blocks: u64,
}

impl Load {
    pub fn add(&mut self, blocks: &Range<u64>, prices: &Prices) {
        let (mut start, mut end) = (blocks.start, blocks.end.max(blocks.start));
        let gap = prices.gap_blocks();
        while let Some((&from, &to)) = self.runs.range(..=end.saturating_add(gap)).next_back()
            && to.saturating_add(gap) >= start
        {
            self.runs.remove(&from);
            self.blocks -= to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.runs.insert(start, end);
        self.blocks += end - start;
    }

    /// A good tour winds out and back about once, and pays a short hop for each run on its way.
    pub fn drive_s(&self, prices: &Prices) -> f64 {
        prices.visit_s + self.runs.len() as f64 * prices.hop_s + self.blocks as f64 * prices.block_s
    }
}

#[cfg(test)]
mod tests {
    use entail_order::Media;

    use super::*;
    use crate::Plant;

    #[test]
    fn duplicates_count_once_and_neighbours_join() {
        let prices = Prices::new(&Plant::published(1, Media::Lto9, 1 << 18));
        let mut load = Load::default();
        for blocks in [0..10, 0..10, 900_000..900_010, 5..20, 30..40] {
            load.add(&blocks, &prices);
        }
        assert_eq!(load.runs, BTreeMap::from([(0, 40), (900_000, 900_010)]));
        assert_eq!(load.blocks, 50);
    }
}
