//! The members of an extract that have not been withdrawn, and the orders that took the others.

use std::collections::HashMap;

use entail_api::{Moment, Result, certificate::Leaf, verbs::Withdrawal};
use entail_codec::entry::Entry;
use itertools::Itertools;

use super::{Frozen, Member, Spot};
use crate::{
    agent::coverage::Tally,
    history,
    runs::{Held, Picker},
};

pub struct Living {
    /// Among all the members.
    pub position: u64,
    pub spot: Spot,
    /// As its version has it.
    pub held: Held,
}

impl Living {
    /// Returns its collection.
    pub fn count_in<'a>(&self, frozen: &'a Frozen, tally: &mut Tally) -> &'a str {
        frozen.components.count(&self.spot, &self.held, tally)
    }
}

impl Frozen {
    /// From the `skip`th member on.
    pub fn living(&self, skip: u64) -> Result<impl Iterator<Item = Result<Living>> + use<>> {
        self.living_of(skip, None)
    }

    pub(super) fn living_of(
        &self,
        skip: u64,
        only: Option<&str>,
    ) -> Result<impl Iterator<Item = Result<Living>> + use<>> {
        let (components, mut picker) = (self.components.clone(), Picker::new(&self.store)?);
        let wanted = Vec::from_iter(
            components.versions.iter().map(|v| only.is_none_or(|name| v.root.name == name)),
        );
        let open = move |(member, position): (Result<Member>, u64)| {
            let spot = member?.spot;
            let is_wanted = wanted.get(usize::from(spot.version)) == Some(&true);
            let held =
                is_wanted.then(|| components.open(&mut picker, &spot)).transpose()?.flatten();
            Ok(held.map(|held| Living { position, spot, held }))
        };
        Ok(self.members(skip).zip(skip..).map(open).filter_map(Result::transpose))
    }

    /// As a recall of the extract gets it.
    pub fn entry(&self, member: Living) -> Entry {
        self.components.entry(&member.spot, member.held)
    }

    pub fn leaf(&self, member: Living) -> Leaf {
        Leaf::Present(self.components.leaf(&member.spot, member.held).1)
    }

    /// What has taken members from some stretches of it, oldest first.
    pub fn withdrawals(&self, stretches: &[(u64, u64)]) -> Result<Vec<Withdrawal>> {
        let (tree, orders, mut counts) = (self.store.keys()?, self.store.orders()?, HashMap::new());
        let mut picker = Picker::new(&self.store)?;
        for member in
            stretches.iter().flat_map(|&(from, to)| self.members(from).take((to - from) as usize))
        {
            let spot = member?.spot;
            let (leaf, _) = picker.sealed(self.components.run(&spot)?, spot.start)?;
            if !tree.is_live(leaf) {
                *counts
                    .entry(orders.iter().position(|it| it.order.terms.leaves.contains(leaf)))
                    .or_default() += 1;
            }
        }
        let describe = |(at, leaves): (Option<usize>, u64)| {
            let signed = at.map(|at| &orders[at]);
            Withdrawal {
                order: signed.map(|it| it.id()),
                authority: signed.map(|it| it.order.terms.authority.clone()).unwrap_or_default(),
                time: signed.map(|it| Moment(history::time(it.order.time))),
                leaves,
            }
        };
        Ok(counts.into_iter().sorted().map(describe).collect())
    }
}
