//! The recall pipeline.
//!
//! Each drive's thread fetches blocks and passes them to a task on its shard. That task adds them to
//! the running sums of a decode, if any, and queues each finished window for an outlet, which opens
//! its chunks and streams them. Whichever term of a sum comes first waits for the others, so drives
//! need not keep in step, and one drive is enough.

mod fetch;
mod open;
mod plan;
mod room;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use entail_codec::{StrandId, stripe::Coefficient};
use entail_wave::{Damage, Download, Failure, Missed, ReadReport, ReadWave, Tile};
pub use fetch::Unread;
use open::{Halves, Opener};
use parking_lot::Mutex;
use plan::{Fetch, Window};
use room::{Bytes, Delay, Held, Room, Wanted};

use crate::{
    Engine, Revoked, Tape, TapeError,
    pool::{Buffer, MARGIN_BYTES, Pool},
    shard::{self, Task},
    stage::{Share, Stage},
};

/// Between a drive's thread and its shard.
const FETCHES_QUEUED: usize = 2;
/// Finished windows in memory, for each outlet.
const OUTLET_WINDOWS: usize = 8;
/// Unfinished sums in memory.
const SUM_WINDOWS: usize = 24;

/// A read wave under way.
pub struct Recall {
    shared: Arc<Shared>,
    outlets: Vec<Task<Result<(), Failure>>>,
    queues: Arc<[flume::Sender<(usize, Held)>]>,
}

struct Shared {
    wave: Arc<ReadWave>,
    windows: Vec<Window>,
    delivered: Vec<AtomicBool>,
    rejected: Mutex<Vec<Missed>>,
    staged: Mutex<Vec<(usize, Tile)>>,
    stage: Arc<Stage>,
    fetches: Vec<Vec<Fetch>>,
    /// The volumes that are in a drive, or on their way to one.
    streaming: Vec<AtomicBool>,
    /// By window: the sum so far, and of how many terms.
    sums: Mutex<HashMap<usize, (Held, u8)>>,
    sum_room: Room,
    outlet_rooms: Vec<Room>,
    /// The window that an ordered wave delivers next.
    turn: AtomicUsize,
    halves: Halves,
    revoked: Arc<Revoked>,
    share: Share,
    pool: Pool,
}

impl Recall {
    /// `drives` is how many of the wave's volumes can be read at once.
    pub fn start(
        engine: &Engine,
        wave: Arc<ReadWave>,
        downloads: Vec<Download>,
        drives: usize,
    ) -> Self {
        let windows = plan::windows(&wave);
        let must_wait = windows.iter().any(|window| plan::may_wait(&wave, window));
        let share =
            if must_wait { engine.stage.carve(windows.len()) } else { engine.stage.leftovers() };
        let taken = plan::affordable(&wave, &windows, share.slots());
        let fetches = plan::fetches(&wave, &windows[..taken]);
        let together = fetches.iter().filter(|fetches| !fetches.is_empty()).count() <= drives;
        let outlets = if wave.ordered { 1 } else { engine.shards.len() };
        let shared = Arc::new(Shared {
            delivered: windows.iter().map(|_| AtomicBool::new(false)).collect(),
            streaming: fetches.iter().map(|_| AtomicBool::new(together)).collect(),
            outlet_rooms: (0..outlets).map(|_| Room::new(OUTLET_WINDOWS)).collect(),
            sum_room: Room::new(SUM_WINDOWS),
            rejected: Mutex::default(),
            staged: Mutex::default(),
            stage: engine.stage.clone(),
            sums: Mutex::default(),
            turn: AtomicUsize::new(0),
            halves: Halves::default(),
            revoked: engine.revoked.clone(),
            pool: engine.pool.clone(),
            wave,
            windows,
            fetches,
            share,
        });
        let (queues, outlets): (Vec<_>, _) = (0..outlets)
            .map(|number| {
                let (queue, windows) = flume::unbounded();
                let (shared, downloads) = (shared.clone(), downloads.clone());
                (
                    queue,
                    engine
                        .shard(number)
                        .spawn(async move || shared.outlet(windows, downloads).await),
                )
            })
            .unzip();
        Self { shared, outlets, queues: queues.into() }
    }

    /// All that is wanted of a volume. It may be nothing.
    pub fn unread(&self, volume: usize) -> Unread {
        let fetches = (0..self.shared.fetches[volume].len()).map(|fetch| (fetch, None)).collect();
        Unread { volume, fetches }
    }

    /// Reads what it can of `unread`, and leaves the rest there for another drive to try.
    pub fn read(&self, tape: &mut Tape<'_>, unread: &mut Unread) -> Result<(), TapeError> {
        let (shared, volume) = (&self.shared, unread.volume);
        let (fetched, arrivals) = flume::bounded(FETCHES_QUEUED);
        let mut feeder =
            Feeder { shared: shared.clone(), queues: self.queues.clone(), delay: Delay::default() };
        let feeding = tape.shard.spawn(async move || {
            while let Ok((fetch, buffer)) = arrivals.recv_async().await {
                feeder.feed(volume, fetch, buffer).await?;
            }
            Ok(())
        });
        shared.streaming[volume].store(true, Relaxed);
        let send = move |fetch, buffer| fetched.send((fetch, buffer)).is_ok();
        let read = unread.read(tape, &shared.fetches[volume], &shared.pool, send);
        let fed = feeding.join();
        shared.streaming[volume].store(false, Relaxed);
        fed?;
        read
    }

    /// Gives up on a volume, and says which of its bytes were found damaged.
    pub fn abandon(&self, unread: &Unread) -> Vec<Damage> {
        self.shared.streaming[unread.volume].store(false, Relaxed);
        let all = &self.shared.fetches[unread.volume];
        let damage = |(number, problem): &(usize, Option<(u32, String)>)| {
            let (fetch, (index, message)) = (&all[*number], problem.clone()?);
            Some(Damage { fragment: fetch.fragment, range: fetch.stored.span(index), message })
        };
        unread.fetches.iter().filter_map(damage).collect()
    }

    /// Waits until the client has all that was read, and adds to `report` what it has not.
    pub fn finish(self, report: &mut ReadReport) -> Result<(), Failure> {
        drop(self.queues);
        let ended: Vec<_> = self.outlets.into_iter().map(Task::join).collect();
        let shared = self.shared;
        shared.sums.lock().clear();
        report.staged = std::mem::take(&mut shared.staged.lock());
        report.missed = std::mem::take(&mut shared.rejected.lock());
        for (window, delivered) in shared.windows.iter().zip(&shared.delivered) {
            match report.missed.last_mut() {
                _ if delivered.load(Relaxed) => {}
                Some(Missed { target, range, rejected: false })
                    if *target == window.target && range.end == window.range.start =>
                {
                    range.end = window.range.end;
                }
                _ => report.missed.push(Missed {
                    target: window.target,
                    range: window.range.clone(),
                    rejected: false,
                }),
            }
        }
        ended.into_iter().collect()
    }
}

impl Shared {
    async fn keep(&self, window: &Window, bytes: Bytes) -> Result<(), Failure> {
        let slot = self.stage.slot().await;
        let crc32c = bytes.store(&slot).await?;
        let (offset, bytes) = (window.range.start.into(), window.range.len() as u32);
        let tile = Tile::new(StrandId([0; 16]), offset, bytes, crc32c, slot.keep());
        self.staged.lock().push((window.target, tile));
        Ok(())
    }

    async fn outlet(
        &self,
        queue: flume::Receiver<(usize, Held)>,
        downloads: Vec<Download>,
    ) -> Result<(), Failure> {
        let (ordered, pool) = (self.wave.ordered, &self.pool);
        let (halves, revoked) = (&self.halves, &*self.revoked);
        let mut opener = Opener { halves, revoked, pool, ordered, unpacker: None };
        let mut early = BTreeMap::new();
        while let Ok((number, held)) = queue.recv_async().await {
            early.insert(number, held);
            while let Some(next) = early
                .first_entry()
                .filter(|next| !ordered || *next.key() == self.turn.load(Relaxed))
            {
                let (number, held) = next.remove_entry();
                let window = &self.windows[number];
                let target = &self.wave.targets[window.target];
                let (bytes, download) = (held.take(pool).await?, &downloads[target.stream]);
                if target.bytes.is_some() {
                    self.keep(window, bytes).await?;
                    self.delivered[number].store(true, Relaxed);
                    continue;
                }
                let Ok(failed) = opener.deliver(window, &target.pieces, bytes, download).await
                else {
                    if downloads.iter().all(Download::is_closed) {
                        return Err(Failure::cancelled());
                    }
                    continue;
                };
                self.delivered[number].store(true, Relaxed);
                let missed = |range, rejected| Missed { target: window.target, range, rejected };
                let mut rejected = self.rejected.lock();
                match failed.first() {
                    Some(chunk) if ordered => {
                        rejected.push(missed(chunk.start..window.range.end, false));
                        self.turn.store(usize::MAX, Relaxed);
                    }
                    _ => self.turn.store(number + 1, Relaxed),
                }
                rejected.extend(failed.into_iter().map(|chunk| missed(chunk, true)));
            }
        }
        Ok(())
    }
}

/// The shard's half of one drive's reading.
struct Feeder {
    shared: Arc<Shared>,
    queues: Arc<[flume::Sender<(usize, Held)>]>,
    delay: Delay,
}

impl Feeder {
    async fn feed(&mut self, volume: usize, fetch: usize, buffer: Buffer) -> Result<(), Failure> {
        let shared = self.shared.clone();
        let fetch = &shared.fetches[volume][fetch];
        let (fetched, mut buffer) = (fetch.bytes(), Some(buffer));
        for (turn, &(number, coefficient)) in fetch.uses.iter().enumerate() {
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
            let held = shared.sum_room.hold(sum, wanted, &shared.share, &mut self.delay).await?;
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
        let window = &shared.windows[number];
        // Any drive may finish a sum. One outlet for the target keeps its windows in order.
        let outlet =
            if window.direct { shard::current() } else { window.target } % self.queues.len();
        let far_ahead = number.saturating_sub(shared.turn.load(Relaxed)) > 2 * OUTLET_WINDOWS;
        let wanted = if shared.wave.ordered && far_ahead { Wanted::Later } else { Wanted::Soon };
        let held = shared.outlet_rooms[outlet].hold(bytes, wanted, &shared.share, &mut self.delay);
        self.queues[outlet].send((number, held.await?)).map_err(|_| Failure::cancelled())
    }
}
