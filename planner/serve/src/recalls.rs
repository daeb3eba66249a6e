//! The planner's end of the `Recall` trait. A fetch runs on a thread of its own, and its client polls
//! for tickets.

use std::{sync::Arc, time::Duration};

use entail_api::{Recall, Result, Want};
use entail_codec::encode;
use entail_remote::wire::{Event, Step};
use entail_wave::{Cancel, Download};
use parking_lot::Mutex;

use crate::{
    access::{bad_request, too_many},
    calls::misplaced,
    sessions::Session,
};

const POLL_WAIT: Duration = Duration::from_millis(250);
const MAX_ROUND_BYTES: usize = 256 << 20;

pub struct Rounds {
    /// `None` while a fetch has it.
    recall: Mutex<Option<Box<dyn Recall>>>,
    /// Those of the next round, and the memory that they take.
    wants: Mutex<(Vec<Want>, usize)>,
    events: (flume::Sender<Event>, flume::Receiver<Event>),
    closed: Mutex<Cancel>,
}

impl Rounds {
    pub fn new(mut recall: Box<dyn Recall>) -> Arc<Self> {
        let events = flume::unbounded();
        let notices = events.0.clone();
        recall.send_notices_to(Arc::new(move |line| _ = notices.send(Event::Notice(line.into()))));
        let (wants, closed) = Default::default();
        Arc::new(Self { recall: Some(recall).into(), wants, events, closed })
    }

    pub fn hang_up(&self) {
        self.closed.lock().set();
    }

    fn take_wants(&self) -> impl Iterator<Item = Want> + use<> {
        std::mem::take(&mut *self.wants.lock()).0.into_iter()
    }

    fn add_wants(&self, session: &Session, more: Vec<Want>) -> Result<()> {
        let (wants, bytes) = &mut *self.wants.lock();
        for Want { parts, window, .. } in &more {
            if window.start > window.end || !parts.iter().all(|part| part.is_sound()) {
                return Err(bad_request("a part is malformed"));
            }
            parts.iter().try_for_each(|part| session.demand_shown(part))?;
            let lengths = parts.iter().map(|part| size_of_val(&part.chunks.packed[..]));
            *bytes += size_of::<Want>() + size_of_val(&parts[..]) + lengths.sum::<usize>();
        }
        if *bytes > MAX_ROUND_BYTES {
            return Err(too_many("bytes of wants in one round", MAX_ROUND_BYTES));
        }
        wants.extend(more);
        Ok(())
    }

    fn fetch(self: &Arc<Self>, session: &Session, ordered: bool) -> Result<()> {
        let mut closed = self.closed.lock();
        session.cancel.check()?;
        let mut recall = self.recall.lock().take().ok_or_else(misplaced)?;
        *closed = Cancel::default();
        let (rounds, tickets) = (self.clone(), self.events.0.clone());
        let relay = move |ticket| _ = tickets.send(Event::Ticket(ticket));
        let download = Download::elsewhere(relay, closed.clone());
        std::thread::spawn(move || {
            let fetched = recall.fetch(&mut rounds.take_wants(), ordered, download);
            *rounds.recall.lock() = Some(recall);
            rounds.events.0.send(Event::Fetched(fetched)).ok();
        });
        Ok(())
    }

    pub fn answer(self: &Arc<Self>, session: &Session, step: Step) -> Result<Vec<u8>> {
        let idle = || {
            parking_lot::MutexGuard::try_map(self.recall.lock(), Option::as_mut)
                .map_err(|_| misplaced())
        };
        if let Step::Fetch { shun_damage: true, .. } | Step::Foresee { shun_damage: true } = step {
            idle()?.shun_damage();
        }
        Ok(match step {
            Step::Wants(more) => self.add_wants(session, more).map(|()| Vec::new())?,
            Step::Foresee { .. } => encode(&idle()?.foresee(&mut self.take_wants())?),
            Step::Estimate => encode(&idle()?.estimate()),
            Step::Fetch { ordered, .. } => self.fetch(session, ordered).map(|()| Vec::new())?,
            Step::Poll { hung_up } => {
                if hung_up || session.cancel.is_set() {
                    self.hang_up();
                }
                let first = self.events.1.recv_timeout(POLL_WAIT);
                encode(&Vec::from_iter(first.into_iter().chain(self.events.1.drain())))
            }
            _ => return Err(misplaced()),
        })
    }
}
