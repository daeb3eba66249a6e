//! Where a recall's frames go: to threads of this process, or to a client that is sent tickets.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use crate::{Cancel, Frame, Span, Ticket};

/// The node's end of a recall stream.
#[derive(Clone)]
pub struct Download(Arc<Consumer>);

enum Consumer {
    Here(Lanes),
    Elsewhere { invite: Box<dyn Fn(Ticket) + Send + Sync>, closed: Cancel },
}

/// The client has stopped listening.
#[derive(Debug)]
pub struct Hangup;

impl Download {
    /// It has a lane for each of the client's threads. They end once every clone is dropped.
    pub fn open(lanes: usize) -> (Self, Vec<flume::Receiver<Frame>>) {
        let (senders, ends) =
            (0..lanes).map(|_| flume::bounded(Lanes::FRAMES_QUEUED.div_ceil(lanes))).unzip();
        let lanes = Lanes { senders, recent: Mutex::default(), pulled: Mutex::default() };
        (Self(Arc::new(Consumer::Here(lanes))), ends)
    }

    /// For a consumer that is to [pull](Self::pull) each ticket that `invite` is given, until
    /// `closed`. `invite` must not block.
    pub fn elsewhere(invite: impl Fn(Ticket) + Send + Sync + 'static, closed: Cancel) -> Self {
        Self(Arc::new(Consumer::Elsewhere { invite: Box::new(invite), closed }))
    }

    pub fn is_elsewhere(&self) -> bool {
        matches!(*self.0, Consumer::Elsewhere { .. })
    }

    /// Has the consumer take a ticket's frames, and returns at once. That goes on for no longer than
    /// this is kept. The node knows how far it got, and says so in its report.
    pub fn pull(&self, ticket: Ticket) {
        if let Consumer::Elsewhere { invite, .. } = &*self.0 {
            return invite(ticket);
        }
        let consumer = Arc::downgrade(&self.0);
        std::thread::spawn(move || Self::receive(&consumer, &ticket));
    }

    /// Likewise for a consumer that is here, and returns when the stream has ended.
    pub fn drain(self, ticket: &Ticket) {
        Self::receive(&Arc::downgrade(&self.0), ticket);
    }

    fn receive(consumer: &std::sync::Weak<Consumer>, ticket: &Ticket) {
        let pulled = ticket.receive(|frame, wait| {
            let download = Self(consumer.upgrade().ok_or(Hangup)?);
            match (&*download.0, frame) {
                _ if download.is_closed() => Err(Hangup),
                (Consumer::Here(lanes), Some(frame)) => lanes.offer(frame, wait),
                _ => Ok(false),
            }
        });
        pulled.unwrap_or_else(|failure| tracing::debug!("{failure}"));
    }

    /// Only to a consumer that is here.
    pub async fn send(&self, frame: Frame) -> Result<(), Hangup> {
        let Consumer::Here(lanes) = &*self.0 else { return Err(Hangup) };
        let Some(last) = frame.spans.last() else { return Ok(()) };
        lanes.senders[lanes.lane(last.tag)].send_async(frame).await.map_err(|_| Hangup)
    }

    pub fn is_closed(&self) -> bool {
        match &*self.0 {
            Consumer::Here(lanes) => lanes.senders.iter().any(flume::Sender::is_disconnected),
            Consumer::Elsewhere { closed, .. } => closed.is_set(),
        }
    }
}

/// Frames of one tag keep to one lane, and so keep their order, which lets the client hash as it
/// writes.
struct Lanes {
    senders: Vec<flume::Sender<Frame>>,
    /// The tags that frames lately ended with, and their lanes. Newest first.
    recent: Mutex<VecDeque<(u32, usize)>>,
    pulled: Mutex<Pulled>,
}

impl Lanes {
    /// For all lanes. A client's thread must have work for as long as its shard may wait for a core.
    const FRAMES_QUEUED: usize = 32;
    const RECENT_TAGS: usize = 64;

    /// Passes on what is new of a frame, unless that takes longer than `wait`. The lock is held
    /// throughout, so that a stream and its replacement cannot overtake each other.
    fn offer(&self, frame: &Frame, wait: Duration) -> Result<bool, Hangup> {
        let Some(mut pulled) = self.pulled.try_lock_for(wait) else { return Ok(false) };
        let spans = Vec::from_iter(frame.spans.iter().flat_map(|span| pulled.lacks(span)));
        let Some(last) = spans.last() else { return Ok(true) };
        let new = Frame { data: frame.data.clone(), spans: spans.clone() };
        match self.senders[self.lane(last.tag)].send_timeout(new, wait) {
            Ok(()) => spans.iter().for_each(|span| pulled.add(span)),
            Err(flume::SendTimeoutError::Timeout(_)) => return Ok(false),
            Err(flume::SendTimeoutError::Disconnected(_)) => return Err(Hangup),
        }
        Ok(true)
    }

    fn lane(&self, tag: u32) -> usize {
        let mut recent = self.recent.lock();
        let known = recent.iter().position(|&(seen, _)| seen == tag);
        let lane = known.and_then(|at| recent.remove(at)).map(|(_, lane)| lane);
        // Two long files that have landed in one lane are parted once another lane falls idle.
        let shared =
            |lane: usize| known != Some(0) && recent.front().is_some_and(|&(_, last)| last == lane);
        let crowded = |lane: usize| {
            shared(lane)
                && self.senders[lane].is_full()
                && self.senders.iter().any(flume::Sender::is_empty)
        };
        let lane = lane.filter(|&lane| !crowded(lane)).unwrap_or_else(|| {
            let age = |lane| recent.iter().position(|&(_, used)| used == lane);
            (0..self.senders.len()).max_by_key(|&lane| age(lane).unwrap_or(usize::MAX)).unwrap_or(0)
        });
        recent.push_front((tag, lane));
        recent.truncate(Self::RECENT_TAGS);
        lane
    }
}

/// The end of each stretch that has arrived, by tag and start. A node that dies cannot say what it
/// delivered, so all of it is sent again.
#[derive(Default)]
struct Pulled(BTreeMap<(u32, u64), u64>);

impl Pulled {
    /// The start and end of the last stretch that starts at or before the span.
    fn before(&self, span: &Span) -> Option<(u64, u64)> {
        let found = self.0.range((span.tag, 0)..=(span.tag, span.offset)).next_back();
        found.map(|(&(_, start), &end)| (start, end))
    }

    fn lacks(&self, span: &Span) -> Vec<Span> {
        let mut from = self.before(span).map_or(0, |(_, end)| end).max(span.offset);
        let within = self.0.range((span.tag, span.offset)..(span.tag, span.end()));
        let at = |offset: u64| span.range.start + (offset - span.offset) as usize;
        let gap = |(start, end): (u64, u64)| {
            let offset = from;
            from = from.max(end);
            (offset < start).then(|| Span { tag: span.tag, offset, range: at(offset)..at(start) })
        };
        let stretches = within.map(|(&(_, start), &end)| (start, end));
        stretches.chain([(span.end(), span.end())]).filter_map(gap).collect()
    }

    fn add(&mut self, span: &Span) {
        let joined = self.before(span).filter(|&(_, end)| end == span.offset);
        let end = self.0.remove(&(span.tag, span.end())).unwrap_or(span.end());
        self.0.insert((span.tag, joined.map_or(span.offset, |(start, _)| start)), end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bytes_that_have_not_arrived_are_passed_on() {
        let mut pulled = Pulled::default();
        let mut pass = |tag, offset, bytes: usize| {
            let new = pulled.lacks(&Span { tag, offset, range: 100..100 + bytes });
            new.iter().for_each(|span| pulled.add(span));
            Vec::from_iter(new.into_iter().map(|span| (span.offset, span.range)))
        };
        assert_eq!(pass(1, 10, 10), [(10, 100..110)]);
        assert_eq!(pass(2, 10, 10), [(10, 100..110)]);
        assert_eq!(pass(1, 30, 10), [(30, 100..110)]);
        assert_eq!(pass(1, 12, 5), []);
        assert_eq!(pass(1, 5, 40), [(5, 100..105), (20, 115..125), (40, 135..140)]);
        assert_eq!(pass(1, 5, 40), []);
        assert_eq!(pulled.0.len(), 2);
    }
}
