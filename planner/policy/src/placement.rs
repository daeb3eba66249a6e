//! Chooses what the next pass writes, and on which cartridge of the cohort.
//!
//! Parity is as long as the longest run, so even runs waste the least tape. A group that lies whole
//! on one cartridge is recalled with one mount. A pass keeps groups whole when that leaves its runs
//! nearly even, and otherwise cuts as few as it can.

use std::cmp::Reverse;

/// Whole groups may make the longest run this much longer than the mean, and parity with it.
const MAX_UNEVENNESS: f64 = 1.125;
/// Rather than cut a group, a pass shrinks to as little as this part of its usual size.
const LEAST_PASS_DIVISOR: u64 = 4;
/// How many of its newest groups a pass may leave for the next, for each run.
const DEFERRALS_PER_RUN: usize = 2;

/// Data that will be read together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Group {
    pub id: u64,
    /// Staged, and not yet in a pass.
    pub bytes: u64,
    /// Its producers are still sending.
    pub open: bool,
    /// It must start for tape by then. A caller who is waiting gives the present.
    pub due_s: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Backlog<'a> {
    pub now_s: f64,
    /// Oldest first.
    pub groups: &'a [Group],
    pub k: usize,
    pub stage_bytes: u64,
    /// On the open cohort's k data cartridges.
    pub slot_used_bytes: &'a [u64],
    /// From [`Scheduler::max_run_bytes`](crate::Scheduler::max_run_bytes).
    pub max_run_bytes: u64,
    /// A group can be cut only about this finely.
    pub grain_bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    Wait {
        until_s: Option<f64>,
    },
    /// One run for each data cartridge, each in writing order. A run may be empty.
    Pass {
        runs: Vec<Vec<Share>>,
    },
}

/// The next bytes from the front of a group. Shares are taken run by run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub group: u64,
    pub bytes: u64,
}

/// Call this whenever staged data or the time changes and no pass is being written.
pub fn place(backlog: &Backlog) -> Placement {
    let limits = Limits::new(backlog);
    let groups = || backlog.groups.iter().filter(|group| group.bytes > 0);
    let is_due = |group: &&Group| group.due_s.is_some_and(|due_s| due_s <= backlog.now_s);
    let staged_bytes: u64 = groups().map(|g| g.bytes.next_multiple_of(limits.grain_bytes)).sum();
    let is_pressed = staged_bytes >= backlog.stage_bytes / 2 && staged_bytes > 0;
    let closed_bytes: u64 = groups().filter(|group| !group.open).map(|group| group.bytes).sum();
    if !is_pressed && closed_bytes < limits.usual_bytes && !groups().any(|group| is_due(&group)) {
        return Placement::Wait { until_s: groups().filter_map(|g| g.due_s).reduce(f64::min) };
    }

    let mut pass = Selection::default();
    let mut due: Vec<&Group> = groups().filter(is_due).collect();
    due.sort_by(|a, b| a.due_s.partial_cmp(&b.due_s).unwrap_or(std::cmp::Ordering::Equal));
    due.into_iter().for_each(|group| pass.take(group, limits.most_bytes));
    let due_shares = pass.shares.len();
    let least_bytes = limits.usual_bytes.div_ceil(LEAST_PASS_DIVISOR);
    let (mut open, closed): (Vec<&Group>, Vec<&Group>) =
        groups().filter(|group| !is_due(group)).partition(|group| group.open);
    for group in closed {
        let fits = pass.bytes + group.bytes <= limits.most_bytes;
        if pass.bytes >= limits.usual_bytes || !fits && pass.bytes >= least_bytes {
            break;
        }
        pass.take(group, limits.most_bytes);
    }
    if is_pressed && pass.bytes < least_bytes {
        // The largest go first, so that the fewest are parted from what is still to come.
        open.sort_by_key(|group| Reverse(group.bytes));
        open.into_iter().for_each(|group| pass.take(group, limits.usual_bytes));
    }

    let mut runs =
        if pass.bytes < limits.k as u64 * limits.grain_bytes && pass.bytes <= limits.run_bytes {
            vec![pass.shares]
        } else {
            let counts = (due_shares.max(1)..=pass.shares.len()).rev().map(|n| &pass.shares[..n]);
            counts
                .take(1 + DEFERRALS_PER_RUN * limits.k)
                .filter(|shares| bytes(shares) >= least_bytes.min(pass.bytes))
                .find_map(|shares| whole(shares, &limits))
                .unwrap_or_else(|| cut(&pass.shares, &limits))
        };
    runs.resize(limits.k, Vec::new());
    Placement::Pass { runs: longest_to_least_used(runs, backlog.slot_used_bytes) }
}

struct Limits {
    k: usize,
    grain_bytes: u64,
    run_bytes: u64,
    most_bytes: u64,
    /// Half the stage, so that the next pass fills the other half meanwhile.
    usual_bytes: u64,
}

impl Limits {
    fn new(backlog: &Backlog) -> Self {
        let (k, grain_bytes) = (backlog.k.max(1), backlog.grain_bytes.max(1));
        let in_grains = |bytes: u64| (bytes / grain_bytes).max(1) * grain_bytes;
        let run_bytes = in_grains(backlog.max_run_bytes);
        let most_bytes = run_bytes.saturating_mul(k as u64);
        let usual_bytes = in_grains(backlog.stage_bytes / 2).min(most_bytes);
        Self { k, grain_bytes, run_bytes, most_bytes, usual_bytes }
    }
}

#[derive(Default)]
struct Selection {
    shares: Vec<Share>,
    bytes: u64,
}

impl Selection {
    /// As much of a group as keeps the pass within `limit_bytes`.
    fn take(&mut self, group: &Group, limit_bytes: u64) {
        let bytes = group.bytes.min(limit_bytes.saturating_sub(self.bytes));
        if bytes > 0 {
            self.shares.push(Share { group: group.id, bytes });
            self.bytes += bytes;
        }
    }
}

fn bytes(shares: &[Share]) -> u64 {
    shares.iter().map(|share| share.bytes).sum()
}

/// Each share, largest first, joins the shortest run. None if the runs come out too uneven.
fn whole(shares: &[Share], limits: &Limits) -> Option<Vec<Vec<Share>>> {
    let mut by_size: Vec<usize> = (0..shares.len()).collect();
    by_size.sort_by_key(|&share| Reverse(shares[share].bytes));
    let (mut lengths, mut run_of) = (vec![0; limits.k], vec![0; shares.len()]);
    for share in by_size {
        run_of[share] = (0..limits.k).min_by_key(|&run| lengths[run])?;
        lengths[run_of[share]] += shares[share].bytes;
    }
    let longest = lengths.into_iter().max()?;
    let mean = bytes(shares) as f64 / limits.k as f64;
    if longest > limits.run_bytes || longest as f64 > mean * MAX_UNEVENNESS {
        return None;
    }
    let mut runs = vec![Vec::new(); limits.k];
    shares.iter().zip(run_of).for_each(|(share, run)| runs[run].push(*share));
    Some(runs)
}

/// Lays the shares end to end and cuts them into k even runs, which parts at most k - 1 groups.
fn cut(shares: &[Share], limits: &Limits) -> Vec<Vec<Share>> {
    let mut rest: Vec<Share> = shares.iter().rev().copied().collect();
    let run = |runs_left: u64| {
        let even_bytes = bytes(&rest).div_ceil(runs_left);
        let mut room_bytes = even_bytes.next_multiple_of(limits.grain_bytes);
        let mut run = Vec::new();
        while room_bytes > 0
            && let Some(share) = rest.last_mut()
        {
            let bytes = share.bytes.min(room_bytes);
            run.push(Share { bytes, ..*share });
            room_bytes -= bytes;
            share.bytes -= bytes;
            rest.pop_if(|share| share.bytes == 0);
        }
        run
    };
    (1..=limits.k as u64).rev().map(run).collect()
}

/// Keeps the cartridges of a cohort level, so that they fill together.
fn longest_to_least_used(mut runs: Vec<Vec<Share>>, used_bytes: &[u64]) -> Vec<Vec<Share>> {
    let mut slots: Vec<usize> = (0..runs.len()).collect();
    slots.sort_by_key(|&slot| used_bytes.get(slot).copied().unwrap_or(0));
    runs.sort_by_key(|run| Reverse(bytes(run)));
    let mut placed = vec![Vec::new(); runs.len()];
    slots.into_iter().zip(runs).for_each(|(slot, run)| placed[slot] = run);
    placed
}
