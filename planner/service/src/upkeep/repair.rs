//! Rebuilds every fragment that is damaged or whose cartridge is gone, most endangered stripes first.

use std::sync::Arc;

use entail_api::{
    Call, Result,
    verbs::{Repair, Repaired},
};
use itertools::Itertools;

use super::{
    moving::Mover,
    safety::{Short, shortfall},
};
use crate::Shared;

pub fn repair(shared: &Arc<Shared>, Repair { dry_run }: Repair, call: &Call) -> Result<Repaired> {
    let _alone = shared.upkeep.lock();
    let mut mover = Mover::new(shared, dry_run, call)?;
    for (_, alike) in
        &shortfall(&shared.store, &mover.standing)?.into_iter().chunk_by(Short::margin)
    {
        mover.move_all(alike.map(|short| (Arc::new(short.stripe), short.members)))?;
    }
    let (cost, Mover { fragments, bytes, failures, reasons, .. }) = (mover.cost(), mover);
    Ok(Repaired { fragments, bytes, beyond_repair: failures, reasons, cost })
}
