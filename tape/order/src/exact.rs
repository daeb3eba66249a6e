//! The best order of a few runs, by Held and Karp's dynamic programme over subsets.

use crate::problem::Problem;

/// Time and memory double with each run; twelve take under a millisecond.
pub(crate) const MAX_RUNS: usize = 12;

pub(crate) fn solve(problem: &Problem) -> Vec<usize> {
    let (nodes, home) = (problem.nodes(), problem.home());
    let cost_s: Vec<f64> =
        (0..nodes * nodes).map(|edge| problem.cost_s(edge / nodes, edge % nodes)).collect();
    // At `unread * nodes + from`: the least time to read that set and rewind, and the next node.
    let mut best: Vec<(f64, usize)> = Vec::with_capacity(nodes << home);
    best.extend((0..nodes).map(|from| (cost_s[from * nodes + home], home)));
    for unread in 1..1_usize << home {
        for from in 0..nodes {
            let mut choice = (f64::INFINITY, unread.trailing_zeros() as usize);
            let mut options = if unread & (1 << from) == 0 { unread } else { 0 };
            while options != 0 {
                let to = options.trailing_zeros() as usize;
                options &= options - 1;
                let total_s = cost_s[from * nodes + to] + best[(unread ^ (1 << to)) * nodes + to].0;
                if total_s < choice.0 {
                    choice = (total_s, to);
                }
            }
            best.push(choice);
        }
    }
    let (mut unread, mut at) = ((1 << home) - 1, home);
    let mut order = Vec::with_capacity(home);
    while unread != 0 {
        at = best[unread * nodes + at].1;
        unread ^= 1 << at;
        order.push(at);
    }
    order
}
