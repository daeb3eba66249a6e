//! Scrubs cartridges, and reads their indexes, on as many drives as there are.

use std::sync::Arc;

use entail_dataplane::TapeError;
use entail_wave::{Barcode, Cause, Contents, Failure, ScrubMount, Scrubbed, Volume};
use parking_lot::Mutex;

use crate::{
    bay::{Access, Bay},
    dispatch::Want,
    label::Start,
    plant::Plant,
    waves::persevere,
};

pub fn scrub(plant: &Plant, mounts: Vec<ScrubMount>) -> Vec<Scrubbed> {
    let block_size = plant.site.settings.block_size;
    plant.run_all(mounts.into_iter().map(async |mount| {
        let barcode = mount.volume.barcode.clone();
        let scrubbed = Arc::new(Mutex::new(Scrubbed::nothing(&mount, None)));
        let found = scrubbed.clone();
        let scrub = move |bay: &mut Bay| {
            bay.with_tape(&mount.volume, Access::Read, |tape| {
                tape.scrub(&mount, block_size, &mut found.lock())
            })
        };
        let failure =
            persevere(plant, &barcode, Want::cartridge(&barcode), scrub).await.result.err();
        Scrubbed { failure, ..scrubbed.lock().clone() }
    }))
}

pub fn contents(plant: &Plant, barcodes: &[Barcode]) -> Vec<Result<Option<Contents>, Failure>> {
    plant.run_all(barcodes.iter().map(async |barcode| {
        let cartridge = barcode.clone();
        persevere(plant, barcode, Want::cartridge(barcode), move |bay| read(bay, &cartridge))
            .await
            .result
    }))
}

fn read(bay: &mut Bay, barcode: &Barcode) -> Result<Option<Contents>, TapeError> {
    let site = bay.site.clone();
    let label = match &bay.mount(barcode)?.start {
        Start::Blank => return Ok(None),
        Start::Label(label) if label.archive == site.settings.archive => label.clone(),
        Start::Garbled(problem) => {
            return Err(TapeError::Block { position: 0, problem: problem.clone() });
        }
        other => {
            return Err(
                Failure::new(Cause::Foreign, other.describe(barcode, &site.settings)).into()
            );
        }
    };
    let volume = Volume { barcode: barcode.clone(), label: label.id };
    bay.with_tape(&volume, Access::Read, |tape| tape.contents(&label).map(Some))
}
