//! A wave on one node: submitting it, collecting its events, and keeping its lease alive.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use entail_wave::{Event, Failure, Outcome, Ticket, WaveState, Work};

use crate::member::{Member, json};

/// How long it may take to notice that a wave is no longer wanted.
const WATCH_FOR: Duration = Duration::from_millis(500);

/// Dropping it before its end cancels it, and releases the tiles that it has not handed over.
pub struct Running {
    member: Arc<Member>,
    id: String,
    /// How many events have been handed over, and those that are next.
    heard: u64,
    events: VecDeque<Event>,
    outcome: Option<Outcome>,
    renewed: Instant,
    ended: bool,
}

impl Member {
    pub fn submit(self: &Arc<Self>, work: &Work) -> Result<Running, Failure> {
        self.tell_revoked()?;
        let (id, body) = (format!("{:032x}", rand::random::<u128>()), json(work));
        let (member, events, renewed) = (self.clone(), VecDeque::new(), Instant::now());
        let wave = Running { member, id, heard: 0, events, outcome: None, renewed, ended: false };
        self.call::<WaveState>("PUT", &wave.path(""), Some(&body), Duration::ZERO)?;
        Ok(wave)
    }

    /// For work that has no events.
    pub fn run(self: &Arc<Self>, work: &Work) -> Result<Outcome, Failure> {
        self.submit(work)?.follow(&|| false, drop)
    }
}

impl Running {
    fn path(&self, rest: &str) -> String {
        format!("/v1/waves/{}{rest}", self.id)
    }

    /// `None` once it has ended. Asking for more tells the node that all before has been dealt with.
    fn next(&mut self, unwanted: &dyn Fn() -> bool) -> Result<Option<Event>, Failure> {
        let (member, quarter) = (&self.member, self.member.lease() / 4);
        while self.events.is_empty() && self.outcome.is_none() {
            if unwanted() {
                return Err(Failure::cancelled());
            }
            if self.renewed.elapsed() > quarter {
                self.renewed = Instant::now();
                member.tell_revoked()?;
                member.call::<WaveState>("POST", &self.path("/lease"), None, Duration::ZERO)?;
            }
            let wait = WATCH_FOR.min(quarter / 2);
            let path = self.path(&format!("?after={}&wait_ms={}", self.heard, wait.as_millis()));
            let state: WaveState = member.call("GET", &path, None, wait)?;
            (self.events, self.outcome) = (state.events.into(), state.outcome);
        }
        Ok(self.events.pop_front().inspect(|_| self.heard += 1))
    }

    /// For work whose first event is that.
    pub fn ticket(&mut self) -> Result<Ticket, Failure> {
        match self.next(&|| false)? {
            Some(Event::Ticket { ticket, .. }) => Ok(ticket),
            Some(_) => Err(self.member.confused()),
            None => self.end().and(Err(self.member.confused())),
        }
    }

    /// It fails as cancelled only if the planner has cancelled it.
    pub fn follow(
        mut self,
        unwanted: &dyn Fn() -> bool,
        mut hear: impl FnMut(Event),
    ) -> Result<Outcome, Failure> {
        while let Some(event) = self.next(unwanted)? {
            hear(event);
        }
        self.end()
    }

    fn end(&mut self) -> Result<Outcome, Failure> {
        self.ended = true;
        match self.outcome.take().ok_or_else(|| self.member.confused())? {
            Outcome::Failed(mut failure) => {
                self.member.excuse(&mut failure);
                Err(failure)
            }
            outcome => Ok(outcome),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.ended {
            self.member.abandon(std::mem::take(&mut self.id), self.heard);
        }
    }
}
