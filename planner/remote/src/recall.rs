//! A recall that a planner elsewhere holds.

use std::sync::Arc;

use entail_api::{Error, Estimate, Fetched, Lost, Notice, Recall, Result, Want};
use entail_wave::Download;

use crate::{
    link::Handle,
    wire::{Event, Step},
};

const PAGE_BYTES: usize = 4 << 20;

pub struct Rounds {
    handle: Handle,
    shun_damage: bool,
    notice: Notice,
}

impl Rounds {
    pub fn new(handle: Handle) -> Self {
        Self { handle, shun_damage: false, notice: Arc::new(|line| tracing::warn!("{line}")) }
    }

    fn send(&self, wants: &mut dyn Iterator<Item = Want>) -> Result<()> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        for want in wants {
            bytes += entail_codec::encode(&want).len();
            page.push(want);
            if bytes >= PAGE_BYTES {
                bytes = 0;
                self.handle.ask::<()>(Step::Wants(std::mem::take(&mut page)))?;
            }
        }
        self.handle.ask(Step::Wants(page))
    }
}

impl Recall for Rounds {
    fn fetch(
        &mut self,
        wants: &mut dyn Iterator<Item = Want>,
        ordered: bool,
        download: Download,
    ) -> Result<Fetched> {
        self.send(wants)?;
        self.handle.ask::<()>(Step::Fetch { ordered, shun_damage: self.shun_damage })?;
        loop {
            let hung_up = download.is_closed() || self.handle.is_cancelled();
            for event in self.handle.ask::<Vec<Event>>(Step::Poll { hung_up })? {
                match event {
                    Event::Ticket(ticket) => download.pull(ticket),
                    Event::Notice(line) => (self.notice)(&line),
                    // A node hears of a hang-up before the planner, which takes it for a loss.
                    Event::Fetched(_) if download.is_closed() => return Err(Error::Cancelled),
                    Event::Fetched(fetched) => return fetched,
                }
            }
        }
    }

    fn shun_damage(&mut self) {
        self.shun_damage = true;
    }

    fn send_notices_to(&mut self, notice: Notice) {
        self.notice = notice;
    }

    fn foresee(&mut self, wants: &mut dyn Iterator<Item = Want>) -> Result<Vec<Lost>> {
        self.send(wants)?;
        self.handle.ask(Step::Foresee { shun_damage: self.shun_damage })
    }

    fn estimate(&self) -> Estimate {
        let estimate = self.handle.ask(Step::Estimate);
        estimate
            .inspect_err(|error| tracing::error!("there is no estimate: {error}"))
            .unwrap_or_default()
    }
}
