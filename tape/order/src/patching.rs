//! Joins the cycles of an assignment into one tour (Karp's patching), cheapest joins first.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::assignment::Assignment;

/// The order of runs in the patched tour.
pub(crate) fn patch(assignment: &Assignment) -> Vec<usize> {
    let problem = assignment.problem;
    let mut successor = assignment.successor.clone();
    let mut predecessor = assignment.predecessor.clone();
    let mut cycles = Cycles((0..problem.nodes()).collect());
    for (from, &to) in successor.iter().enumerate() {
        cycles.join(from, to);
    }
    // Two nodes in different cycles make one cycle by exchanging their successors.
    let extra_us = |successor: &[usize], a: usize, b: usize| {
        let new_s = problem.cost_s(a, successor[b]) + problem.cost_s(b, successor[a]);
        let old_s = problem.cost_s(a, successor[a]) + problem.cost_s(b, successor[b]);
        ((new_s - old_s) * 1e6) as i64
    };
    let mut joins = BinaryHeap::new();
    for (from, edges) in assignment.edges.iter().enumerate() {
        for edge in edges {
            if cycles.find(from) != cycles.find(edge.to) {
                let quoted_us = extra_us(&successor, from, predecessor[edge.to]);
                joins.push(Reverse((quoted_us, from, edge.to)));
            }
        }
    }
    // The candidates hold a whole tour, so these joins connect every cycle.
    while let Some(Reverse((quoted_us, from, to))) = joins.pop() {
        if cycles.find(from) == cycles.find(to) {
            continue;
        }
        let other = predecessor[to];
        let now_us = extra_us(&successor, from, other);
        if now_us > quoted_us {
            joins.push(Reverse((now_us, from, to)));
            continue;
        }
        predecessor.swap(to, successor[from]);
        successor.swap(from, other);
        cycles.join(from, to);
    }
    std::iter::successors(Some(successor[problem.home()]), |&node| Some(successor[node]))
        .take_while(|&node| node != problem.home())
        .collect()
}

/// A union-find forest: each node's parent.
struct Cycles(Vec<usize>);

impl Cycles {
    fn find(&mut self, mut node: usize) -> usize {
        while self.0[node] != node {
            self.0[node] = self.0[self.0[node]];
            node = self.0[node];
        }
        node
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }
}
