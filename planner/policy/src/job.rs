//! Work that waits to go out as one wave.

use std::collections::BTreeMap;

use crate::{CartridgeId, Chosen, Extent, Lane, RequestId, load::Load, plant::Prices};

pub(crate) type JobId = u64;

/// Leaving reads behind may cost a mount, and prices are too rough to justify that for less.
const LEAST_SAVING_S: f64 = 120.0;

/// A read that has not been issued.
#[derive(Debug)]
pub(crate) struct Pending {
    pub chosen: Chosen,
    pub options: Vec<Vec<Extent>>,
    pub claim: Claim,
}

impl Pending {
    pub fn extents(&self) -> &[Extent] {
        self.options.get(self.chosen.option).map_or(&[], Vec::as_slice)
    }
}

/// The most pressing needs among some work. A time is infinite where there is no such need.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub arrived_s: f64,
    pub urgent_since_s: f64,
    pub prompt_since_s: f64,
    pub deadline_s: f64,
}

impl Claim {
    const NONE: Self = Self {
        arrived_s: f64::INFINITY,
        urgent_since_s: f64::INFINITY,
        prompt_since_s: f64::INFINITY,
        deadline_s: f64::INFINITY,
    };
    /// Even a deadline that never comes does not leave its work waiting for ever.
    const LONGEST_WAIT_S: f64 = 30.0 * 86_400.0;

    pub fn new(now_s: f64, lane: Lane) -> Self {
        let plain = Self { arrived_s: now_s, ..Self::NONE };
        match lane {
            Lane::Urgent => Self { urgent_since_s: now_s, ..plain },
            Lane::Prompt => Self { prompt_since_s: now_s, ..plain },
            Lane::Deadline(by_s) => {
                Self { deadline_s: by_s.min(now_s + Self::LONGEST_WAIT_S), ..plain }
            }
            Lane::Maintenance => plain,
        }
    }

    fn join(&mut self, other: &Self) {
        self.arrived_s = self.arrived_s.min(other.arrived_s);
        self.urgent_since_s = self.urgent_since_s.min(other.urgent_since_s);
        self.prompt_since_s = self.prompt_since_s.min(other.prompt_since_s);
        self.deadline_s = self.deadline_s.min(other.deadline_s);
    }

    pub fn is_urgent(&self) -> bool {
        self.urgent_since_s.is_finite()
    }

    pub fn is_maintenance(&self) -> bool {
        self.urgent_since_s.min(self.prompt_since_s).min(self.deadline_s).is_infinite()
    }
}

#[derive(Debug)]
pub(crate) enum Kind {
    /// Recalls from any requests. A cartridge is in at most one such job.
    Shared,
    /// One request's reads, and those that follow them in waves of their own, last first.
    Private {
        later: Vec<Vec<Pending>>,
    },
    Write {
        request: RequestId,
        bytes_each: u64,
    },
}

#[derive(Debug)]
pub(crate) struct Job {
    pub kind: Kind,
    pub claim: Claim,
    pub reads: Vec<Pending>,
    pub loads: BTreeMap<CartridgeId, Load>,
}

impl Job {
    pub fn new(kind: Kind, reads: Vec<Pending>, prices: &Prices) -> Self {
        let mut job = Self { kind, claim: Claim::NONE, reads: Vec::new(), loads: BTreeMap::new() };
        reads.into_iter().for_each(|read| job.add(read, prices));
        job
    }

    pub fn add(&mut self, read: Pending, prices: &Prices) {
        self.count(&read, prices);
        self.reads.push(read);
    }

    fn count(&mut self, read: &Pending, prices: &Prices) {
        for extent in read.extents() {
            self.loads.entry(extent.cartridge).or_default().add(&extent.blocks, prices);
        }
        self.claim.join(&read.claim);
    }

    /// The loads of separate mounts for a shared job's deadlines, earliest first. Deadlines that
    /// are too close for a mount to fit between them go together. Empty if it had better stay whole.
    pub fn by_deadline(&self, prices: &Prices) -> Vec<Self> {
        let has_deadline = |read: &&Pending| read.claim.deadline_s.is_finite();
        let mut reads: Vec<&Pending> = match self.kind {
            Kind::Shared => self.reads.iter().filter(has_deadline).collect(),
            _ => Vec::new(),
        };
        reads.sort_by(|a, b| a.claim.deadline_s.total_cmp(&b.claim.deadline_s));
        let part = |reads: &[&Pending]| {
            let mut part = Self::new(Kind::Shared, Vec::new(), prices);
            reads.iter().for_each(|read| part.count(read, prices));
            part
        };
        let parts = reads.chunk_by(|a, b| b.claim.deadline_s - a.claim.deadline_s < prices.visit_s);
        let parts: Vec<Self> = parts.map(part).collect();
        let saved_s = |first: &Self| self.elapsed_s(1, prices) - first.elapsed_s(1, prices);
        if parts.first().is_some_and(|first| saved_s(first) > LEAST_SAVING_S) {
            parts
        } else {
            vec![]
        }
    }

    pub fn cartridges(&self) -> impl Iterator<Item = CartridgeId> {
        self.loads.keys().copied()
    }

    /// How many drives it would use at once.
    pub fn width(&self, drives: usize) -> usize {
        self.loads.len().min(drives)
    }

    /// Whether it must make way for urgent work. A recall is never broken off.
    pub fn yields(&self) -> bool {
        self.claim.is_maintenance() || matches!(self.kind, Kind::Write { .. })
    }

    /// How long it would keep this many drives.
    pub fn elapsed_s(&self, drives: usize, prices: &Prices) -> f64 {
        let (width, drives) = (self.loads.len(), drives.max(1));
        if let Kind::Write { bytes_each, .. } = self.kind {
            return width.div_ceil(drives) as f64 * prices.write_s(bytes_each);
        }
        let mounts_s = self.loads.values().map(|load| load.drive_s(prices));
        let (sum_s, longest_s) = mounts_s.fold((0.0, 0.0), |(sum, max), s| (sum + s, s.max(max)));
        // Graham's bound for list scheduling.
        if width <= drives { longest_s } else { longest_s + (sum_s - longest_s) / drives as f64 }
    }
}
