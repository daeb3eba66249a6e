//! How long the scheduler takes over a very large backlog.

use std::{fmt, time::Duration};

use entail_policy::{Action, Extent, Lane, Read, Scheduler};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

use crate::{
    archive::{OBJECT_BYTES, filled_bytes},
    profile::Site,
    summary::verdict,
    workload::{DEADLINE_S, HOUR_S},
};

const REQUESTS: u64 = 1_000_000;
const CARTRIDGES: u32 = 10_000;
const TARGET_S: f64 = 5.0;
/// Enough later waves to time, on a kernel that counts CPU time in ticks.
const LATER_WAVES: u32 = 100;

#[derive(Serialize)]
pub struct Planning {
    requests: u64,
    cartridges: u32,
    /// Filing every request, timetabling every cartridge and filling the drives.
    cpu_s: f64,
    /// Planning again when a wave ends.
    later_wave_cpu_s: f64,
}

/// This thread's time on a core, which other work on the machine does not lengthen.
fn cpu_s() -> f64 {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default().as_secs_f64()
}

pub fn measure(site: &Site) -> Planning {
    let mut random = ChaCha8Rng::seed_from_u64(site.seed);
    let (objects, length) = (filled_bytes(site) / OBJECT_BYTES, OBJECT_BYTES / site.block_bytes);
    let mut scheduler = Scheduler::new(site.plant());
    let started_s = cpu_s();
    for request in 0..REQUESTS {
        let start = random.random_range(0..objects) * length;
        let cartridge = random.random_range(0..CARTRIDGES);
        let options = vec![vec![Extent { cartridge, blocks: start..start + length }]];
        let lane = Lane::Deadline(DEADLINE_S + random.random_range(0.0..24.0 * HOUR_S));
        scheduler.read(0.0, request, lane, vec![Read { options }], false);
    }
    let mut actions = scheduler.poll(0.0);
    let planned_s = cpu_s();
    let mut ended = 0;
    while ended < LATER_WAVES
        && let Some(action) = actions.pop()
    {
        if let Action::Read { wave, .. } = action {
            ended += 1;
            scheduler.finished(ended.into(), wave);
            actions.extend(scheduler.poll(ended.into()));
        }
    }
    Planning {
        requests: REQUESTS,
        cartridges: CARTRIDGES,
        cpu_s: planned_s - started_s,
        later_wave_cpu_s: (cpu_s() - planned_s) / f64::from(ended),
    }
}

impl fmt::Display for Planning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} requests over {} cartridges: planned in {:.2} s of CPU time (under {TARGET_S} s: \
             {}), and again in {:.1} ms after each wave",
            self.requests,
            self.cartridges,
            self.cpu_s,
            verdict(self.cpu_s < TARGET_S),
            self.later_wave_cpu_s * 1e3,
        )
    }
}
