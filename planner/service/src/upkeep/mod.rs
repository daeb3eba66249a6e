//! Keeping what is on the cartridges safe. Only a report, a flush and a regrouping need a key.

mod cartridges;
mod moving;
mod raw;
mod repack;
mod repair;
mod report;
mod restripe;
mod safety;
mod scrub;

use std::sync::Arc;

pub use cartridges::{
    cartridge_contents, cartridges, export, import, label_cartridges, mark_cartridge,
};
use entail_api::{
    Call, Result,
    verbs::{Flush, Flushed, Forecast, ReadCost},
};
use itertools::Itertools;
pub use raw::raw;
pub use repack::{regroup, repack};
pub use repair::repair;
pub use report::{locate, report};
pub use safety::{hopeless, status};
pub use scrub::scrub;

pub use self::safety::shortfall;
use crate::{Shared, errand, model};

pub fn flush(shared: &Arc<Shared>, _: Flush, call: &Call) -> Result<Flushed> {
    let untaped = shared.store.catalogue.db().untaped()?;
    let records = untaped.len() as u64;
    for collection in untaped.into_iter().map(|(collection, ..)| collection).unique() {
        errand::flush(shared, &collection, &call.cancel)?;
    }
    Ok(Flushed { records })
}

/// A commit is cut into even runs, one for each data cartridge.
pub fn read_cost(
    shared: &Shared,
    Forecast { collection, bytes }: Forecast,
    _: &Call,
) -> Result<ReadCost> {
    const MAX_BYTES: u64 = 1 << 56;
    let (k, survey) = (shared.layout(collection.as_str())?.code.k(), shared.standing()?.survey);
    let runs = bytes.div_ceil(entail_wave::TILE_BYTES as u64).clamp(1, k as u64);
    let lengths = (0..runs).map(|_| bytes.min(MAX_BYTES).div_ceil(runs));
    let estimate = model::streaming(
        &model::plant(&survey, shared.store.block_size()),
        survey.media(),
        lengths,
    );
    Ok(ReadCost { split: None, bytes, estimate })
}
