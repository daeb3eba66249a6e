//! Shortens a tour by exchanging two adjacent stretches of any length. Neither is reversed, since
//! tape reads one way.
//!
//! Gains are counted in the assignment's reduced costs. They rank tours as the true costs do, but
//! are zero on every edge that the assignment chose, so the search starts only where patching hurt.

use std::collections::VecDeque;

use crate::{
    assignment::{Assignment, Edge},
    problem::EPSILON_S,
};

/// Successors tried for each node.
const BREADTH: usize = 16;

struct Ring<'a> {
    assignment: &'a Assignment<'a>,
    /// Each node's best successors by reduced cost, which stands in `cost_s`.
    options: Vec<Vec<Edge>>,
    nodes: Vec<usize>,
    /// Each node's index in `nodes`.
    places: Vec<usize>,
}

pub(crate) fn improve(assignment: &Assignment, order: Vec<usize>) -> Vec<usize> {
    let home = assignment.problem.home();
    let mut ring = Ring::new(assignment, order);
    let mut pending: VecDeque<usize> = VecDeque::new();
    let mut improved = true;
    while std::mem::take(&mut improved) {
        pending.extend(0..=home);
        while let Some(node) = pending.pop_front() {
            if let Some(cuts) = ring.best_exchange(node) {
                ring.exchange(cuts);
                pending.extend(cuts);
                improved = true;
            }
        }
    }
    ring.nodes.rotate_left(ring.places[home]);
    ring.nodes.split_off(1)
}

impl<'a> Ring<'a> {
    fn new(assignment: &'a Assignment, mut nodes: Vec<usize>) -> Self {
        nodes.push(assignment.problem.home());
        let mut ring =
            Self { assignment, options: Vec::new(), places: vec![0; nodes.len()], nodes };
        ring.renumber(0, ring.nodes.len());
        for (from, edges) in assignment.edges.iter().enumerate() {
            let reduced = |edge: &Edge| Edge { cost_s: ring.reduce(from, *edge), ..*edge };
            let mut options: Vec<Edge> = edges.iter().map(reduced).collect();
            options.sort_by(|a, b| a.cost_s.total_cmp(&b.cost_s));
            options.truncate(BREADTH);
            ring.options.push(options);
        }
        ring
    }

    fn reduce(&self, from: usize, edge: Edge) -> f64 {
        edge.cost_s - self.assignment.departure_s(from) - self.assignment.arrival_s[edge.to]
    }

    fn reduced_s(&self, from: usize, to: usize) -> f64 {
        self.reduce(from, Edge { to, cost_s: self.assignment.problem.cost_s(from, to) })
    }

    fn before(&self, node: usize) -> usize {
        self.nodes[self.places[node].checked_sub(1).unwrap_or(self.nodes.len() - 1)]
    }

    fn steps(&self, from: usize, to: usize) -> usize {
        (self.places[to] + self.nodes.len() - self.places[from]) % self.nodes.len()
    }

    /// Three nodes in tour order, `a` first, that gain by each taking the next one's successor.
    fn best_exchange(&self, a: usize) -> Option<[usize; 3]> {
        let after_a = self.nodes[(self.places[a] + 1) % self.nodes.len()];
        let freed_s = self.reduced_s(a, after_a);
        let (mut best_s, mut best) = (EPSILON_S, None);
        for first in self.options[a].iter().take_while(|edge| edge.cost_s < freed_s - EPSILON_S) {
            let b = self.before(first.to);
            let freed_s = freed_s - first.cost_s + self.reduced_s(b, first.to);
            for second in self.options[b].iter().take_while(|edge| edge.cost_s < freed_s) {
                let c = self.before(second.to);
                if b == a || self.steps(a, c) <= self.steps(a, b) {
                    continue;
                }
                let gain_s = freed_s - second.cost_s + self.reduced_s(c, second.to)
                    - self.reduced_s(c, after_a);
                if gain_s > best_s {
                    (best_s, best) = (gain_s, Some([a, b, c]));
                }
            }
        }
        best
    }

    /// On a ring, exchanging any two of the three stretches gives the same tour.
    fn exchange(&mut self, cuts: [usize; 3]) {
        let mut starts = cuts.map(|node| self.places[node] + 1);
        starts.sort_unstable();
        let [first, second, end] = starts;
        self.nodes[first..end].rotate_left(second - first);
        self.renumber(first, end);
    }

    fn renumber(&mut self, start: usize, end: usize) {
        for place in start..end {
            self.places[self.nodes[place]] = place;
        }
    }
}
