//! How late each job with a deadline can start.
//!
//! Jobs are laid on the drives backwards from the last deadline, each as late as it will go. A
//! crowd of deadlines thus pushes its first jobs early enough for all of them to fit. If they do
//! not fit, and fit better when reads with later deadlines get mounts of their own, those stay behind.

use std::collections::BTreeMap;

use crate::{
    CartridgeId,
    job::{Job, JobId},
    queue::Queue,
};

/// Covers a queue for the robot, a retry, and reads that join just before the start.
const MARGIN_S: f64 = 60.0;
/// Covers a drive that is slower than its model.
const STRETCH: f64 = 1.05;
/// Trying separate mounts prices every read again, at about 0.3 us each.
const MAX_REPRICED_READS: usize = 100_000;

/// A wave that is out with the node.
#[derive(Clone, Debug)]
pub(crate) struct Booking {
    pub cartridges: Vec<CartridgeId>,
    pub start_s: f64,
    pub end_s: f64,
    pub is_maintenance: bool,
    pub is_recall: bool,
    /// A write or maintenance that will not make way for urgent work in time.
    pub is_long: bool,
}

impl Booking {
    pub fn width(&self, drives: usize) -> usize {
        self.cartridges.len().min(drives)
    }
}

pub(crate) struct Timetable {
    /// A job that does not fit starts now.
    pub starts_s: BTreeMap<JobId, f64>,
    /// Each job is to take only the reads that its first deadline concerns.
    pub is_split: bool,
    /// How much more time the job that fits worst would need.
    shortfall_s: f64,
}

/// The time on one drive that is still open.
#[derive(Clone, Copy)]
struct Window {
    from_s: f64,
    until_s: f64,
}

/// What is taken already.
pub(crate) struct Calendar<'a> {
    queue: &'a Queue,
    now_s: f64,
    windows: Vec<Window>,
    /// When each busy cartridge comes free.
    back_s: BTreeMap<CartridgeId, f64>,
}

impl<'a> Calendar<'a> {
    pub fn new<'b>(
        queue: &'a Queue,
        now_s: f64,
        drives: usize,
        bookings: impl Iterator<Item = &'b Booking>,
    ) -> Self {
        let mut windows = vec![Window { from_s: now_s, until_s: f64::INFINITY }; drives];
        let mut back_s = BTreeMap::new();
        for booking in bookings {
            back_s.extend(booking.cartridges.iter().map(|&cartridge| (cartridge, booking.end_s)));
            windows.sort_by(|a, b| a.from_s.total_cmp(&b.from_s));
            for window in &mut windows[..booking.width(drives)] {
                window.from_s += (booking.end_s - now_s).max(MARGIN_S);
            }
        }
        Self { queue, now_s, windows, back_s }
    }

    /// Of every job that has a deadline, but for `except`.
    pub fn timetable(&self, except: Option<JobId>) -> Timetable {
        let jobs: Vec<(JobId, &Job)> = (self.queue.jobs.iter().map(|(&id, job)| (id, job)))
            .filter(|&(id, job)| job.claim.deadline_s.is_finite() && Some(id) != except)
            .collect();
        let whole = self.lay(jobs.clone());
        let reads: usize = jobs.iter().map(|(_, job)| job.reads.len()).sum();
        if whole.shortfall_s == 0.0 || reads > MAX_REPRICED_READS {
            return whole;
        }
        let parts: Vec<Vec<Job>> =
            jobs.iter().map(|(_, job)| job.by_deadline(&self.queue.prices)).collect();
        let mut mounts = Vec::new();
        for (&(id, job), parts) in jobs.iter().zip(&parts) {
            mounts.extend(parts.iter().chain(parts.is_empty().then_some(job)).map(|job| (id, job)));
        }
        let mut split = self.lay(mounts);
        if split.shortfall_s >= whole.shortfall_s {
            return whole;
        }
        // Waiting for the later starts of smaller jobs would keep the whole ones from ever fitting.
        for (start_s, whole_s) in split.starts_s.values_mut().zip(whole.starts_s.into_values()) {
            *start_s = start_s.min(whole_s);
        }
        Timetable { is_split: true, ..split }
    }

    fn lay(&self, mut jobs: Vec<(JobId, &Job)>) -> Timetable {
        jobs.sort_by(|a, b| b.1.claim.deadline_s.total_cmp(&a.1.claim.deadline_s));
        let (mut windows, drives) = (self.windows.clone(), self.windows.len());
        let mut wanted_s: BTreeMap<CartridgeId, f64> = BTreeMap::new();
        let mut timetable =
            Timetable { starts_s: BTreeMap::new(), is_split: false, shortfall_s: 0.0 };
        for (id, job) in jobs {
            let length_s = job.elapsed_s(drives, &self.queue.prices) * STRETCH;
            let rivals_s = job.cartridges().filter_map(|id| wanted_s.get(&id).copied());
            let by_s = rivals_s.fold(job.claim.deadline_s - MARGIN_S, f64::min);
            let start_in = |window: &Window| by_s.min(window.until_s) - length_s;
            // Those that fit come first, the latest start and then the tightest fit foremost.
            let merit = |window: &Window| match start_in(window) {
                start_s if start_s >= window.from_s => (true, start_s, -window.until_s),
                start_s => (false, start_s - window.from_s, 0.0),
            };
            let width = job.width(drives).max(1);
            windows.select_nth_unstable_by(width - 1, |a, b| {
                let (a, b) = (merit(a), merit(b));
                b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)).then(b.2.total_cmp(&a.2))
            });
            let start_s = windows[..width].iter().map(start_in).fold(f64::INFINITY, f64::min);
            let mut ready_s = self.now_s;
            for window in &mut windows[..width] {
                window.until_s = start_s;
                ready_s = ready_s.max(window.from_s);
            }
            for cartridge in job.cartridges() {
                wanted_s.insert(cartridge, start_s);
                ready_s = ready_s.max(self.back_s.get(&cartridge).copied().unwrap_or(ready_s));
            }
            timetable.shortfall_s = timetable.shortfall_s.max(ready_s - start_s - MARGIN_S);
            let first_s = timetable.starts_s.entry(id).or_insert(start_s);
            *first_s = first_s.min(if start_s < ready_s { self.now_s } else { start_s });
        }
        timetable
    }
}
