//! Takes one stream's finished windows on one shard, opens them, and sends them to its consumer.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use entail_codec::{StrandId, stripe::Coefficient};
use entail_wave::{Download, Failure, Missed, Tile};
use futures_lite::FutureExt;

use super::{
    Shared, Stream,
    open::Opener,
    plan::Window,
    room::{Bytes, Held},
};
use crate::{net::Sink, node_failure, unless_cancelled};

/// A consumer that takes nothing for this long loses what is waiting for it, so that others have the room.
const STALLED_AFTER: Duration = Duration::from_secs(30);
/// The same, for one that is over its quota. It is long enough to connect, or to wait for a core.
const STALLED_OVER_QUOTA_AFTER: Duration = Duration::from_millis(400);
/// How long bytes that are to stay in the stage wait for room there.
const ROOM_WITHIN: Duration = Duration::from_secs(2);
/// Two windows make a chunk whole, so with these even a full stage lets each wave get on.
const EXTRA_SLOTS: usize = 2;

pub struct Outlet<'a> {
    shared: &'a Shared,
    stream: &'a Stream,
    queue: flume::Receiver<(usize, Held)>,
    /// Those that have come before their turn.
    early: RefCell<BTreeMap<usize, Held>>,
}

/// Windows that have been sent, each with how many frames had been by its end.
type Sent = VecDeque<(usize, u64)>;

impl<'a> Outlet<'a> {
    pub async fn run(
        shared: &'a Shared,
        stream: usize,
        queue: flume::Receiver<(usize, Held)>,
        download: Download,
    ) -> Result<(), Failure> {
        let stream = &shared.streams[stream];
        let outlet = Self { shared, stream, queue, early: RefCell::default() };
        let (mut sink, mut sent) = (Sink::new(download), Sent::new());
        let pour = async {
            outlet.pour(&mut sink, &mut sent).await?;
            sink.close().await
        };
        let ending = unless_cancelled(&shared.cancel, pour).await;
        outlet.count(&mut sink, &mut sent);
        if ending.is_err() {
            outlet.discard();
        }
        ending
    }

    async fn pour(&self, sink: &mut Sink, sent: &mut Sent) -> Result<(), Failure> {
        let Shared { wave, pool, halves, revoked, shelf, .. } = self.shared;
        let (ordered, mut extra_slots) = (wave.ordered, EXTRA_SLOTS);
        let mut opener = Opener { halves, revoked, pool, ordered, unpacker: None };
        while let Some((number, held)) = self.next().await {
            let window = &self.shared.windows[number];
            let target = &wave.targets[window.target];
            let (mut bytes, _place) = held.take_in_place(pool).await?;
            self.add_summands(window, &mut bytes).await?;
            let start = window.range.start.into();
            if let Some(place) = target.shelved()
                && let Some(read) = shelf.read(place, start, window.range.len()).await
            {
                bytes.data()[..read.len()].copy_from_slice(&read);
            }
            self.shared.cancel.check()?;
            let failed = if target.bytes.is_none() {
                let deliver = opener.deliver(window, &target.pieces, bytes, sink);
                deliver.or(self.discard_if_stalled()).await?
            } else if let Some(place) = &target.shelf {
                shelf.write(place, start, bytes.data()).await?;
                self.stream.fed.store(true, Relaxed);
                Vec::new()
            } else if self.keep(window, bytes, &mut extra_slots).await? {
                Vec::new()
            } else {
                self.discard();
                continue;
            };
            sent.push_back((number, sink.sent()));
            self.count(sink, sent);
            let missed = |range, rejected| Missed { target: window.target, range, rejected };
            let mut rejected = self.stream.rejected.lock();
            match failed.first() {
                Some(chunk) if ordered => {
                    rejected.push(missed(chunk.start..window.range.end, false));
                    self.discard();
                }
                _ => _ = self.stream.turn.fetch_add(1, Relaxed),
            }
            rejected.extend(failed.into_iter().map(|chunk| missed(chunk, true)));
        }
        Ok(())
    }

    async fn next(&self) -> Option<(usize, Held)> {
        loop {
            let turn = self.stream.windows.get(self.stream.turn.load(Relaxed));
            if let Some(next) = turn.and_then(|turn| self.early.borrow_mut().remove_entry(turn)) {
                return Some(next);
            }
            if self.queue.is_empty() {
                self.stream.over_quota.store(false, Relaxed);
            }
            let (number, held) = self.queue.recv_async().await.ok()?;
            if !self.shared.wave.ordered {
                return Some((number, held));
            }
            if !self.stream.dropped.load(Relaxed) {
                self.early.borrow_mut().insert(number, held);
            }
        }
    }

    /// Notes the windows that the consumer has taken.
    fn count(&self, sink: &mut Sink, sent: &mut Sent) {
        self.shared.delivered_bytes.fetch_add(sink.newly_taken_bytes(), Relaxed);
        while let Some((number, _)) = sent.pop_front_if(|(_, frames)| *frames <= sink.taken()) {
            self.shared.delivered[number].store(true, Relaxed);
        }
    }

    /// Drops the stream, and what is waiting for it.
    fn discard(&self) {
        self.stream.dropped.store(true, Relaxed);
        self.early.borrow_mut().clear();
        self.queue.drain().for_each(drop);
        if self.shared.drives_free.load(Relaxed) {
            self.shared.share.shrink();
        }
    }

    async fn discard_if_stalled<T>(&self) -> T {
        self.stream.fed.store(true, Relaxed);
        let started = Instant::now();
        loop {
            glommio::timer::sleep(STALLED_OVER_QUOTA_AFTER).await;
            if self.stream.over_quota.load(Relaxed) || started.elapsed() > STALLED_AFTER {
                self.discard();
            }
        }
    }

    async fn add_summands(&self, window: &Window, bytes: &mut Bytes) -> Result<(), Failure> {
        for tile in window.summands.iter().flatten() {
            if tile.bytes as usize != window.range.len() {
                return Err(node_failure("a summand is not as long as its window"));
            }
            Coefficient::ONE.add_product(bytes.data(), &self.shared.stage.read_tile(tile).await?);
        }
        Ok(())
    }

    /// Leaves a window in the stage for the planner, and returns whether there was room.
    async fn keep(
        &self,
        window: &Window,
        bytes: Bytes,
        extra: &mut usize,
    ) -> Result<bool, Failure> {
        let stage = &self.shared.stage;
        let in_the_end = async {
            glommio::timer::sleep(ROOM_WITHIN).await;
            *extra = extra.checked_sub(1)?;
            Some(stage.extra_slot())
        };
        let Some(slot) = async { Some(stage.slot().await) }.or(in_the_end).await else {
            return Ok(false);
        };
        let crc32c = bytes.store(&slot).await?;
        let (offset, bytes) = (window.range.start.into(), window.range.len() as u32);
        let tile = Tile::new(StrandId([0; 16]), offset, bytes, crc32c, slot.keep());
        self.stream.staged.lock().push((window.target, tile));
        self.stream.fed.store(true, Relaxed);
        Ok(true)
    }
}
