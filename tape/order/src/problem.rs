//! A batch as an asymmetric travelling-salesman problem.

use std::ops::Range;

use crate::{CostModel, Geometry, Position};

/// Differences below this are rounding error; chasing them could loop for ever.
pub(crate) const EPSILON_S: f64 = 1e-7;

/// One node for each run, in ascending order, and then the home node. Leaving home is leaving the
/// head's first position, and arriving there is the final rewind.
pub(crate) struct Problem<'a> {
    model: &'a CostModel,
    wrap_read_s: f64,
    /// Where each run starts.
    pub entries: Vec<Position>,
    /// Where each node leaves the head.
    pub exits: Vec<Position>,
}

impl<'a> Problem<'a> {
    pub fn new(g: &Geometry, model: &'a CostModel, head: u64, spans: &[Range<u64>]) -> Self {
        let exits = spans.iter().map(|span| span.end).chain([head]);
        Self {
            model,
            wrap_read_s: g.wrap_read_s(),
            entries: spans.iter().map(|span| g.position(span.start)).collect(),
            exits: exits.map(|block| g.position(block)).collect(),
        }
    }

    pub fn nodes(&self) -> usize {
        self.exits.len()
    }

    pub fn home(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn cost_s(&self, from: usize, to: usize) -> f64 {
        let from = &self.exits[from];
        match self.entries.get(to) {
            Some(to) => self.model.hop(self.wrap_read_s, from, to).1,
            None => self.model.rewind_from_s(from),
        }
    }

    /// The edges of the tour that leaves home, visits the runs in `order` and returns.
    pub fn edges(&self, order: &[usize]) -> impl Iterator<Item = (usize, usize)> {
        let home = [self.home()];
        home.into_iter().chain(order.iter().copied()).zip(order.iter().copied().chain(home))
    }

    pub fn tour_s(&self, order: &[usize]) -> f64 {
        self.edges(order).map(|(from, to)| self.cost_s(from, to)).sum()
    }
}
