//! A raw wave that a planner elsewhere runs.

use entail_api::{Error, Result};
use entail_wave::{RawEnd, RawReport};

use crate::{
    link::Handle,
    wire::{RawEvent, Step},
};

pub fn follow(handle: &Handle, end: &RawEnd) -> Result<RawReport> {
    loop {
        let hung_up = end.is_closed() || handle.is_cancelled();
        match handle.ask::<Option<RawEvent>>(Step::Poll { hung_up })? {
            Some(RawEvent::Ticket(ticket)) => end.invite(ticket),
            Some(RawEvent::Ended(_)) if end.is_closed() => return Err(Error::Cancelled),
            Some(RawEvent::Ended(report)) => return report,
            None => {}
        }
    }
}
