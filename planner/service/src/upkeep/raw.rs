//! Raw waves, and what the catalogue must allow and remember of them.

use entail_api::{Call, Result};
use entail_wave::{Cause, Holds, RawEnd, RawJob, RawReport, RawWave};

use super::cartridges::{expendable, look, record};
use crate::{Cartridge, CartridgeState, Shared, rescue};

pub fn raw(
    shared: &std::sync::Arc<Shared>,
    mut wave: RawWave,
    end: RawEnd,
    call: &Call,
) -> Result<RawReport> {
    let (link, barcode, catalogue) =
        (shared.link()?, wave.barcode.clone(), &shared.store.catalogue);
    let is_write = matches!(wave.job, RawJob::Write { .. });
    let (RawJob::Probe { overwrite: Some(overwrite) } | RawJob::Write { overwrite, .. }) =
        &mut wave.job
    else {
        let known = record(&look(shared)?, &barcode)?;
        let report = link.node.raw(wave, end, &call.cancel)?;
        note_found(shared, known, &report)?;
        return Ok(report);
    };
    rescue::catch_up_if_behind(shared, call)?;
    let no_pass = link.writer.passes().one_at_a_time.lock();
    let old = expendable(shared, &barcode)?;
    // One that was released is not written by any pass, and must not forget its label.
    let released = old.state == CartridgeState::Released;
    overwrite.spare = released.then_some(old.label);
    let set_aside = |note: &str, used_bytes| {
        let mut new = Cartridge { used_bytes, ..Cartridge::blank(barcode.clone()) };
        new.set_state(CartridgeState::Ltfs, note);
        catalogue.transaction(|db| db.save_cartridge(&new))
    };
    (is_write && !released).then(|| set_aside("its export has not finished", 0)).transpose()?;
    drop(no_pass);
    let result = link.node.raw(wave, end, &call.cancel);
    match &result {
        Ok(RawReport::Written(bytes)) => set_aside("", *bytes)?,
        Err(failure) if is_write && failure.cause == Cause::Foreign => {
            catalogue.transaction(|db| db.save_cartridge(&old))?;
        }
        _ => {}
    }
    Ok(result?)
}

/// A cartridge that was presumed blank may turn out not to be.
fn note_found(shared: &Shared, mut known: Cartridge, report: &RawReport) -> Result<()> {
    let RawReport::Medium(medium) = report else { return Ok(()) };
    let is_unknown =
        known.is_blank() && known.end_block == 0 || known.state == CartridgeState::Foreign;
    match medium.holds {
        Holds::Ltfs if is_unknown => known.set_state(CartridgeState::Ltfs, ""),
        Holds::Other if is_unknown => known.set_state(CartridgeState::Foreign, &medium.description),
        _ => return Ok(()),
    }
    shared.store.catalogue.transaction(|db| db.save_cartridge(&known))
}
