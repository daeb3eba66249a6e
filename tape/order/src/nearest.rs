//! Finds the runs that are cheap to reach, without pricing them all.
//!
//! Among runs on other wraps that share a band, a direction and a landing zone, the cost on either
//! side of the head grows with distance alone. So the cheapest run is next to the head in one of
//! those lanes, or on the head's own wrap, or the first after it.

use std::collections::BTreeSet;

use crate::{Position, cost::in_far_zone, geometry::BANDS, problem::Problem};

/// Runs taken from each side of the head, in the lanes of its own band and zone.
const NEAR_LANE_DEPTH: usize = 4;
/// Runs taken on either side in block order.
const BLOCK_ORDER_DEPTH: usize = 3;

struct Index<'a> {
    problem: &'a Problem<'a>,
    lanes: [BTreeSet<(u64, usize)>; BANDS * 4],
}

fn lane(position: &Position) -> usize {
    usize::from(position.band) * 4
        + usize::from(in_far_zone(position)) * 2
        + usize::from(position.runs_forward())
}

/// Floats that are not negative sort as their bits do.
fn key(position: &Position, run: usize) -> (u64, usize) {
    (position.along.to_bits(), run)
}

impl<'a> Index<'a> {
    fn new(problem: &'a Problem) -> Self {
        let mut lanes: [BTreeSet<_>; _] = Default::default();
        for (run, entry) in problem.entries.iter().enumerate() {
            lanes[lane(entry)].insert(key(entry, run));
        }
        Self { problem, lanes }
    }

    /// Appends the runs on other wraps that lie next to `head` in each lane.
    fn beside(&self, head: &Position, near_depth: usize, found: &mut Vec<usize>) {
        let elsewhere =
            |&(_, run): &(u64, usize)| (self.problem.entries[run].wrap != head.wrap).then_some(run);
        for (index, runs) in self.lanes.iter().enumerate() {
            let depth = if index / 2 == lane(head) / 2 { near_depth } else { 1 };
            found.extend(runs.range(key(head, 0)..).filter_map(elsewhere).take(depth));
            found.extend(runs.range(..key(head, 0)).rev().filter_map(elsewhere).take(depth));
        }
    }
}

/// Shortest locate time first: always the cheapest run that is still unread.
pub(crate) fn greedy(problem: &Problem) -> Vec<usize> {
    let entries = &problem.entries;
    let mut index = Index::new(problem);
    let mut unread: BTreeSet<usize> = (0..entries.len()).collect();
    let (mut order, mut found, mut at) = (Vec::new(), Vec::new(), problem.home());
    loop {
        let head = &problem.exits[at];
        let own_wrap = entries.partition_point(|entry| entry.wrap < head.wrap)
            ..entries.partition_point(|entry| entry.wrap <= head.wrap);
        found.extend(unread.range(own_wrap.end..).next());
        found.extend(unread.range(own_wrap));
        index.beside(head, 1, &mut found);
        let priced = found.drain(..).map(|run| (problem.cost_s(at, run), run));
        let Some((_, run)) = priced.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1))) else {
            return order;
        };
        unread.remove(&run);
        index.lanes[lane(&entries[run])].remove(&key(&entries[run], run));
        order.push(run);
        at = run;
    }
}

/// For each node, the successors worth trying. They include the ascending and the `greedy` tours.
pub(crate) fn candidates(problem: &Problem, greedy: &[usize]) -> Vec<Vec<usize>> {
    let index = Index::new(problem);
    let mut lists = vec![Vec::new(); problem.nodes()];
    for (from, to) in problem.edges(greedy) {
        let (head, list) = (&problem.exits[from], &mut lists[from]);
        let next = problem.entries.partition_point(|entry| entry.block < head.block);
        list.extend([to, (from + 1) % problem.nodes(), problem.home()]);
        list.extend(
            next.saturating_sub(BLOCK_ORDER_DEPTH)..problem.home().min(next + BLOCK_ORDER_DEPTH),
        );
        index.beside(head, NEAR_LANE_DEPTH, list);
        list.retain(|&to| to != from);
        list.sort_unstable();
        list.dedup();
    }
    lists
}
