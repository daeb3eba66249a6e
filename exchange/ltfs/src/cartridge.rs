//! One cartridge, as raw waves reach it.

use std::ops::Range;

use bytes::Bytes;
use entail_api::{Error, Result, failed};
use entail_client::{Client, call};
use entail_wave::{
    Barcode, Cancel, Download, Overwrite, RawEnd, RawJob, RawMedium, RawReport, RawStep, RawWave,
    Upload,
};

/// It is put back in its slot when this is dropped.
pub struct Cartridge<'a> {
    pub(crate) client: Client<'a>,
    pub barcode: Barcode,
}

fn confused() -> Error {
    failed("the node's answer does not fit the wave")
}

impl<'a> Cartridge<'a> {
    pub fn new(client: Client<'a>, barcode: Barcode) -> Self {
        Self { client, barcode }
    }

    fn run(&self, job: RawJob, end: RawEnd) -> Result<RawReport> {
        let wave = RawWave { barcode: self.barcode.clone(), job };
        self.client.planner.raw(wave, end, &call(self.client.cancel))
    }

    pub(crate) fn error(&self, why: impl std::fmt::Display) -> Error {
        failed(format!("cartridge {}: {why}", self.barcode))
    }

    pub(crate) fn probe(&self, overwrite: Option<Overwrite>) -> Result<RawMedium> {
        match self.run(RawJob::Probe { overwrite }, RawEnd::None)? {
            RawReport::Medium(medium) => Ok(medium),
            _ => Err(confused()),
        }
    }

    /// Fails unless a volume could be written to it. It changes nothing.
    pub fn offer(&self, erase: bool) -> Result<RawMedium> {
        self.probe(Some(Overwrite { erase, spare: None }))
    }

    /// Where a partition's data ends, and its last filemarks, the last first.
    pub(crate) fn tail(&self, partition: u8, filemarks: u8) -> Result<(Option<u64>, Vec<u64>)> {
        match self.run(RawJob::Tail { partition, filemarks }, RawEnd::None)? {
            RawReport::Tail { end_block, filemarks } => Ok((end_block, filemarks)),
            _ => Err(confused()),
        }
    }

    /// Gives `take` each record that can be read, with its block. Returns why some could not.
    pub(crate) fn read(
        &self,
        partition: u8,
        record_bytes: u32,
        extents: &[Range<u64>],
        mut take: impl FnMut(u64, Bytes),
    ) -> Result<Option<String>> {
        let ((download, mut lanes), cancel) = (Download::open(1), self.client.cancel);
        let job = RawJob::Read { partition, record_bytes, extents: extents.to_vec() };
        let report = std::thread::scope(|scope| {
            let (wave, lane) =
                (scope.spawn(|| self.run(job, RawEnd::Reader(download))), lanes.remove(0));
            while !cancel.is_set() {
                let frame = match lane.recv_timeout(Cancel::POLL) {
                    Ok(frame) => frame,
                    Err(flume::RecvTimeoutError::Timeout) => continue,
                    Err(flume::RecvTimeoutError::Disconnected) => break,
                };
                for span in frame.spans {
                    let Some(extent) = extents.get(span.tag as usize) else { continue };
                    take(
                        extent.start + span.offset / u64::from(record_bytes),
                        frame.data.slice(span.range),
                    );
                }
            }
            drop(lane);
            wave.join().expect("a wave does not panic")
        });
        match cancel.check().map(|()| report)?? {
            RawReport::Done => Ok(None),
            RawReport::Damaged(why) => Ok(Some(why)),
            _ => Err(confused()),
        }
    }

    /// The records of these blocks, end to end.
    pub(crate) fn gather(
        &self,
        partition: u8,
        record_bytes: u32,
        blocks: Range<u64>,
    ) -> Result<Vec<u8>> {
        let mut records = std::collections::BTreeMap::new();
        let keep = |block, record: Bytes| drop(records.insert(block, record.to_vec()));
        match self.read(partition, record_bytes, std::slice::from_ref(&blocks), keep)? {
            Some(why) => Err(failed(why)),
            None => Ok(records.into_values().fold(Vec::new(), |mut all, record| {
                all.extend(record);
                all
            })),
        }
    }

    /// Formats it, and takes the steps. `send` is to put each of their records, and may stop when a
    /// put is refused, since the wave then says why.
    pub fn write(
        &self,
        erase: bool,
        steps: Vec<RawStep>,
        send: impl FnOnce(&Upload) -> Result<()>,
    ) -> Result<()> {
        let (inlets, inlet) = flume::bounded(1);
        let end = RawEnd::Writer(Box::new(move |inlet| drop(inlets.try_send(inlet))));
        let job = RawJob::Write { overwrite: Overwrite { erase, spare: None }, steps };
        std::thread::scope(|scope| {
            let wave = scope.spawn(|| self.run(job, end));
            let sent = inlet.recv().map_or(Ok(()), |inlet| send(&inlet.open()?));
            let report = wave.join().expect("a wave does not panic");
            self.client.cancel.check()?;
            sent.and(report).map(drop)
        })
    }
}

impl Drop for Cartridge<'_> {
    fn drop(&mut self) {
        self.run(RawJob::Dismount, RawEnd::None).ok();
    }
}
