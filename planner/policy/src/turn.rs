//! Whose turn it is for a free drive.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    CartridgeId, WaveId, YIELD_S,
    job::{Job, JobId},
    queue::Queue,
    timetable::{Booking, Calendar},
};

/// A plain request competes with deadlines as if its own were this far from its arrival.
const PROMPT_PATIENCE_S: f64 = 4.0 * 3600.0;
/// After this many urgent waves in a row, overdue work gets one turn.
const MAX_URGENT_STREAK: usize = 16;

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Urgent,
    /// Maintenance that is far behind its share.
    Arrears,
    /// It must start now to meet its deadline.
    Due,
    /// Maintenance that is behind its share.
    Owed,
    /// A plain request that has let late arrivals pass for long enough.
    Passed,
    /// Its cartridges are already in drives.
    Mounted,
    Prompt,
    SpareMounted,
    /// Maintenance that has had its share.
    Spare,
}

/// The state of the plant, as far as the choice depends on it.
pub(crate) struct Turn<'a> {
    pub now_s: f64,
    pub drives: usize,
    pub free_drives: usize,
    pub queue: &'a Queue,
    pub running: &'a BTreeMap<WaveId, Booking>,
    pub idle: BTreeSet<CartridgeId>,
    /// Drive time that maintenance is owed.
    pub credit_s: f64,
    pub urgent_streak: usize,
}

pub(crate) enum Verdict {
    Start { job: JobId, is_split: bool },
    Wait { until_s: Option<f64> },
}

impl Turn<'_> {
    pub fn decide(&self) -> Verdict {
        let timetable = |more: Option<&Booking>, except| {
            let bookings = self.running.values().chain(more);
            Calendar::new(self.queue, self.now_s, self.drives, bookings).timetable(except)
        };
        let plan = timetable(None, None);
        let Some((rank, id)) = self.first(&plan.starts_s, None) else {
            let patience_s = self.queue.jobs.values().filter(|job| job.yields());
            let patience_s = patience_s.map(|job| job.claim.arrived_s + YIELD_S);
            let times_s = plan.starts_s.into_values().chain(patience_s);
            return Verdict::Wait { until_s: times_s.filter(|&s| s > self.now_s).reduce(f64::min) };
        };
        let start = |job| Verdict::Start { job, is_split: plan.is_split };
        if rank <= Rank::Arrears {
            return start(id);
        }
        // Nothing is broken off, so look at what this job would do to the deadlines of others.
        let after = timetable(Some(&self.booking(&self.queue.jobs[&id])), Some(id));
        let by_s = |id| Self::by_s(&self.queue.jobs[&id]);
        match self.first(&after.starts_s, Some(id)) {
            Some((Rank::Due, squeezed)) if by_s(squeezed) < by_s(id) => start(squeezed),
            _ => start(id),
        }
    }

    pub fn booking(&self, job: &Job) -> Booking {
        let elapsed_s = job.elapsed_s(self.free_drives, &self.queue.prices);
        Booking {
            cartridges: job.cartridges().collect(),
            start_s: self.now_s,
            end_s: self.now_s + elapsed_s,
            is_maintenance: job.claim.is_maintenance(),
            is_recall: !job.yields(),
            is_long: job.yields() && elapsed_s > YIELD_S,
        }
    }

    fn by_s(job: &Job) -> f64 {
        job.claim.deadline_s.min(job.claim.prompt_since_s + PROMPT_PATIENCE_S)
    }

    /// The foremost job that can start.
    fn first(
        &self,
        starts_s: &BTreeMap<JobId, f64>,
        except: Option<JobId>,
    ) -> Option<(Rank, JobId)> {
        let rank = |(&id, job): (&JobId, &Job)| {
            let is_due = starts_s.get(&id).is_some_and(|&start_s| start_s <= self.now_s);
            let (rank, key_s) = self.rank(job, is_due).filter(|_| Some(id) != except)?;
            Some((rank, key_s, id))
        };
        let mut ranked: Vec<(Rank, f64, JobId)> = self.queue.jobs.iter().filter_map(rank).collect();
        let is_deferred = |rank| rank == Rank::Urgent && self.urgent_streak >= MAX_URGENT_STREAK;
        let place = |rank| if is_deferred(rank) { (Rank::Due, 1) } else { (rank, 0) };
        ranked.sort_by(|a, b| place(a.0).cmp(&place(b.0)).then(a.1.total_cmp(&b.1)));
        let mut taken: BTreeSet<CartridgeId> =
            self.running.values().flat_map(|wave| wave.cartridges.iter().copied()).collect();
        let mut is_draining = false;
        for (rank, _, id) in ranked {
            let job = &self.queue.jobs[&id];
            if is_draining && job.yields() {
                continue;
            }
            if !job.cartridges().any(|cartridge| taken.contains(&cartridge)) {
                if self.admits(job, rank) {
                    return Some((rank, id));
                }
                // It needs several drives at once, which other writes must not keep taking.
                is_draining |= rank <= Rank::Passed && job.width(self.drives) == self.drives;
            }
            // Otherwise a job with several cartridges might never find them all free at once.
            if rank <= Rank::Passed && !self.running.is_empty() {
                taken.extend(job.cartridges());
            }
        }
        None
    }

    /// A job's rank and its place within it, or none if it would rather wait.
    fn rank(&self, job: &Job, is_due: bool) -> Option<(Rank, f64)> {
        let claim = &job.claim;
        let is_mounted = job.cartridges().all(|cartridge| self.idle.contains(&cartridge));
        let waited_s = self.now_s - claim.prompt_since_s;
        Some(if claim.is_urgent() {
            (Rank::Urgent, claim.urgent_since_s)
        } else if claim.is_maintenance() {
            let rank = match self.credit_s / YIELD_S {
                3.0.. => Rank::Arrears,
                1.0.. => Rank::Owed,
                _ if is_mounted => Rank::SpareMounted,
                _ => Rank::Spare,
            };
            (rank, claim.arrived_s - if is_mounted { PROMPT_PATIENCE_S } else { 0.0 })
        } else if is_due || waited_s >= PROMPT_PATIENCE_S {
            (Rank::Due, Self::by_s(job))
        } else if waited_s >= YIELD_S {
            (Rank::Passed, claim.prompt_since_s)
        } else if is_mounted {
            (Rank::Mounted, Self::by_s(job))
        } else if claim.prompt_since_s.is_finite() {
            (Rank::Prompt, claim.prompt_since_s)
        } else {
            return None;
        })
    }

    /// Keeps one drive from spare maintenance, for plain recalls, and one from long work.
    fn admits(&self, job: &Job, rank: Rank) -> bool {
        if self.running.is_empty() || rank == Rank::Urgent {
            return true;
        }
        let width = job.width(self.drives);
        if rank >= Rank::SpareMounted && width >= self.free_drives {
            return false;
        }
        let long = self.running.values().filter(|wave| wave.is_long);
        let long_drives: usize = long.map(|wave| wave.width(self.drives)).sum();
        // A job as wide as the plant is short only on every drive, which recalls may never leave it.
        let has_waited = self.now_s >= job.claim.arrived_s + YIELD_S
            && long_drives == 0
            && self.running.values().any(|wave| wave.is_recall);
        long_drives + width < self.drives || has_waited || !self.booking(job).is_long
    }
}
