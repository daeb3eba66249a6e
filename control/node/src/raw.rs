//! Raw waves: which cartridges may be read or overwritten as plain records, and running them.

use std::{ops::Range, sync::Arc};

use entail_dataplane::{RawInflow, RawUnread, TapeError};
use entail_device::Fault;
use entail_wave::{
    Barcode, Cause, Download, Failure, Holds, Inlet, MAX_RAW_RECORD_BYTES, Overwrite, RawEnd,
    RawJob, RawMedium, RawReport, RawStep, RawWave, Ticket,
};
use futures_lite::future::block_on;
use parking_lot::Mutex;

use crate::{
    LocalNode,
    bay::Bay,
    dispatch::Want,
    label::Start,
    node_failure,
    operate::{about, demand_expendable},
};

/// Two for the small partition, and two between it and the large one.
const WRAPS_LOST: u64 = 4;
/// A drive rewrites what it wrote badly, so a tape takes less than its nominal capacity.
const SLACK_PERCENT: u64 = 2;
const NO_PARTITIONS: &str = "its drive cannot use a second partition";

impl LocalNode {
    pub(crate) fn run_raw(&self, wave: RawWave, end: RawEnd) -> Result<RawReport, Failure> {
        let barcode = &wave.barcode;
        match (wave.job, end) {
            (RawJob::Probe { overwrite }, _) => {
                self.on_cartridge(barcode, None, move |bay, code| {
                    overwrite.map(|overwrite| demand_writable(bay, code, overwrite)).transpose()?;
                    probe(bay, code).map(RawReport::Medium)
                })
            }
            (RawJob::Tail { partition, filemarks }, _) => {
                self.on_cartridge(barcode, None, move |bay, code| {
                    tail(bay, code, partition, filemarks)
                })
            }
            (RawJob::Read { partition, record_bytes, extents }, RawEnd::Reader(download)) => {
                self.read_raw(barcode, partition, record_bytes as usize, extents, download)
            }
            (RawJob::Write { overwrite, steps }, RawEnd::Writer(invite)) => {
                self.write_raw(barcode, overwrite, steps, &invite)
            }
            (RawJob::Dismount, _) => {
                self.plant.dismount(barcode);
                Ok(RawReport::Done)
            }
            (RawJob::Read { .. } | RawJob::Write { .. }, _) => {
                Err(node_failure("it has no stream"))
            }
        }
    }

    /// For a client in another process, to which `relay` takes the ticket.
    pub(crate) fn serve_raw(
        &self,
        wave: RawWave,
        relay: impl Fn(Ticket) + Send + Sync + 'static,
    ) -> Result<RawReport, Failure> {
        if !matches!(wave.job, RawJob::Write { .. }) {
            let end = RawEnd::elsewhere(&wave.job, relay, Default::default());
            return self.run_raw(wave, end);
        }
        let (inlets, inlet) = flume::bounded(1);
        let end = RawEnd::Writer(Box::new(move |inlet| drop(inlets.send(inlet))));
        std::thread::scope(|scope| {
            // The write says how it went, even if that is because the stream broke.
            scope.spawn(move || {
                let (upload, cancel) = (inlet.recv().ok()?.open().ok()?, &self.plant.errand.cancel);
                self.engine.serve_upload(upload, relay, cancel).ok()
            });
            self.run_raw(wave, end)
        })
    }

    fn read_raw(
        &self,
        barcode: &Barcode,
        partition: u8,
        record_bytes: usize,
        extents: Vec<Range<u64>>,
        download: Download,
    ) -> Result<RawReport, Failure> {
        let (out, delivered) = self.engine.raw_outflow(download, &self.plant.errand.cancel);
        let whole =
            |(blocks, tag): (Range<u64>, _)| RawUnread { tag, origin: blocks.start, blocks };
        let unread = Mutex::new(Vec::from_iter(extents.into_iter().zip(0..).map(whole)));
        let read = self.on_cartridge(barcode, None, move |bay, barcode| {
            enter(bay, barcode, partition)?;
            bay.with_raw_tape(record_bytes, |tape| {
                tape.read_raw(&mut unread.lock(), record_bytes, &out)
            })
        });
        match delivered().and(read) {
            Ok(()) => Ok(RawReport::Done),
            Err(failure) if failure.cause == Cause::Damaged => {
                Ok(RawReport::Damaged(failure.message))
            }
            Err(failure) => Err(failure),
        }
    }

    /// A stream cannot be had again, so only the mount is tried on several drives.
    fn write_raw(
        &self,
        barcode: &Barcode,
        overwrite: Overwrite,
        steps: Vec<RawStep>,
        invite: &dyn Fn(Inlet),
    ) -> Result<RawReport, Failure> {
        self.on_cartridge(barcode, None, move |bay, code| demand_writable(bay, code, overwrite))?;
        let (inflow, upload) = RawInflow::open();
        invite(Inlet::Here(upload));
        let (own, cartridge) = (inflow.clone(), Arc::new(barcode.clone()));
        let write = move |bay: &mut Bay| {
            let before_bytes = bay.usage.written_bytes;
            let outcome = bay.attempt(&cartridge, |bay| {
                demand_writable(bay, &cartridge, overwrite)?;
                bay.cancel.check()?;
                bay.drive.format(true)?;
                bay.with_raw_tape(MAX_RAW_RECORD_BYTES, |tape| tape.write_raw(&steps, &own))
            });
            bay.forget_contents();
            outcome.result.map(|()| RawReport::Written(bay.usage.written_bytes - before_bytes))
        };
        let written = block_on(self.plant.run(Want::cartridge(barcode), write));
        let written = written.unwrap_or_else(|| Err(self.plant.no_drive(barcode)));
        let written = written.map_err(|failure| about(barcode, failure));
        written.inspect_err(|failure| inflow.fail(failure.clone()))
    }
}

fn demand_writable(
    bay: &mut Bay,
    barcode: &Barcode,
    overwrite: Overwrite,
) -> Result<(), TapeError> {
    let medium = &bay.mount(barcode)?.medium;
    let refusal = match (medium.write_protected, medium.worm) {
        (true, _) => "it is write-protected; slide its tab",
        (_, true) => "it is WORM, which cannot be partitioned",
        _ if !bay.drive.can_divide()? => NO_PARTITIONS,
        _ => return demand_expendable(bay, barcode, overwrite, |_, _| false),
    };
    Err(Failure::new(Cause::Foreign, refusal).into())
}

fn probe(bay: &mut Bay, barcode: &Barcode) -> Result<RawMedium, TapeError> {
    let site = bay.site.clone();
    let loaded = bay.mount(barcode)?;
    let (start, media, first_bytes) =
        (loaded.start.clone(), loaded.media(), loaded.medium.capacity_bytes);
    let divided = start == Start::Ltfs || bay.drive.last_partition()? > 0;
    let second_bytes = if divided { bay.drive.attributes_of(1)?.capacity_bytes } else { Some(0) };
    let stated = first_bytes.zip(second_bytes).map(|(first, second)| first.saturating_add(second));
    let capacity_bytes = stated.unwrap_or(u64::MAX).min(media.capacity_bytes());
    let lost_bytes = capacity_bytes / u64::from(media.wraps()) * WRAPS_LOST;
    Ok(RawMedium {
        holds: match start {
            Start::Blank => Holds::Nothing,
            Start::Label(_) | Start::Garbled(_) => Holds::Entail,
            Start::Ltfs => Holds::Ltfs,
            Start::Foreign => Holds::Other,
        },
        description: start.describe(barcode, &site.settings),
        media: media.to_string(),
        capacity_bytes,
        room_bytes: capacity_bytes - lost_bytes - capacity_bytes / 100 * SLACK_PERCENT,
        max_record_bytes: bay.drive.max_record_bytes().min(MAX_RAW_RECORD_BYTES) as u32,
    })
}

/// An archive's own cartridges are read only through its catalogue.
fn enter(bay: &mut Bay, barcode: &Barcode, partition: u8) -> Result<(), TapeError> {
    if bay.mount(barcode)?.start.id().is_some() {
        return Err(node_failure("it is a cartridge of an Entail archive").into());
    } else if !bay.drive.can_divide()? {
        return Err(node_failure(NO_PARTITIONS).into());
    } else if bay.drive.partition() != partition {
        bay.drive.locate_in(partition, 0)?;
    }
    Ok(())
}

fn tail(bay: &mut Bay, barcode: &Barcode, partition: u8, most: u8) -> Result<RawReport, TapeError> {
    enter(bay, barcode, partition)?;
    let end_block = match bay.drive.space_to_end() {
        Err(error) if error.fault() == Fault::NoEndOfData => None,
        end => Some(end?),
    };
    let filemarks = std::iter::from_fn(|| bay.drive.back_to_filemark().transpose());
    Ok(RawReport::Tail {
        end_block,
        filemarks: filemarks.take(most.into()).collect::<Result<_, _>>()?,
    })
}
