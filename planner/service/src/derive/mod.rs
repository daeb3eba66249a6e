//! Derivations: names for data that can be rebuilt.
//!
//! A [recipe](recipes) names one of the [`transforms`] and its inputs, and is all that a derivation needs
//! to exist. Whether it could be built is [worked out when asked](standing). Realising it makes a [`plan`],
//! whose [`builds`] loci take and run. What they make is a [`product`] on a node's shelf, under keys that
//! are derived from those of its inputs and never stored.

pub mod builds;
pub mod outputs;
mod plan;
mod product;
pub mod promotion;
pub mod recipes;
mod standing;
pub mod tasks;
pub mod transforms;

use std::{collections::HashMap, sync::Arc};

use entail_api::{DerivationId, Result};
use entail_codec::order::Hash;
use parking_lot::Mutex;
pub use plan::{Plan, plan, replays, spread};
pub use product::{Manifest, Product, Reading, fetch};
pub use recipes::{Outcome, Recipe, demand_released, hold, is_needed, recipe};
pub use standing::{assess, assess_fully};
pub use tasks::{Duty, demand_open, drain};
pub use transforms::Trials;

use crate::{Shared, agent::Memo};

/// What a planner holds in memory for all this.
#[derive(Default)]
pub struct Works {
    promoting: Mutex<()>,
    /// The key of recipes' names, which is 128 steps down the tree.
    naming: Memo<(), entail_codec::keys::Secret>,
    transforms: Memo<Hash, transforms::Stored>,
    pub products: Memo<DerivationId, Product>,
    loci: Mutex<HashMap<u64, builds::Locus>>,
    runs: Mutex<HashMap<u64, builds::Run>>,
}

pub fn tend(shared: &Arc<Shared>) -> Result<()> {
    builds::forget_lost(shared);
    tasks::tend(shared)
}
