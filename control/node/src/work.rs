//! Runs a wave that came from another process.

use std::sync::Arc;

use entail_wave::{Cancel, Download, Event, Failure, Node, Outcome, ReadStep, Work};

use crate::{LocalNode, waves, witness::witness};

/// Whoever passes a wave's events on to the planner.
pub trait Observer: Clone + Send + Sync + 'static {
    /// It must not block. The tiles of an event that is not wanted are released.
    fn tell(&self, event: Event) -> bool;

    /// Waits until the planner has acknowledged every event so far.
    fn heard(&self) -> impl Future<Output = ()>;
}

impl LocalNode {
    /// The work must have passed its [check](Work::check).
    pub fn perform(&self, work: Work, observer: &impl Observer) -> Result<Outcome, Failure> {
        let (engine, cancel) = (&self.engine, &self.plant.errand.cancel);
        let tell = |event: Event| {
            let tiles = event.tiles();
            if !observer.tell(event) {
                engine.release(&tiles);
            }
        };
        let invite = |stream| {
            let observer = observer.clone();
            move |ticket| _ = observer.tell(Event::Ticket { stream, ticket })
        };
        let download = |stream| Download::elsewhere(invite(stream), Cancel::default());
        match work {
            Work::Ingest { lease, compression } => {
                let (teller, hearer) = (observer.clone(), observer.clone());
                let staged = Box::new(move |tile| teller.tell(Event::Staged(tile)));
                let recorded = async move || hearer.heard().await;
                engine.serve_ingest((lease, compression), staged, invite(0), recorded, cancel)?;
            }
            Work::Read { wave, streams, summands } => {
                let downloads = (0..streams).map(download).collect();
                let step = |step| match step {
                    ReadStep::DrivesFree => tell(Event::DrivesFree),
                    ReadStep::Report { stream, report } => tell(Event::Report { stream, report }),
                };
                waves::read(&self.plant, engine, &Arc::new(wave), summands, downloads, &step);
            }
            Work::Write(wave) => return Ok(Outcome::Written(self.write(Arc::new(wave)))),
            Work::Digest(wave) => {
                return waves::digest(engine, &Arc::new(wave)).map(Outcome::Digests);
            }
            Work::Offer(tiles) => engine.offer(tiles, download(0), cancel)?,
            Work::Fetch { ticket, tiles } => {
                engine.fetch(&ticket, &tiles, cancel, |tile| tell(Event::Staged(tile)))?;
            }
            Work::Shelve { to, tiles, sync } => engine.shelve(&to, &tiles, sync)?,
            Work::SweepShelf(keep) => engine.sweep_shelf(&keep)?,
            Work::Witness(hash) => return witness(self.settings(), hash).map(Outcome::Witnessed),
            Work::Scrub(mounts) => return Ok(Outcome::Scrubbed(self.scrub(mounts))),
            Work::Contents(barcodes) => return Ok(Outcome::Contents(self.contents(&barcodes))),
            Work::Import(named) => return self.import(&named).map(Outcome::Imported),
            Work::Export(barcode) => self.export(&barcode)?,
            Work::Label { volume, spare, erase } => self.label(&volume, spare, erase)?,
            Work::Dismount(barcode) => self.dismount(&barcode),
            Work::Raw(wave) => return self.serve_raw(wave, invite(0)).map(Outcome::Raw),
            Work::Park => return Ok(Outcome::Parked(self.park())),
        }
        Ok(Outcome::Done)
    }
}
