//! What a recall would cost on idle drives.

use std::{collections::BTreeMap, ops::Range};

use crate::{CartridgeId, Plant, Read, choice::choose, load::Load, plant::Prices};

/// The solver takes about 20 us an extent, so this keeps an answer within a second or two.
const MAX_SOLVED_EXTENTS: usize = 50_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub mounts: usize,
    /// Until the last cartridge is back in its slot.
    pub seconds: f64,
    pub drive_seconds: f64,
}

pub fn estimate(plant: &Plant, reads: &[Read]) -> Estimate {
    let (prices, geometry) = (Prices::new(plant), plant.geometry());
    let mut wanted: BTreeMap<CartridgeId, Vec<Range<u64>>> = BTreeMap::new();
    for (read, option) in reads.iter().zip(choose(reads, &prices, |_| false)) {
        for extent in read.options.get(option).into_iter().flatten() {
            wanted.entry(extent.cartridge).or_default().push(extent.blocks.clone());
        }
    }
    let mut solved_extents = 0;
    let mount_s = |extents: Vec<Range<u64>>| {
        let extents = without_repeats(extents);
        if solved_extents > MAX_SOLVED_EXTENTS {
            let mut load = Load::default();
            extents.iter().for_each(|blocks| load.add(blocks, &prices));
            return load.drive_s(&prices);
        }
        solved_extents += extents.len();
        let tour = entail_order::plan(&geometry, &plant.cost, 0, &extents);
        let blocks: u64 = extents.iter().map(|run| run.end - run.start).sum();
        let unload_s = plant.unload_after_s(blocks.saturating_mul(plant.block_bytes));
        let read_s: f64 = extents.into_iter().map(|run| plant.cost.read_s(&geometry, run)).sum();
        plant.mount_s + tour.positioning_s + read_s + unload_s
    };
    let mut mounts_s: Vec<f64> = wanted.into_values().map(mount_s).collect();
    mounts_s.sort_by(|a, b| b.total_cmp(a));
    let mut drives_s = vec![0.0_f64; plant.drives.max(1)];
    for mount_s in &mounts_s {
        if let Some(least_s) = drives_s.iter_mut().min_by(|a, b| a.total_cmp(b)) {
            *least_s += mount_s;
        }
    }
    Estimate {
        mounts: mounts_s.len(),
        seconds: drives_s.iter().copied().fold(0.0, f64::max),
        drive_seconds: drives_s.iter().sum(),
    }
}

/// The same blocks, each once, in ascending order.
pub fn without_repeats(mut extents: Vec<Range<u64>>) -> Vec<Range<u64>> {
    extents.sort_unstable_by_key(|blocks| blocks.start);
    let mut reach = 0;
    extents.retain_mut(|blocks| {
        blocks.start = blocks.start.max(reach);
        reach = reach.max(blocks.end);
        blocks.start < blocks.end
    });
    extents
}
