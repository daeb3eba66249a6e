//! What the planner does unasked.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use entail_api::{
    Call, Period, Result,
    verbs::{CloseEpoch, Flush, Repair, Scrub, Status, ask},
};
use entail_wave::Cancel;
use jiff::Timestamp;

use crate::{leader::Leader, length};

const TEND_EVERY: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_hours(1);

/// Spaces out tries that achieve nothing, since each may mount cartridges.
#[derive(Clone, Copy)]
struct Backoff {
    first_rest: Duration,
    /// The last try, and the rest that it earned.
    last: Option<(Instant, Duration)>,
}

impl Backoff {
    fn try_now(&mut self) -> bool {
        let rest = match self.last {
            Some((when, rest)) if when.elapsed() < rest => return false,
            Some((_, rest)) => 2 * rest,
            None => self.first_rest,
        };
        self.last = Some((Instant::now(), rest.min(LONGEST_REST)));
        true
    }

    fn succeeded(&mut self) {
        self.last = None;
    }
}

/// Flushing has a thread to itself, so that an order does not wait for a scrub.
pub fn start(leader: &Arc<Leader>) -> [JoinHandle<()>; 3] {
    let [mut repairs, mut scrubs] =
        [Backoff { first_rest: length(leader.timing.repair_every), last: None }; 2];
    let flush = |leader: &Leader, call: &Call| {
        if leader.service.has_open_epoch()? {
            ask(&leader.service, &CloseEpoch {}, call)?;
        }
        if ask(&leader.service, &Status {}, call)?.records_not_on_tape > 0 {
            leader.desk().ask(&Flush {}, call)?;
        }
        Ok(())
    };
    let mend = move |leader: &Leader, call: &Call| {
        let (safety, older_than) =
            (ask(&leader.service, &Status {}, call)?, leader.timing.scrub_after);
        if safety.fragments_to_repair == 0 {
            repairs.succeeded();
        } else if repairs.try_now() {
            let repaired = leader.desk().ask(&Repair::default(), call)?;
            tracing::info!(repaired.fragments, repaired.beyond_repair, "repaired");
            if repaired.fragments > 0 {
                repairs.succeeded();
            }
        }
        // A scrub counts in whole seconds.
        let is_due = |(age, (_, checked)): (Period, (_, Timestamp))| {
            checked.as_second() < age.ago().as_second()
        };
        if older_than.zip(safety.oldest_check).is_some_and(is_due) && scrubs.try_now() {
            // One at a time, so that a repair waits for no more than that.
            let scrub = Scrub { older_than, limit: Some(1), ..Scrub::default() };
            for result in leader.desk().ask(&scrub, call)?.0 {
                tracing::info!(barcode = %result.barcode, result.problem, "scrubbed");
                if result.problem.is_none() {
                    scrubs.succeeded();
                }
            }
        }
        Ok(())
    };
    [
        every(leader, "leases", TEND_EVERY, Box::new(|leader, _| leader.service.tend())),
        every(leader, "flush", length(leader.timing.flush_every), Box::new(flush)),
        every(leader, "repair or scrub", length(leader.timing.repair_every), Box::new(mend)),
    ]
}

type Chore = Box<dyn FnMut(&Leader, &Call) -> Result<()> + Send>;

fn every(
    leader: &Arc<Leader>,
    name: &'static str,
    period: Duration,
    mut chore: Chore,
) -> JoinHandle<()> {
    let call =
        Call { caller: "(planner)".to_owned(), cancel: leader.stopping.clone(), token: None };
    let (leader, mut last) = (leader.clone(), Instant::now());
    thread::spawn(move || {
        while !call.cancel.is_set() {
            let has_nodes = || leader.fleet.nodes().iter().any(|node| node.up);
            if last.elapsed() >= period && has_nodes() {
                chore(&leader, &call).unwrap_or_else(|error| tracing::warn!("{name}: {error}"));
                last = Instant::now();
            }
            thread::sleep(Cancel::POLL);
        }
    })
}
