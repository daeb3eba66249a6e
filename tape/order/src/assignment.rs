//! The assignment relaxation: the cheapest way to give every node a successor of its own.
//!
//! It is solved by shortest augmenting paths over a few candidate edges. The dual values then show
//! which of the other edges could improve it; once none can, it is optimal over all of them.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::problem::{EPSILON_S, Problem};

const NOBODY: usize = usize::MAX;
/// Edges that a node may gain in one round of [`Assignment::widen`].
const EDGES_PER_ROUND: usize = 6;

#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub to: usize,
    pub cost_s: f64,
}

pub(crate) struct Assignment<'a> {
    pub problem: &'a Problem<'a>,
    pub edges: Vec<Vec<Edge>>,
    pub successor: Vec<usize>,
    pub predecessor: Vec<usize>,
    /// The dual value of arriving at each node.
    pub arrival_s: Vec<f64>,
    /// The cost of the edge by which each node is reached.
    inbound_s: Vec<f64>,
}

/// The state of Dijkstra's search, kept between searches to save clearing it.
struct Search {
    distance_s: Vec<f64>,
    /// The edge by which each node was reached: its tail and cost.
    via: Vec<(usize, f64)>,
    touched: Vec<usize>,
    /// Distances are never negative, so they sort as their bits do.
    frontier: BinaryHeap<Reverse<(u64, usize)>>,
}

impl<'a> Assignment<'a> {
    /// The `candidates` must contain a complete tour.
    pub fn solve(problem: &'a Problem, candidates: Vec<Vec<usize>>) -> Self {
        let nodes = problem.nodes();
        let priced = |(from, list): (usize, Vec<usize>)| {
            list.into_iter().map(|to| Edge { to, cost_s: problem.cost_s(from, to) }).collect()
        };
        let mut assignment = Self {
            problem,
            edges: candidates.into_iter().enumerate().map(priced).collect(),
            successor: vec![NOBODY; nodes],
            predecessor: vec![NOBODY; nodes],
            arrival_s: vec![0.0; nodes],
            inbound_s: vec![0.0; nodes],
        };
        assignment.complete();
        assignment
    }

    pub fn total_s(&self) -> f64 {
        self.inbound_s.iter().sum()
    }

    /// The dual value of leaving an assigned node.
    pub fn departure_s(&self, from: usize) -> f64 {
        self.inbound_s[self.successor[from]] - self.arrival_s[self.successor[from]]
    }

    /// Prices every edge, takes in those that help, and solves again. False if none helped.
    pub fn widen(&mut self) -> bool {
        let mut widened = false;
        let mut better: Vec<(f64, Edge)> = Vec::new();
        for from in 0..self.problem.nodes() {
            let limit_s = self.departure_s(from) - EPSILON_S;
            for (to, arrival_s) in self.arrival_s.iter().enumerate() {
                let cost_s = self.problem.cost_s(from, to);
                if cost_s - arrival_s < limit_s && to != from {
                    better.push((cost_s - arrival_s, Edge { to, cost_s }));
                }
            }
            if better.is_empty() {
                continue;
            }
            better.sort_by(|a, b| a.0.total_cmp(&b.0));
            self.edges[from].extend(better.drain(..).take(EDGES_PER_ROUND).map(|(_, edge)| edge));
            self.predecessor[self.successor[from]] = NOBODY;
            self.successor[from] = NOBODY;
            widened = true;
        }
        self.complete();
        widened
    }

    fn complete(&mut self) {
        let nodes = self.problem.nodes();
        let mut search = Search {
            distance_s: vec![f64::INFINITY; nodes],
            via: vec![(NOBODY, 0.0); nodes],
            touched: Vec::new(),
            frontier: BinaryHeap::new(),
        };
        for from in 0..nodes {
            if self.successor[from] == NOBODY {
                self.augment(from, &mut search);
            }
        }
    }

    /// Gives `root` a successor, moving others along the cheapest chain that ends at a free node.
    fn augment(&mut self, root: usize, search: &mut Search) {
        let reduced_s = |edge: &Edge| edge.cost_s - self.arrival_s[edge.to];
        let mut departure_s = self.edges[root].iter().map(reduced_s).fold(f64::INFINITY, f64::min);
        let (mut from, mut reached_s, mut free_s) = (root, 0.0, f64::INFINITY);
        let mut to = loop {
            for edge in &self.edges[from] {
                let distance_s = reached_s + (reduced_s(edge) - departure_s).max(0.0);
                if distance_s < search.distance_s[edge.to].min(free_s) {
                    if search.distance_s[edge.to].is_infinite() {
                        search.touched.push(edge.to);
                    }
                    if self.predecessor[edge.to] == NOBODY {
                        free_s = distance_s;
                    }
                    search.distance_s[edge.to] = distance_s;
                    search.via[edge.to] = (from, edge.cost_s);
                    search.frontier.push(Reverse((distance_s.to_bits(), edge.to)));
                }
            }
            let to = search.closest();
            (from, reached_s) = (self.predecessor[to], search.distance_s[to]);
            if from == NOBODY {
                break to;
            }
            departure_s = self.departure_s(from);
        };
        for node in search.touched.drain(..) {
            self.arrival_s[node] -= (reached_s - search.distance_s[node]).max(0.0);
            search.distance_s[node] = f64::INFINITY;
        }
        search.frontier.clear();
        while to != NOBODY {
            (self.predecessor[to], self.inbound_s[to]) = search.via[to];
            to = std::mem::replace(&mut self.successor[search.via[to].0], to);
        }
    }
}

impl Search {
    fn closest(&mut self) -> usize {
        loop {
            let Reverse((bits, node)) = self.frontier.pop().expect("the candidates hold a tour");
            if bits == self.distance_s[node].to_bits() {
                return node;
            }
        }
    }
}
