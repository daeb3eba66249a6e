//! The recall pipeline.
//!
//! Each drive's thread fetches blocks and passes them to a task on its shard. That task adds them to
//! the running sums of a decode, if any, and queues each finished window for an outlet, which opens
//! its chunks and streams them. Whichever term of a sum comes first waits for the others, so drives
//! need not keep in step, and one drive is enough.
//!
//! Each stream has outlets of its own, so no consumer waits for another. One that falls behind spills
//! to the stage, and past its quota is dropped: the drives pass by the rest of its blocks, and it is
//! reported once it has taken what was already read.

mod feed;
mod fetch;
mod open;
mod outlet;
mod plan;
mod room;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use async_lock::Semaphore;
use entail_wave::{
    Cancel, Cause, Damage, Download, Failure, Missed, OnStep, ReadReport, ReadStep, ReadWave,
    Summands, Tile,
};
use feed::Feeder;
pub use fetch::Unread;
use open::Halves;
use outlet::Outlet;
use parking_lot::Mutex;
use plan::{Fetch, Window};
use room::{Delay, Held, Room};

use crate::{
    Engine, Revoked, Tape, TapeError,
    pool::Pool,
    shelf::Shelf,
    stage::{Share, Stage},
};

/// Between a drive's thread and its shard.
const FETCHES_QUEUED: usize = 2;
/// Finished windows in memory, for each outlet. One place is its own, and the rest it competes for.
const OUTLET_WINDOWS: usize = 8;
const COMMON_WINDOWS: usize = 16;
/// Unfinished sums in memory.
const SUM_WINDOWS: usize = 24;
/// However many consumers a wave has, each may spill this many windows while there is room.
const LEAST_QUOTA: usize = 4;

/// For one shard's outlets.
pub(crate) fn common_places() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(COMMON_WINDOWS))
}

/// By stream and outlet.
type Queues = Arc<[Vec<flume::Sender<(usize, Held)>>]>;

/// A read wave under way.
pub struct Recall {
    shared: Arc<Shared>,
    queues: Queues,
    /// Each outlet's stream, and how it ended.
    endings: flume::Receiver<(usize, Result<(), Failure>)>,
}

struct Shared {
    wave: Arc<ReadWave>,
    windows: Vec<Window>,
    delivered: Vec<AtomicBool>,
    streams: Vec<Stream>,
    stage: Arc<Stage>,
    shelf: Shelf,
    fetches: Vec<Vec<Fetch>>,
    /// The volumes that are in a drive, or on their way to one.
    streaming: Vec<AtomicBool>,
    drives_free: AtomicBool,
    /// By window: the sum so far, and of how many terms.
    sums: Mutex<HashMap<usize, (Held, u8)>>,
    sum_room: Room,
    halves: Halves,
    revoked: Arc<Revoked>,
    share: Share,
    pool: Pool,
    cancel: Cancel,
    delivered_bytes: Arc<AtomicU64>,
}

struct Stream {
    /// Its windows, in order, and how many of them an ordered wave has delivered.
    windows: Vec<usize>,
    turn: AtomicUsize,
    /// By outlet.
    rooms: Vec<Room>,
    quota: Arc<Semaphore>,
    /// Whether it has had more than that since it last caught up.
    over_quota: AtomicBool,
    /// Whether it has been sent anything.
    fed: AtomicBool,
    dropped: AtomicBool,
    rejected: Mutex<Vec<Missed>>,
    staged: Mutex<Vec<(usize, Tile)>>,
}

impl Stream {
    fn is_wanted(&self) -> bool {
        !self.dropped.load(Relaxed)
    }
}

impl Recall {
    /// `drives` is how many of the wave's volumes can be read at once.
    pub fn start(
        engine: &Engine,
        wave: Arc<ReadWave>,
        summands: Vec<Summands>,
        downloads: Vec<Download>,
        drives: usize,
        cancel: &Cancel,
    ) -> Self {
        let windows = plan::windows(&wave, summands);
        let may_wait = windows.iter().filter(|window| plan::may_wait(&wave, window)).count();
        let share = engine.stage.carve(may_wait, drives);
        let taken = plan::affordable(&wave, &windows, share.slots());
        let fetches = plan::fetches(&wave, &windows[..taken]);
        let together = fetches.iter().filter(|fetches| !fetches.is_empty()).count() <= drives;
        let outlets = if wave.ordered { 1 } else { engine.shards.len() };
        let quota = (engine.stage.slots() / 2 / downloads.len().max(1)).max(LEAST_QUOTA);
        let room = |common: &Arc<Semaphore>| Room::sharing(1, OUTLET_WINDOWS, common.clone());
        let mut streams = Vec::from_iter(downloads.iter().map(|_| Stream {
            windows: Vec::new(),
            turn: AtomicUsize::new(0),
            rooms: engine.places[..outlets].iter().map(room).collect(),
            quota: Arc::new(Semaphore::new(quota)),
            over_quota: AtomicBool::new(false),
            fed: AtomicBool::new(false),
            dropped: AtomicBool::new(false),
            rejected: Mutex::default(),
            staged: Mutex::default(),
        }));
        for (number, window) in windows.iter().enumerate() {
            streams[wave.targets[window.target].stream].windows.push(number);
        }
        let shared = Arc::new(Shared {
            delivered: windows.iter().map(|_| AtomicBool::new(false)).collect(),
            streaming: fetches.iter().map(|_| AtomicBool::new(together)).collect(),
            drives_free: AtomicBool::new(false),
            sum_room: Room::new(SUM_WINDOWS),
            stage: engine.stage.clone(),
            shelf: engine.shelf.clone(),
            sums: Mutex::default(),
            halves: Halves::default(),
            revoked: engine.revoked.clone(),
            pool: engine.pool.clone(),
            cancel: cancel.clone(),
            delivered_bytes: engine.delivered_bytes.clone(),
            wave,
            windows,
            streams,
            fetches,
            share,
        });
        let (ended, endings) = flume::unbounded();
        let open = |stream: usize, download: &Download, shard: usize| {
            let (queue, windows) = flume::unbounded();
            let (shared, download, ended) = (shared.clone(), download.clone(), ended.clone());
            engine.shard(shard).spawn(async move || {
                let ending = Outlet::run(&shared, stream, windows, download).await;
                // The last to hold it wipes the keys, and that must be over when the wave is.
                drop(shared);
                ended.send((stream, ending)).ok();
            });
            queue
        };
        let open_all =
            |(stream, download)| (0..outlets).map(|n| open(stream, download, n)).collect();
        let queues: Queues = downloads.iter().enumerate().map(open_all).collect();
        for (number, window) in shared.windows[..taken].iter().enumerate() {
            if window.terms == 0 && window.summands.is_some() {
                // What comes from the shelf keeps to one outlet, and so to its order and to one ticket.
                let shelved = shared.wave.targets[window.target].shelved().is_some();
                let outlet = if shelved { 0 } else { window.target % outlets };
                let queue = &queues[shared.stream_of(number)][outlet];
                queue.send((number, Held::Zeros(window.range.len()))).ok();
            }
        }
        Self { shared, queues, endings }
    }

    /// All that is wanted of a volume. It may be nothing.
    pub fn unread(&self, volume: usize) -> Unread {
        let fetches = (0..self.shared.fetches[volume].len()).map(|fetch| (fetch, None)).collect();
        Unread { volume, fetches }
    }

    /// Forgets what only dropped streams wanted, and says whether anything is left.
    pub fn still_wants(&self, unread: &mut Unread) -> bool {
        let all = &self.shared.fetches[unread.volume];
        unread.fetches.retain(|&(fetch, _)| self.shared.wants_any(&all[fetch]));
        unread.count() > 0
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
        let read = unread.read(
            tape,
            &shared.fetches[volume],
            &shared.pool,
            |fetch| shared.wants_any(fetch),
            send,
        );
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

    /// Reports each stream once its consumer has all that was read for it. `findings` are of the volumes.
    pub fn finish(self, findings: &ReadReport, step: OnStep<'_>) {
        let Self { shared, queues, endings } = self;
        let mut open = Vec::from_iter(queues.iter().map(|outlets| (outlets.len(), Vec::new())));
        drop(queues);
        shared.sums.lock().clear();
        shared.drives_free.store(true, Relaxed);
        shared.share.shrink();
        step(ReadStep::DrivesFree);
        for (stream, ending) in endings {
            let (outlets, failures) = &mut open[stream];
            failures.extend(ending.err());
            *outlets -= 1;
            if *outlets == 0 {
                shared.share.shrink();
                let report = shared.report(stream, findings.clone(), std::mem::take(failures));
                step(ReadStep::Report { stream, report });
            }
        }
    }
}

impl Shared {
    fn stream_of(&self, window: usize) -> usize {
        self.wave.targets[self.windows[window].target].stream
    }

    fn wants(&self, window: usize) -> bool {
        self.streams[self.stream_of(window)].is_wanted()
    }

    fn wants_any(&self, fetch: &Fetch) -> bool {
        fetch.uses.iter().any(|&(window, _)| self.wants(window))
    }

    fn report(&self, stream: usize, mut report: ReadReport, failures: Vec<Failure>) -> ReadReport {
        let Stream { windows, rejected, staged, .. } = &self.streams[stream];
        report.staged = std::mem::take(&mut staged.lock());
        report.missed = std::mem::take(&mut rejected.lock());
        let undelivered = windows.iter().filter(|&&number| !self.delivered[number].load(Relaxed));
        let mut volumes = Vec::new();
        for window in undelivered.clone().map(|&number| &self.windows[number]) {
            report.miss(window.target, window.range.clone());
            volumes
                .extend(self.wave.targets[window.target].terms.iter().map(|t| t.fragment.volume));
        }
        if let Some(failure) = failures.iter().find(|failure| failure.is_fatal()) {
            report.failures.insert(0, (0, failure.clone()));
        } else if let Some(lost) = failures.first().filter(|_| undelivered.count() == windows.len())
        {
            // A consumer that got something may just try again. This one must try another node.
            volumes.sort_unstable();
            volumes.dedup();
            let failure = Failure::new(Cause::Unreachable, lost);
            report.failures.extend(volumes.into_iter().map(|volume| (volume, failure.clone())));
        }
        report
    }
}
