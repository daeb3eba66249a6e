//! How late each job with a deadline can start.
//!
//! Jobs are laid on the drives backwards from the last deadline, each as late as it will go. A
//! crowd of deadlines thus pushes its first jobs early enough for all of them to fit.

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

/// A wave that is out with the node.
#[derive(Clone, Debug)]
pub(crate) struct Booking {
    pub cartridges: Vec<CartridgeId>,
    pub end_s: f64,
    /// A write or maintenance that will not make way for urgent work in time.
    pub is_long: bool,
}

impl Booking {
    pub fn width(&self, drives: usize) -> usize {
        self.cartridges.len().min(drives)
    }
}

/// The time on one drive that is still open.
#[derive(Clone, Copy)]
struct Window {
    from_s: f64,
    until_s: f64,
}

/// The start of every job that has a deadline, but for `except`. One that does not fit gets `now_s`.
pub(crate) fn latest_starts<'a>(
    queue: &Queue,
    now_s: f64,
    drives: usize,
    bookings: impl Iterator<Item = &'a Booking>,
    except: Option<JobId>,
) -> BTreeMap<JobId, f64> {
    let mut windows = vec![Window { from_s: now_s, until_s: f64::INFINITY }; drives];
    let mut back_s = BTreeMap::new();
    for booking in bookings {
        back_s.extend(booking.cartridges.iter().map(|&cartridge| (cartridge, booking.end_s)));
        windows.sort_by(|a, b| a.from_s.total_cmp(&b.from_s));
        for window in &mut windows[..booking.width(drives)] {
            window.from_s += (booking.end_s - now_s).max(MARGIN_S);
        }
    }
    let mut jobs: Vec<(JobId, &Job)> = (queue.jobs.iter().map(|(&id, job)| (id, job)))
        .filter(|&(id, job)| job.claim.deadline_s.is_finite() && Some(id) != except)
        .collect();
    jobs.sort_by(|a, b| b.1.claim.deadline_s.total_cmp(&a.1.claim.deadline_s));
    // Only a private job or a write can want a cartridge that another job wants.
    let mut wanted_s: BTreeMap<CartridgeId, f64> = BTreeMap::new();
    let lay = |(id, job): (JobId, &Job)| {
        let length_s = job.elapsed_s(drives, &queue.prices) * STRETCH;
        let rivals_s = job.cartridges().filter_map(|cartridge| wanted_s.get(&cartridge).copied());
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
        let mut ready_s = now_s;
        for window in &mut windows[..width] {
            window.until_s = start_s;
            ready_s = ready_s.max(window.from_s);
        }
        for cartridge in job.cartridges() {
            wanted_s.insert(cartridge, start_s);
            ready_s = ready_s.max(back_s.get(&cartridge).copied().unwrap_or(now_s));
        }
        (id, if start_s < ready_s { now_s } else { start_s })
    };
    jobs.into_iter().map(lay).collect()
}
