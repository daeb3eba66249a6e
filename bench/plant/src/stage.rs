//! Data on its way to tape, and the two ways of turning it into passes.

use std::collections::VecDeque;

use entail_policy::{Backlog, Group, Placement, Share, place};

use crate::profile::STAGE_BYTES;

/// The default code is 2+1.
pub const K: usize = 2;
const GRAIN_BYTES: u64 = 1 << 20;

/// The groups that have data staged or still to come, oldest first.
#[derive(Default)]
pub struct Stage {
    groups: Vec<Group>,
    /// For each group, what is left of each arrival.
    arrivals: Vec<VecDeque<Arrival>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub request: usize,
    pub bytes: u64,
    pub due_s: Option<f64>,
}

impl Stage {
    pub fn add(&mut self, id: u64, arrival: Arrival, is_last: bool) {
        let at = self.groups.iter().position(|group| group.id == id).unwrap_or_else(|| {
            self.groups.push(Group { id, bytes: 0, open: true, due_s: None });
            self.arrivals.push(VecDeque::new());
            self.groups.len() - 1
        });
        let group = &mut self.groups[at];
        *group = Group {
            bytes: group.bytes + arrival.bytes,
            open: !is_last,
            due_s: group.due_s.or(arrival.due_s),
            id,
        };
        self.arrivals[at].push_back(arrival);
    }

    /// The product's placement.
    pub fn place(&self, now_s: f64, slot_used_bytes: &[u64], max_run_bytes: u64) -> Placement {
        place(&Backlog {
            now_s,
            groups: &self.groups,
            k: K,
            stage_bytes: STAGE_BYTES,
            slot_used_bytes,
            max_run_bytes,
            grain_bytes: GRAIN_BYTES,
        })
    }

    /// The baselines' placement: everything as one run, once it is due or fills half the stage.
    pub fn all_at_once(&self, now_s: f64) -> Placement {
        let staged = self.groups.iter().filter(|group| group.bytes > 0);
        let until_s = staged.clone().filter_map(|group| group.due_s).reduce(f64::min);
        let bytes: u64 = staged.clone().map(|group| group.bytes).sum();
        if bytes < STAGE_BYTES / 2 && until_s.is_none_or(|due_s| due_s > now_s) {
            return Placement::Wait { until_s };
        }
        let run = staged.map(|group| Share { group: group.id, bytes: group.bytes }).collect();
        Placement::Pass { runs: vec![run] }
    }

    /// Takes a share out, and returns the requests whose last byte was in it.
    pub fn take(&mut self, share: &Share) -> Vec<usize> {
        let at = self.groups.iter().position(|group| group.id == share.group);
        let at = at.expect("a share is of a staged group");
        let (group, arrivals) = (&mut self.groups[at], &mut self.arrivals[at]);
        let (mut left_bytes, mut completed) = (share.bytes, Vec::new());
        while let Some(arrival) = arrivals.pop_front_if(|arrival| arrival.bytes <= left_bytes) {
            left_bytes -= arrival.bytes;
            completed.push(arrival.request);
        }
        if let Some(arrival) = arrivals.front_mut() {
            arrival.bytes -= left_bytes;
        }
        group.bytes -= share.bytes;
        group.due_s = arrivals.front().and_then(|arrival| arrival.due_s);
        if group.bytes == 0 && !group.open {
            self.groups.remove(at);
            self.arrivals.remove(at);
        }
        completed
    }
}

pub fn run_bytes(run: &[Share]) -> u64 {
    run.iter().map(|share| share.bytes).sum()
}
