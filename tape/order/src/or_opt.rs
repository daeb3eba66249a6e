//! Shortens a tour by exchanging two adjacent stretches of any length. Neither is reversed, since
//! tape reads one way.
//!
//! Gains are counted in the assignment's reduced costs. They rank tours as the true costs do, but
//! are zero on every edge that the assignment chose, so the search starts only where patching hurt.
//! When no exchange gains, a few are forced and the search resumes; a worse result is undone.

use crate::{
    assignment::{Assignment, Edge},
    problem::EPSILON_S,
};

/// Successors tried for each node.
const BREADTH: usize = 16;
/// Forced exchanges in one kick. The search would simply take back a single one.
const KICK_EXCHANGES: usize = 3;
const KICKS_PER_NODE: usize = 2;
const MAX_KICKS: usize = 2_000;

struct Ring<'a> {
    assignment: &'a Assignment<'a>,
    /// Each node's best successors by reduced cost, which stands in `cost_s`.
    options: Vec<Vec<Edge>>,
    nodes: Vec<usize>,
    /// Each node's index in `nodes`.
    places: Vec<usize>,
    /// The exchanges made since the last kick began.
    trail: Vec<[usize; 3]>,
    random: u64,
}

pub(crate) fn improve(assignment: &Assignment, order: Vec<usize>) -> Vec<usize> {
    let home = assignment.problem.home();
    let mut ring = Ring::new(assignment, order);
    while ring.descend((0..=home).collect()) > 0.0 {}
    for _ in 0..MAX_KICKS.min(KICKS_PER_NODE * home) {
        ring.kick();
    }
    ring.nodes.rotate_left(ring.places[home]);
    ring.nodes.split_off(1)
}

impl<'a> Ring<'a> {
    fn new(assignment: &'a Assignment, mut nodes: Vec<usize>) -> Self {
        nodes.push(assignment.problem.home());
        let mut ring = Self {
            assignment,
            options: Vec::new(),
            places: vec![0; nodes.len()],
            nodes,
            trail: Vec::new(),
            random: 0,
        };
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

    fn after(&self, node: usize) -> usize {
        self.nodes[(self.places[node] + 1) % self.nodes.len()]
    }

    /// Knuth's MMIX generator, from a fixed seed so that a batch always gets the same tour.
    fn random_below(&mut self, limit: usize) -> usize {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) as usize % limit
    }

    /// The node that now precedes one of `from`'s options.
    fn random_rival(&mut self, from: usize) -> usize {
        let option = self.random_below(self.options[from].len());
        self.before(self.options[from][option].to)
    }

    fn kick(&mut self) {
        self.trail.clear();
        let (mut a, mut gain_s) = (self.random_below(self.nodes.len()), 0.0);
        for _ in 0..KICK_EXCHANGES {
            let b = self.random_rival(a);
            let c = self.random_rival(b);
            if a != b && b != c && c != a {
                gain_s += self.apply(if self.steps(a, b) < self.steps(a, c) {
                    [a, b, c]
                } else {
                    [a, c, b]
                });
            }
            a = c;
        }
        if gain_s + self.descend(self.trail.concat()) < 0.0 {
            while let Some(cuts) = self.trail.pop() {
                self.exchange(cuts);
            }
        }
    }

    /// Makes every gainful exchange at the `pending` nodes and those it disturbs. Returns the gain.
    fn descend(&mut self, mut pending: Vec<usize>) -> f64 {
        let mut gain_s = 0.0;
        while let Some(node) = pending.pop() {
            if let Some(cuts) = self.best_exchange(node) {
                gain_s += self.apply(cuts);
                pending.extend(cuts);
            }
        }
        gain_s
    }

    /// Makes an exchange that can be undone, and returns its gain.
    fn apply(&mut self, cuts: [usize; 3]) -> f64 {
        let leaving_s = |ring: &Self| -> f64 {
            cuts.iter().map(|&node| ring.reduced_s(node, ring.after(node))).sum()
        };
        let before_s = leaving_s(self);
        self.exchange(cuts);
        self.trail.push(cuts);
        before_s - leaving_s(self)
    }

    fn steps(&self, from: usize, to: usize) -> usize {
        (self.places[to] + self.nodes.len() - self.places[from]) % self.nodes.len()
    }

    /// Three nodes in tour order, `a` first, that gain by each taking the next one's successor.
    fn best_exchange(&self, a: usize) -> Option<[usize; 3]> {
        let after_a = self.after(a);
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

    /// On a ring, exchanging any two of the three stretches gives the same tour. Doing it twice
    /// restores the tour.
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
