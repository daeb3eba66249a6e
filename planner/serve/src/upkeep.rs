//! What the planner does unasked.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use entail_api::{
    Call, Result,
    verbs::{Flush, Repair, Scrub, Status, ask},
};
use entail_wave::Cancel;

use crate::{leader::Leader, length};

/// Before a repair that left damage, or a scrub that found nothing due, is tried again.
const REST: Duration = Duration::from_hours(1);

/// Flushing has a thread to itself, so that an order does not wait for a scrub.
pub fn start(leader: &Arc<Leader>) -> [JoinHandle<()>; 2] {
    let (mut left, mut scrubbed) = (None::<(u64, Instant)>, None::<Instant>);
    let flush = |leader: &Leader, call: &Call| {
        if ask(&leader.service, &Status {}, call)?.records_not_on_tape > 0 {
            leader.desk().ask(&Flush {}, call)?;
        }
        Ok(())
    };
    let mend = move |leader: &Leader, call: &Call| {
        let damaged = || ask(&leader.service, &Status {}, call).map(|it| it.fragments_to_repair);
        let found = damaged()?;
        if found > 0 && left.is_none_or(|(count, when)| count != found || when.elapsed() > REST) {
            left = Some((found, Instant::now()));
            let repaired = leader.desk().ask(&Repair::default(), call)?;
            tracing::info!(repaired.fragments, repaired.beyond_repair, "repaired");
            left = Some((damaged()?, Instant::now()));
        }
        let older_than = leader.timing.scrub_after;
        let oldest = ask(&leader.service, &Status {}, call)?.oldest_check;
        let due = older_than.zip(oldest).is_some_and(|(age, (_, checked))| checked < age.ago());
        if due && scrubbed.is_none_or(|when| when.elapsed() > REST) {
            scrubbed = Some(Instant::now());
            // One at a time, so that a repair waits for no more than that.
            let scrub = Scrub { older_than, limit: Some(1), ..Scrub::default() };
            for result in leader.desk().ask(&scrub, call)?.0 {
                tracing::info!(barcode = %result.barcode, result.problem, "scrubbed");
                scrubbed = scrubbed.filter(|_| result.problem.is_some());
            }
        }
        Ok(())
    };
    [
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
    let call = Call { caller: "(planner)".to_owned(), cancel: leader.stopping.clone() };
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
