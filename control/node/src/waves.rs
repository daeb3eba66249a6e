//! Runs a wave's mounts, and tries again where another drive, or the same one put right, may do
//! better.

use std::sync::Arc;

use entail_codec::Digest;
use entail_dataplane::{Engine, Recall, TapeError, Unverified, Writing};
use entail_wave::{
    Barcode, Cause, Download, Failure, OnStep, Pass, ReadReport, ReadWave, Summands, WriteMount,
    WriteReport, WriteWave,
};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::{
    bay::{Access, Bay, Outcome},
    dispatch::Want,
    health::Retry,
    plant::Plant,
    roster::Service,
};

const MAX_ATTEMPTS: usize = 6;
/// If this many drives find the same damage, it is the cartridge's.
const DRIVES_TO_CONVICT: usize = 2;
const STRIKES_TO_FENCE: u8 = 3;
/// A drive can go wrong so that only it reads what it writes, and its own read-back never tells.
const CROSS_CHECK_EVERY: SignedDuration = SignedDuration::from_hours(24);

/// How a job went, after all its attempts.
pub struct Tried<T> {
    pub result: Result<T, Failure>,
    suspect: Option<String>,
    /// The drives that found damage.
    failed: Vec<usize>,
    /// Of the drives, mounts included.
    seconds: f64,
}

pub async fn persevere<T: Send + 'static>(
    plant: &Plant,
    barcode: &Barcode,
    want: Want,
    job: impl Fn(&mut Bay) -> Result<T, TapeError> + Send + Sync + 'static,
) -> Tried<T> {
    persevere_while(plant, barcode, want, || true, job).await
}

/// If it is not `needed` by the time that a drive is free, it is cancelled, and nothing is mounted.
async fn persevere_while<T: Send + 'static>(
    plant: &Plant,
    barcode: &Barcode,
    mut want: Want,
    needed: impl Fn() -> bool + Send + Sync + 'static,
    job: impl Fn(&mut Bay) -> Result<T, TapeError> + Send + Sync + 'static,
) -> Tried<T> {
    let job = Arc::new((needed, job));
    let mut tried = Tried {
        result: Err(plant.no_drive(barcode)),
        suspect: None,
        failed: Vec::new(),
        seconds: 0.0,
    };
    for _ in 0..MAX_ATTEMPTS {
        let (job, cartridge) = (job.clone(), barcode.clone());
        let attempt = move |bay: &mut Bay| {
            let (needed, job) = &*job;
            let needless =
                Outcome { result: Err(Failure::cancelled()), retry: Retry::No, suspect: None };
            let started = bay.drive.now();
            let outcome = if needed() { bay.attempt(&cartridge, job) } else { needless };
            (bay.number(), outcome, bay.drive.now().saturating_sub(started))
        };
        let Some((drive, Outcome { result, retry, suspect }, took)) =
            plant.run(want.clone(), attempt).await
        else {
            break;
        };
        (tried.result, tried.suspect) = (result, suspect);
        tried.seconds += took.as_secs_f64();
        match &tried.result {
            Ok(_) => score(plant, drive, &tried.failed),
            Err(failure) if retry == Retry::Elsewhere => {
                want.avoid.push(drive);
                tried.failed.extend((failure.cause == Cause::Damaged).then_some(drive));
            }
            Err(_) => {}
        }
        if retry == Retry::No || tried.failed.len() == DRIVES_TO_CONVICT {
            break;
        }
        if let Err(failure) = &tried.result {
            tracing::info!("cartridge {barcode}: {failure}; trying again");
        }
    }
    tried
}

/// Counts it against the drives that `failed` that `winner` managed the same cartridge.
fn score(plant: &Plant, winner: usize, failed: &[usize]) {
    let roster = &plant.site.roster;
    roster.update_drive(&plant.serials[winner], |record| record.strikes = 0);
    for serial in failed.iter().map(|&drive| &plant.serials[drive]) {
        roster.update_drive(serial, |record| record.strikes += 1);
        let record = roster.drive(serial);
        if record.strikes >= STRIKES_TO_FENCE && record.service == Service::Ready {
            plant.fence(serial, "it keeps failing on cartridges that other drives can use");
        }
    }
}

/// A cartridge is touched only if all that it needs is in the stage, and is what it should be.
fn prepare(engine: &Engine, wave: &Arc<WriteWave>) -> Result<Writing, Failure> {
    engine.has_all(wave.tiles())?;
    let writing = Writing::start(engine, wave.clone());
    writing.check_sources(engine).map(|()| writing)
}

pub fn digest(engine: &Engine, wave: &Arc<WriteWave>) -> Result<Vec<Option<Vec<Digest>>>, Failure> {
    let writing = prepare(engine, wave)?;
    writing.digest_all(engine)?;
    Ok((0..wave.stripes.len()).map(|at| writing.digests(at)).collect())
}

pub fn write(plant: &Plant, engine: &Engine, wave: &Arc<WriteWave>) -> WriteReport {
    let writing = match prepare(engine, wave) {
        Ok(writing) => writing,
        Err(failure) => return WriteReport::failed(wave, &failure),
    };
    for mount in plant.drives_for(&Want::default())..wave.mounts.len() {
        writing.digest_ahead(engine.shard(mount), mount);
    }
    let mounts = wave.mounts.iter().enumerate();
    let passes =
        plant.run_all(mounts.map(|(number, mount)| write_mount(plant, &writing, number, mount)));
    writing.settle();
    WriteReport { passes, digests: (0..wave.stripes.len()).map(|at| writing.digests(at)).collect() }
}

enum Wrote {
    Verified(Pass),
    /// By this drive, for another to read back.
    Flushed(usize, Unverified),
}

async fn write_mount(
    plant: &Plant,
    writing: &Writing,
    number: usize,
    mount: &WriteMount,
) -> Result<Pass, Failure> {
    let barcode = &mount.volume.barcode;
    let access = if mount.end_block == 0 { Access::AppendOrLabel } else { Access::Append };
    let another_drive = plant.drives_for(&Want::cartridge(barcode)) > 1;
    let (pipeline, volume) = (writing.clone(), mount.volume.clone());
    let write = move |bay: &mut Bay| {
        let (drive, checked) = (bay.number(), bay.site.roster.drive(&bay.serial()).cross_checked);
        let due =
            checked.is_none_or(|then| Timestamp::now().duration_since(then) > CROSS_CHECK_EVERY);
        bay.with_tape(&volume, access, |tape| {
            let written = pipeline.write(tape, number)?;
            if due && another_drive {
                return Ok(Wrote::Flushed(drive, written));
            }
            pipeline.verify(tape, &written).map(Wrote::Verified)
        })
    };
    let tried = persevere(plant, barcode, Want::cartridge(barcode), write).await;
    let (mut pass, suspect) = match tried.result? {
        Wrote::Verified(pass) => (pass, tried.suspect),
        Wrote::Flushed(writer, written) => {
            let checked = cross_check(plant, writing, mount, writer, written).await;
            (checked.result?, checked.suspect.or(tried.suspect))
        }
    };
    pass.closed = suspect.map(|reason| Failure::new(Cause::Damaged, reason)).or(pass.closed);
    Ok(pass)
}

async fn cross_check(
    plant: &Plant,
    writing: &Writing,
    mount: &WriteMount,
    writer: usize,
    written: Unverified,
) -> Tried<Pass> {
    let (barcode, serial) = (&mount.volume.barcode, &plant.serials[writer]);
    let (pipeline, volume, written) = (writing.clone(), mount.volume.clone(), Arc::new(written));
    let verify = move |bay: &mut Bay| {
        bay.with_tape(&volume, Access::Read, |tape| pipeline.verify(tape, &written))
    };
    let others = Want { avoid: vec![writer], ..Want::cartridge(barcode) };
    let tried = persevere(plant, barcode, others, verify.clone()).await;
    if tried.result.is_ok() {
        plant
            .site
            .roster
            .update_drive(serial, |record| record.cross_checked = Some(Timestamp::now()));
        return tried;
    }
    let own = Want { only: Some(writer), ..Want::cartridge(barcode) };
    let own = persevere(plant, barcode, own, verify).await;
    if own.result.is_ok() && tried.failed.len() == DRIVES_TO_CONVICT {
        plant.fence(serial, "other drives cannot read what it writes");
    }
    if tried.failed.is_empty() { own } else { tried }
}

pub fn read(
    plant: &Plant,
    engine: &Engine,
    wave: &Arc<ReadWave>,
    summands: Vec<Summands>,
    downloads: Vec<Download>,
    step: OnStep<'_>,
) {
    let (drives, cancel) = (plant.drives_for(&Want::default()), &plant.errand.cancel);
    let recall = Arc::new(Recall::start(engine, wave.clone(), summands, downloads, drives, cancel));
    let read_volume = async |number: usize| {
        let unread = Arc::new(Mutex::new(recall.unread(number)));
        let (pipeline, left, volume) =
            (recall.clone(), unread.clone(), wave.volumes[number].clone());
        let barcode = &wave.volumes[number].barcode;
        let read = move |bay: &mut Bay| {
            bay.with_tape(&volume, Access::Read, |tape| pipeline.read(tape, &mut left.lock()))
        };
        let (pipeline, left) = (recall.clone(), unread.clone());
        let needed = move || pipeline.still_wants(&mut left.lock());
        let tried = persevere_while(plant, barcode, Want::cartridge(barcode), needed, read).await;
        let unread = unread.lock();
        (number, tried, recall.abandon(&unread), unread.count())
    };
    let wanted = (0..wave.volumes.len()).filter(|&number| recall.unread(number).count() > 0);
    let mut report = ReadReport::default();
    for (number, tried, damage, unread) in plant.run_all(wanted.map(read_volume)) {
        report.drive_seconds.extend((tried.seconds > 0.0).then_some((number, tried.seconds)));
        match tried.result {
            Err(failure) if failure.cause == Cause::Cancelled && !cancel.is_set() => {}
            Err(failure) if unread > damage.len() || failure.is_fatal() => {
                report.failures.push((number, failure))
            }
            Err(failure) => report.suspects.push((number, failure)),
            Ok(()) => {
                let suspect = tried.suspect.map(|reason| Failure::new(Cause::Damaged, reason));
                report.suspects.extend(suspect.map(|failure| (number, failure)));
            }
        }
        report.damage.extend(damage);
    }
    let recall = Arc::into_inner(recall).expect("every job has ended");
    recall.finish(&report, step);
}
