//! Chooses among replicas and decodes so as to save mounts.

use std::collections::{BTreeMap, BTreeSet};

use crate::{CartridgeId, Extent, Read, plant::Prices};

/// An option for each read. `coming` says which cartridges will be mounted anyway.
///
/// This is greedy set cover: a new mount's cost is shared among all the reads that it could serve.
pub(crate) fn choose(
    reads: &[Read],
    prices: &Prices,
    coming: impl Fn(CartridgeId) -> bool,
) -> Vec<usize> {
    if reads.iter().all(|read| read.options.len() <= 1) {
        return vec![0; reads.len()];
    }
    let mut takers: BTreeMap<CartridgeId, f64> = BTreeMap::new();
    let mut taken = BTreeSet::new();
    for read in reads {
        for extent in read.options.iter().flatten() {
            *takers.entry(extent.cartridge).or_default() += 1.0;
            if read.options.len() == 1 {
                taken.insert(extent.cartridge);
            }
        }
    }
    let choose_one = |read: &Read| {
        let mount_s = |extent: &Extent| {
            let free = taken.contains(&extent.cartridge) || coming(extent.cartridge);
            if free { 0.0 } else { prices.visit_s / takers[&extent.cartridge] }
        };
        let costs_s = (read.options.iter())
            .map(|option| option.iter().map(mount_s).sum::<f64>() + prices.extents_s(option));
        let best = costs_s.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |best| best.0);
        taken.extend(read.options.get(best).into_iter().flatten().map(|extent| extent.cartridge));
        best
    };
    reads.iter().map(choose_one).collect()
}
