//! The planner's end of a raw wave. It runs on a thread of its own, and its client polls for a ticket.

use std::time::Duration;

use entail_api::{Call, Planner, Result, verbs::Right};
use entail_codec::encode;
use entail_remote::wire::RawEvent;
use entail_wave::{Cancel, RawEnd, RawJob, RawWave};
use serde_json::json;

use crate::{leader::Leader, log, sessions::Session};

const POLL_WAIT: Duration = Duration::from_millis(250);

/// Dropping it cancels the wave.
pub struct Running {
    events: flume::Receiver<RawEvent>,
    cancel: Cancel,
}

impl Running {
    pub fn start(leader: &Leader, session: &Session, wave: RawWave) -> Result<Self> {
        let (grant, cancel) = (&session.grant, Cancel::default());
        [Right::Operate, Right::Read]
            .into_iter()
            .try_for_each(|right| grant.demand(right, None))?;
        if let RawJob::Probe { overwrite: Some(it) } | RawJob::Write { overwrite: it, .. } =
            wave.job
            && it.erase
        {
            grant.demand(Right::Destroy, None)?;
        }
        if let RawJob::Write { overwrite, .. } = wave.job {
            let detail = json!({ "barcodes": [wave.barcode], "erase": overwrite.erase });
            log::append(&leader.store, grant.name(), "bag export", &detail)?;
        }
        let (planner, call) =
            (leader.service.clone(), Call { cancel: cancel.clone(), ..session.call() });
        let (sender, events) = flume::unbounded();
        let tickets = sender.clone();
        let relay = move |ticket| _ = tickets.send(RawEvent::Ticket(ticket));
        let end = RawEnd::elsewhere(&wave.job, relay, cancel.clone());
        std::thread::spawn(move || {
            sender.send(RawEvent::Ended(planner.raw(wave, end, &call))).ok()
        });
        Ok(Self { events, cancel })
    }

    pub fn poll(&self, hung_up: bool) -> Vec<u8> {
        hung_up.then(|| self.cancel.set());
        encode(&self.events.recv_timeout(POLL_WAIT).ok())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cancel.set();
    }
}
