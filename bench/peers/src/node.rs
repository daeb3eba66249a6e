//! A node on one core, with no client's SHA-256 in the way.

use std::{
    fs::File,
    io::{Read, Write},
    os::unix::fs::FileExt,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use entail_api::{
    Call, Planner, Selector, Source, Urgency, VersionRef, Want,
    verbs::{Cartridges, Repair, Scrub, Where, ask},
};
use entail_client::{ArchiveOptions, Client, Progress};
use entail_codec::{
    SealId,
    chunk::{CHUNK_BYTES, Chunk, Cipher, SEALED_CHUNK_BYTES},
    entry::EntryPath,
    keys::Secret,
};
use entail_home::{Home, Session, config::Config};
use entail_sim::{Library, Pace, Spec, mechanics::Tally};
use entail_wave::{Cancel, Download};
use rustix::{
    fs::{FallocateFlags, fallocate},
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
    time::{ClockId, clock_gettime},
};

use crate::kit::{Bench, GIB, Noise, heading, row, warm_memory};

/// Data streams by the wall clock. Mounts and locates take a thousandth of their time.
pub fn real_time() -> Pace {
    Pace::RealTime { mechanics_speedup: 1000.0 }
}

/// Runs `work`, and every thread that it starts, on one core.
pub fn on_one_core<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_core(<[usize]>::last, work)
}

pub fn on_another_core<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_core(<[usize]>::first, work)
}

fn on_core<T: Send>(
    pick: fn(&[usize]) -> Option<&usize>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let pinned = || {
        let (allowed, mut one) = (sched_getaffinity(None)?, CpuSet::new());
        let cores = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)));
        one.set(*pick(&cores).context("no core")?);
        sched_setaffinity(None, &one)?;
        work()
    };
    std::thread::scope(|scope| scope.spawn(pinned).join().expect("it did not panic"))
}

pub fn cpu_seconds(clock: ClockId) -> f64 {
    let time = clock_gettime(clock);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Wall seconds and CPU seconds. The kernel's io_uring workers may use another core, and count too.
fn clocked(work: impl FnOnce() -> Result<()>) -> Result<(f64, f64)> {
    let cpu_s = || cpu_seconds(ClockId::ProcessCPUTime);
    let (started, cpu_before_s) = (Instant::now(), cpu_s());
    work().map(|()| (started.elapsed().as_secs_f64(), cpu_s() - cpu_before_s))
}

pub struct Rig {
    home: Home,
    version: VersionRef,
}

impl Rig {
    pub fn new(bench: &Bench, config: &Config, drives: u16, pace: Pace) -> Result<Self> {
        bench.sh("rm -rf home")?;
        let spec = Spec { drives, pace, ..Spec::default() };
        Ok(Self {
            home: Home::create(&bench.path("home"), config, Default::default(), &spec)?,
            version: "c".parse()?,
        })
    }

    fn library(&self) -> &Library {
        self.home.simulator.as_ref().expect("the default library is simulated")
    }

    pub fn tallies(&self) -> Vec<Tally> {
        self.library().stats().drives.into_iter().map(|drive| drive.tally).collect()
    }

    pub fn session(&self) -> Result<Session> {
        let session = self.home.session(&Cancel::default())?;
        session.node().map(|_| session).map_err(Into::into)
    }

    /// Returns the seconds from the end of the stream to the commit.
    pub fn archive(&self, bytes: u64) -> Result<f64> {
        warm_memory(bytes * 3 / 2);
        let (session, mut sent) = (self.session()?, Instant::now());
        let client = Client {
            planner: &session.planner,
            progress: &Progress::default(),
            cancel: &Cancel::default(),
        };
        let (name, options) = (EntryPath(b"noise".into()), ArchiveOptions::default());
        let ended = || {
            sent = Instant::now();
            Ok(())
        };
        entail_client::archive_stream(
            client,
            &mut Noise::new(7).take(bytes),
            ended,
            &self.version.collection,
            &name,
            &options,
        )?;
        Ok(sent.elapsed().as_secs_f64())
    }

    /// Gives the first cartridges their pages now. A real drive costs its host no memory.
    fn make_room(&self, cartridges: usize, bytes: u64) -> Result<()> {
        for cartridge in
            &ask(&self.home.looking(), &Cartridges {}, &Call::default())?.0[..cartridges]
        {
            let file = File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(self.home.path.join(format!("library/{}.data", cartridge.barcode)))?;
            fallocate(file, FallocateFlags::KEEP_SIZE, 0, bytes)?;
        }
        Ok(())
    }

    fn lose_a_data_cartridge(&self) -> Result<()> {
        let everything =
            Where { source: Source::Version(self.version.clone()), path: Default::default() };
        let found = ask(&self.home.looking(), &everything, &Call::default())?;
        Ok(self.library().destroy(&found.data.keys().next().context("no data")?.0)?)
    }

    /// Recalls all to a null sink on one core. Returns the bytes read from tape, and the clocks.
    fn recall(&self, bytes: u64) -> Result<(f64, (f64, f64))> {
        on_one_core(|| {
            let session = self.session()?;
            let entries = session
                .planner
                .entries(&Source::Version(self.version.clone()), &Selector::default())?
                .1;
            let parts = entries.filter_map(|entry| Some(entry.ok()?.content()?.parts.clone()));
            let (download, lanes) = Download::open(1);
            let times = clocked(|| {
                let sink = std::thread::spawn(move || {
                    lanes[0]
                        .iter()
                        .flat_map(|frame| frame.spans)
                        .map(|span| span.range.len() as u64)
                        .sum::<u64>()
                });
                let mut wants = parts.map(|parts| Want::whole(0, parts));
                session
                    .planner
                    .recall(&"c".parse()?, Urgency::Prompt)?
                    .fetch(&mut wants, false, download)?;
                ensure!(sink.join().ok() == Some(bytes), "not all of it arrived");
                Ok(())
            })?;
            Ok((session.planner.park().read_bytes as f64, times))
        })
    }
}

/// Bytes a second for read, CRC32C and GCM in a plain loop, which hands each block to `then`.
pub fn kernel_bound(
    bench: &Bench,
    bytes: u64,
    mut then: impl FnMut(&[u8]) -> Result<()> + Send,
) -> Result<f64> {
    let cipher = Cipher::new(&Secret([1; 32]), SealId([2; 16]));
    let chunk = Chunk { index: 0, last: false, plain_bytes: CHUNK_BYTES, packed_bytes: 0 };
    let mut block = vec![3; 4 * SEALED_CHUNK_BYTES];
    block.chunks_mut(SEALED_CHUNK_BYTES).for_each(|sealed| cipher.seal(chunk, sealed));
    plain_loop(bench, bytes, block, |block| {
        block
            .chunks_mut(SEALED_CHUNK_BYTES)
            .try_for_each(|sealed| cipher.open(chunk, sealed).map(drop))?;
        then(block)
    })
}

/// Bytes for each CPU second of read, CRC32C and `work` on a file of copies of `block`, one at a time.
fn plain_loop(
    bench: &Bench,
    bytes: u64,
    mut block: Vec<u8>,
    mut work: impl FnMut(&mut [u8]) -> Result<()> + Send,
) -> Result<f64> {
    let (blocks, crc32c) = (bytes / block.len() as u64, entail_codec::crc32c(&block));
    let mut file = File::create_new(bench.path("bound"))?;
    (0..blocks).try_for_each(|_| file.write_all(&block))?;
    let mut read_all = || {
        for number in 0..blocks {
            let position = number * block.len() as u64;
            file.read_exact_at(&mut block, position)?;
            ensure!(entail_codec::crc32c(&block) == crc32c);
            work(&mut block)?;
        }
        Ok(())
    };
    let seconds = on_one_core(|| {
        bench.best(|| {
            let before_s = cpu_seconds(ClockId::ThreadCPUTime);
            read_all().map(|()| cpu_seconds(ClockId::ThreadCPUTime) - before_s)
        })
    })?;
    std::fs::remove_file(bench.path("bound"))?;
    Ok(bytes as f64 / seconds)
}

pub fn unpaced(bench: &Bench) -> Result<()> {
    let bytes = 4 * GIB;
    let bound = kernel_bound(bench, bytes, |_| Ok(()))?;
    heading("A node's recall of 4 GiB to a null sink, on one core, per byte read");
    let measure = |rig: &Rig, what: &str, target: Option<f64>| {
        let per_byte = || {
            rig.recall(bytes).map(|(read_bytes, (wall_s, cpu_s))| wall_s.max(cpu_s) / read_bytes)
        };
        let rate = 1.0 / bench.best(per_byte)?;
        let (measured, wording) = (
            format!("{:.2} GB/s, {:.0}%", rate / 1e9, 100.0 * rate / bound),
            format!("{}%", target.unwrap_or_default()),
        );
        let target = target.map(|percent| (wording.as_str(), 100.0 * rate / bound >= percent));
        row(what, &measured, &format!("kernel bound {:.2} GB/s", bound / 1e9), target);
        anyhow::Ok(())
    };
    let rig = Rig::new(bench, &Config::default(), 4, Pace::Virtual)?;
    rig.archive(bytes)?;
    measure(&rig, "2+1, healthy", Some(80.0))?;
    rig.lose_a_data_cartridge()?;
    measure(&rig, "2+1, a cartridge lost", Some(70.0))?;
    let rig =
        Rig::new(bench, &Config { code: "10+4".parse()?, ..Config::default() }, 14, Pace::Virtual)?;
    rig.archive(bytes)?;
    rig.lose_a_data_cartridge()?;
    measure(&rig, "10+4, a cartridge lost", None)
}

/// The drives that moved much between two counts, their slowest rate, and their backhitches.
fn streaming(
    what: &str,
    wanted_drives: usize,
    before: &[Tally],
    after: &[Tally],
    rate: impl Fn(&Tally, &Tally) -> (u64, f64),
    note: &str,
) {
    let pairs = || before.iter().zip(after);
    let moved =
        pairs().map(|(before, after)| rate(before, after)).filter(|&(bytes, _)| bytes > GIB);
    let rates: Vec<_> = moved.map(|(bytes, seconds)| bytes as f64 / 1e6 / seconds).collect();
    let slowest = rates.iter().copied().fold(f64::INFINITY, f64::min);
    let backhitches: u64 =
        pairs().map(|(before, after)| after.backhitches - before.backhitches).sum();
    let measured =
        format!("{} drives at {slowest:.0} MB/s, {backhitches} backhitches", rates.len());
    row(
        what,
        &measured,
        note,
        Some(("no backhitch", backhitches == 0 && rates.len() >= wanted_drives)),
    );
}

/// Three times a drive's buffer.
const EACH_BYTES: u64 = 2 * GIB;
const PACED: &str = "One core and drives paced at 400 MB/s, 2 GiB each";

pub fn paced_read(bench: &Bench) -> Result<()> {
    heading(PACED);
    for (what, code, drives, lose) in
        [("Recall", "6+0", 6, false), ("Recall through decode", "4+2", 4, true)]
    {
        let mut config = Config { code: code.parse()?, ..Config::default() };
        config.stage.size.0 = 2 * GIB;
        let (rig, bytes) = (Rig::new(bench, &config, 6, real_time())?, drives as u64 * EACH_BYTES);
        rig.archive(bytes)?;
        if lose {
            rig.lose_a_data_cartridge()?;
        }
        let before = rig.tallies();
        let (_, (wall_s, cpu_s)) = rig.recall(bytes)?;
        let rate = |before: &Tally, after: &Tally| (after.read_bytes - before.read_bytes, wall_s);
        streaming(
            what,
            drives,
            &before,
            &rig.tallies(),
            rate,
            &format!("{:.0}% of the core", 100.0 * cpu_s / wall_s),
        );
    }
    Ok(())
}

pub fn paced_write(bench: &Bench) -> Result<()> {
    heading(PACED);
    let mut config = Config::default();
    config.stage.size.0 = 8 * EACH_BYTES;
    let rig = Rig::new(bench, &config, 3, real_time())?;
    // A drive's first pass is read back on another, which would keep them from running side by side.
    rig.archive(GIB / 64)?;
    rig.make_room(3, EACH_BYTES * 9 / 8)?;
    let before = rig.tallies();
    let seconds = on_one_core(|| rig.archive(2 * EACH_BYTES))?;
    let rate =
        |before: &Tally, after: &Tally| (after.written_bytes - before.written_bytes, seconds / 2.0);
    streaming("Writing 2+1 from the stage, and reading back", 3, &before, &rig.tallies(), rate, "");
    Ok(())
}

pub fn upkeep(bench: &Bench) -> Result<()> {
    let (bytes, mut digester) = (2 * GIB, entail_codec::Digester::default());
    let bound = plain_loop(bench, bytes, vec![3; 256 << 10], |block| {
        digester.update(block);
        Ok(())
    })?;
    let rig = Rig::new(bench, &Config::default(), 4, Pace::Virtual)?;
    rig.archive(bytes)?;
    heading("Upkeep of 2 GiB on one core, per byte read");
    let measure = |what: &str,
                   prepare: &(dyn Fn() -> Result<()> + Sync),
                   work: &(dyn Fn(&Session) -> Result<()> + Sync)| {
        let per_byte = || {
            prepare()?;
            warm_memory(bytes);
            let session = rig.session()?;
            let (wall_s, cpu_s) = clocked(|| work(&session))?;
            Ok(wall_s.max(cpu_s) / session.planner.park().read_bytes as f64)
        };
        let rate = 1.0 / bench.best(|| on_one_core(per_byte))?;
        let measured = format!("{:.2} GB/s, {:.0}%", rate / 1e9, 100.0 * rate / bound);
        row(
            what,
            &measured,
            &format!("read, CRC32C and BLAKE3 {:.2} GB/s", bound / 1e9),
            Some(("80%", rate >= 0.8 * bound)),
        );
        anyhow::Ok(())
    };
    measure("`scrub`", &|| Ok(()), &|session| {
        Ok(ask(&session.planner, &Scrub::default(), &Call::default()).map(drop)?)
    })?;
    measure("`repair` of a lost cartridge", &|| rig.lose_a_data_cartridge(), &|session| {
        Ok(ask(&session.planner, &Repair::default(), &Call::default()).map(drop)?)
    })
}

pub fn paced_upkeep(bench: &Bench) -> Result<()> {
    heading(PACED);
    let mut config = Config::default();
    config.stage.size.0 = 3 * EACH_BYTES;
    let rig = Rig::new(bench, &config, 3, real_time())?;
    rig.archive(2 * EACH_BYTES)?;
    // A repair reads, writes and reads back, one after another.
    let measure = |what: &str, turns: f64, work: &(dyn Fn(&Session) -> Result<()> + Sync)| {
        let before = rig.tallies();
        let (wall_s, cpu_s) =
            on_one_core(|| rig.session().and_then(|session| clocked(|| work(&session))))?;
        let rate = |before: &Tally, after: &Tally| {
            ((after.read_bytes - before.read_bytes).min(EACH_BYTES), wall_s / turns)
        };
        let note = format!("{:.0}% of the core", 100.0 * cpu_s / wall_s);
        streaming(what, 2, &before, &rig.tallies(), rate, &note);
        anyhow::Ok(())
    };
    measure("`scrub`", 1.0, &|session| {
        Ok(ask(&session.planner, &Scrub::default(), &Call::default()).map(drop)?)
    })?;
    rig.make_room(4, EACH_BYTES * 9 / 8)?;
    rig.lose_a_data_cartridge()?;
    measure("`repair`", 3.0, &|session| {
        Ok(ask(&session.planner, &Repair::default(), &Call::default()).map(drop)?)
    })
}
