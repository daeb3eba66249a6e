//! The shard's half of one drive's reading: adds what was fetched to the sums, and passes on each
//! window that is finished.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use entail_codec::stripe::Coefficient;
use entail_wave::Failure;

use super::{
    OUTLET_WINDOWS, Queues, Shared, plan,
    room::{Bytes, Delay, Wanted},
};
use crate::{
    pool::{Buffer, MARGIN_BYTES},
    shard,
};

pub struct Feeder {
    pub shared: Arc<Shared>,
    pub queues: Queues,
    pub delay: Delay,
}

impl Feeder {
    pub async fn feed(
        &mut self,
        volume: usize,
        fetch: usize,
        buffer: Buffer,
    ) -> Result<(), Failure> {
        let shared = self.shared.clone();
        let fetch = &shared.fetches[volume][fetch];
        let (fetched, mut buffer) = (fetch.bytes(), Some(buffer));
        for (turn, &(number, coefficient)) in fetch.uses.iter().enumerate() {
            if !shared.wants(number) {
                continue;
            }
            let window = &shared.windows[number];
            let at = |offset: u32| MARGIN_BYTES + (offset - fetched.start) as usize;
            let term = at(window.range.start)..at(window.range.end.min(fetched.end));
            let waiting = if window.direct { None } else { shared.sums.lock().remove(&number) };
            let (sum, terms) = if let Some((held, terms)) = waiting {
                let mut sum = held.take(&shared.pool).await?;
                coefficient.add_product(sum.data(), &buffer.as_deref().unwrap_or_default()[term]);
                (sum, terms + 1)
            } else {
                let length = window.range.len();
                let mut sum = match buffer.take_if(|_| turn + 1 == fetch.uses.len()) {
                    Some(buffer) => Bytes::pad(buffer, term, length),
                    None => Bytes::copy(
                        &shared.pool,
                        &buffer.as_deref().unwrap_or_default()[term],
                        length,
                    ),
                };
                coefficient.scale(sum.data());
                (sum, 1)
            };
            if let Some(finished) = self.settle(number, sum, terms).await? {
                self.pass_on(number, finished).await?;
            }
        }
        Ok(())
    }

    /// Returns the sum if it has all its terms, and otherwise leaves it to wait for them.
    async fn settle(
        &mut self,
        number: usize,
        mut sum: Bytes,
        mut terms: u8,
    ) -> Result<Option<Bytes>, Failure> {
        let shared = &self.shared;
        let window = &shared.windows[number];
        while terms < window.terms {
            let mut sources = shared.wave.targets[window.target].terms.iter();
            let together = sources.all(|term| shared.streaming[term.fragment.volume].load(Relaxed));
            let wanted = if together { Wanted::Soon } else { Wanted::Later };
            let in_stage = async || Some(shared.share.slot().await);
            let Some(held) = shared.sum_room.hold(sum, wanted, in_stage, &mut self.delay).await?
            else {
                return Ok(None);
            };
            // Another drive may have left its own term while this one waited for room.
            let (other, other_terms) = {
                let mut sums = shared.sums.lock();
                let Some(other) = sums.remove(&number) else {
                    sums.insert(number, (held, terms));
                    return Ok(None);
                };
                other
            };
            sum = held.take(&shared.pool).await?;
            Coefficient::ONE.add_product(sum.data(), other.take(&shared.pool).await?.data());
            terms += other_terms;
        }
        Ok(Some(sum))
    }

    async fn pass_on(&mut self, number: usize, bytes: Bytes) -> Result<(), Failure> {
        let shared = &self.shared;
        let (window, stream_number) = (&shared.windows[number], shared.stream_of(number));
        let (stream, queues) = (&shared.streams[stream_number], &self.queues[stream_number]);
        // Any drive may finish a sum. One outlet for the target keeps its windows in order.
        let outlet = if window.direct { shard::current() } else { window.target } % queues.len();
        let ahead = stream.windows.get(stream.turn.load(Relaxed) + 2 * OUTLET_WINDOWS);
        let far_ahead = shared.wave.ordered && ahead.is_some_and(|&ahead| number > ahead);
        let soon = if shared.streams.len() > 1 { Wanted::SoonInCompany } else { Wanted::Soon };
        let wanted = if far_ahead { Wanted::Later } else { soon };
        let in_stage = async || {
            if plan::may_wait(&shared.wave, window) {
                return Some(shared.share.slot().await);
            }
            loop {
                // Until it has been sent something, it is not the consumer that is slow. Waiting for
                // that is what makes every wave deliver.
                let beyond = || {
                    shared
                        .stage
                        .spare_slot(None)
                        .inspect(|_| stream.over_quota.store(true, Relaxed))
                };
                match shared.stage.spare_slot(Some(&stream.quota)).or_else(beyond) {
                    None if stream.is_wanted() && !stream.fed.load(Relaxed) => {
                        glommio::timer::sleep(Duration::from_millis(1)).await;
                    }
                    slot => return slot,
                }
            }
        };
        let held = stream.rooms[outlet].hold(bytes, wanted, in_stage, &mut self.delay).await?;
        if held.is_none_or(|held| queues[outlet].send((number, held)).is_err()) {
            stream.dropped.store(true, Relaxed);
        }
        Ok(())
    }
}
