//! What an operator does with cartridges, which takes both the catalogue and the library.

use std::collections::{BTreeMap, BTreeSet};

use entail_api::{
    Call, Result, failed,
    verbs::{
        CartridgeContents, CartridgeInfo, CartridgeList, CartridgeMark, Cartridges, Contents,
        Export, Import, Mark, Relabel,
    },
};
use entail_codec::{LabelId, volume::FIRST_DATA_BLOCK};
use entail_wave::{Barcode, Cause, Failure, Volume};

use crate::{
    Away, Cartridge, CartridgeState, Service, Shared, Store, catalogue::Piece, history,
    standing::Standing,
};

/// The fragments on a cartridge, counted.
#[derive(Default)]
pub struct Liveness {
    data: u64,
    parities: u64,
    /// A parity is as live as its stripe.
    live_bytes: u64,
    stripes: Vec<i64>,
}

impl Liveness {
    /// Trailers and indexes do not count, since a repack would only write them again.
    pub fn dead_bytes(&self, used_bytes: u64) -> u64 {
        const OVERHEAD_BYTES: u64 = 4096;
        used_bytes.saturating_sub(self.live_bytes + (self.data + self.parities) * OVERHEAD_BYTES)
    }
}

pub fn live_bytes(store: &Store, barcode: &Barcode) -> Result<Liveness> {
    let (members, mut found) =
        (store.catalogue.db().members_on(barcode, false)?, Liveness::default());
    for (number, member) in members {
        let mut db = store.catalogue.db();
        let (stripe, pieces) = (db.stripe(number)?, db.pieces_in(number)?);
        let live = u128::from(pieces.iter().map(Piece::bytes).sum::<u64>());
        found.live_bytes += (u128::from(stripe.stripe.member_bytes(member)) * live
            / u128::from(stripe.data_bytes().max(1))) as u64;
        *if member < stripe.stripe.code.k() { &mut found.data } else { &mut found.parities } += 1;
        found.stripes.push(number);
    }
    Ok(found)
}

/// With the finest places that can be had.
pub(super) fn look(shared: &Shared) -> Result<Standing> {
    shared.surveyor.as_ref().map_or_else(|| shared.reach(), |survey| shared.standing_by(survey()?))
}

pub(super) fn record(standing: &Standing, barcode: &Barcode) -> Result<Cartridge> {
    let blank =
        || standing.survey.places.contains_key(barcode).then(|| Cartridge::blank(barcode.clone()));
    (standing.cartridges.get(barcode).cloned().or_else(blank)).ok_or_else(|| {
        failed(format!("the pool has no cartridge {barcode}; see 'entail cartridge list'"))
    })
}

fn info(standing: &Standing, barcode: &Barcode) -> Result<CartridgeInfo> {
    let cartridge = record(standing, barcode)?;
    Ok(CartridgeInfo {
        state: if cartridge.is_blank() && cartridge.end_block == 0 {
            "blank".to_owned()
        } else {
            cartridge.state.to_string()
        },
        place: standing.place(barcode),
        label: (cartridge.end_block > 0).then(|| cartridge.label.to_string()),
        library: standing
            .survey
            .places
            .get(barcode)
            .map_or(cartridge.library, |(_, library)| library.clone()),
        barcode: cartridge.barcode,
        used_bytes: cartridge.used_bytes,
        note: cartridge.note,
    })
}

fn list(shared: &Shared, barcodes: &[Barcode]) -> Result<CartridgeList> {
    let standing = look(shared)?;
    Ok(CartridgeList(barcodes.iter().filter_map(|barcode| info(&standing, barcode).ok()).collect()))
}

pub fn cartridges(shared: &Shared, _: Cartridges, _: &Call) -> Result<CartridgeList> {
    let standing = look(shared)?;
    let all: BTreeSet<_> =
        standing.cartridges.keys().chain(standing.survey.places.keys()).collect();
    all.into_iter()
        .map(|barcode| info(&standing, barcode))
        .collect::<Result<_>>()
        .map(CartridgeList)
}

pub fn cartridge_contents(
    shared: &Shared,
    Contents { barcode }: Contents,
    _: &Call,
) -> Result<CartridgeContents> {
    let (catalogue, cartridge) = (&shared.store.catalogue, info(&look(shared)?, &barcode)?);
    let (found, mut collections) = (live_bytes(&shared.store, &barcode)?, BTreeMap::new());
    for &stripe in &found.stripes {
        catalogue
            .db()
            .owners_in(stripe)?
            .into_iter()
            .for_each(|owner| *collections.entry(owner).or_default() += 1);
    }
    let written = catalogue.db().fragments_on(&barcode)?;
    Ok(CartridgeContents {
        cartridge,
        written,
        data_fragments: found.data,
        parity_fragments: found.parities,
        live_bytes: found.live_bytes,
        collections,
    })
}

pub fn mark_cartridge(
    shared: &Shared,
    Mark { barcode, mark, note }: Mark,
    _: &Call,
) -> Result<CartridgeList> {
    history::check_text("a note", &note)?;
    let unlisted = record(&look(shared)?, &barcode)?;
    shared.store.catalogue.transaction(|db| {
        let mut cartridge =
            db.cartridges()?.into_iter().find(|known| known.barcode == barcode).unwrap_or(unlisted);
        match mark {
            CartridgeMark::Freeze | CartridgeMark::Thaw
                if cartridge.state == CartridgeState::Retired =>
            {
                return Err(failed(format!("cartridge {barcode} is retired, which is for good")));
            }
            CartridgeMark::Freeze | CartridgeMark::Thaw
                if cartridge.state == CartridgeState::Ltfs =>
            {
                return Err(failed(format!(
                    "cartridge {barcode} holds an LTFS volume, so no archive writes to it"
                )));
            }
            CartridgeMark::Freeze => cartridge.set_state(CartridgeState::Frozen, note),
            CartridgeMark::Thaw => cartridge.set_state(CartridgeState::Open, note),
            CartridgeMark::Retire => cartridge.set_state(CartridgeState::Retired, note),
            CartridgeMark::Lost => cartridge.away = Some(Away::Lost),
            CartridgeMark::Vaulted => cartridge.away = Some(Away::Vaulted),
            CartridgeMark::Found => cartridge.away = None,
        }
        db.save_cartridge(&cartridge)
    })?;
    list(shared, &[barcode])
}

/// A cartridge counts as vaulted before it moves, so that a kill cannot leave it missing.
pub fn export(shared: &Shared, Export { barcodes }: Export, _: &Call) -> Result<CartridgeList> {
    let link = shared.link()?;
    let _no_pass = link.writer.passes().one_at_a_time.lock();
    for barcode in barcodes.chunks(1) {
        let mut was = None;
        let vault = |c: &mut Cartridge| was = c.away.replace(Away::Vaulted);
        shared.store.catalogue.transaction(|db| db.change_cartridges(barcode, vault))?;
        if let Err(failure) = link.node.export(&barcode[0]) {
            shared
                .store
                .catalogue
                .transaction(|db| db.change_cartridges(barcode, |c| c.away = was))?;
            return Err(failure.into());
        }
    }
    list(shared, &barcodes)
}

pub fn import(shared: &Shared, Import { barcodes }: Import, _: &Call) -> Result<CartridgeList> {
    let imported = shared.link()?.node.import(&barcodes)?;
    shared.store.catalogue.transaction(|db| db.change_cartridges(&imported, |c| c.away = None))?;
    // They may have the fragments that a rescue did not find.
    let known = shared.store.cartridges()?;
    let any_new = imported.iter().any(|barcode| known.iter().all(|c| c.barcode != *barcode));
    if any_new && shared.store.catalogue.db().has_unplaced()? {
        tracing::warn!("the next command that writes will first catch up from the cartridges");
        shared.store.catalogue.db().set_lag(crate::catalogue::Lag::Behind)?;
    }
    list(shared, &imported)
}

pub fn label_cartridges(
    shared: &Shared,
    Relabel { barcodes, erase }: Relabel,
    _: &Call,
) -> Result<CartridgeList> {
    let node = &shared.link()?.node;
    barcodes.iter().try_for_each(|barcode| {
        with_new_label(shared, barcode, |volume, spare| node.label(volume, spare, erase))
    })?;
    list(shared, &barcodes)
}

/// Its record. A cartridge that holds any fragment which a stripe needs is never overwritten.
pub(super) fn expendable(shared: &Shared, barcode: &Barcode) -> Result<Cartridge> {
    let (catalogue, old) = (&shared.store.catalogue, record(&look(shared)?, barcode)?);
    let fragments = catalogue.db().members_on(barcode, false)?.len();
    if fragments > 0 {
        return Err(failed(format!(
            "cartridge {barcode} holds {fragments} fragments of this archive, so it is never overwritten; 'entail repack {barcode}' empties it"
        )));
    } else if old.state == CartridgeState::Retired {
        return Err(failed(format!("cartridge {barcode} is retired, which is for good")));
    } else if old.used_bytes > 0 {
        shared.store.demand_current("overwrite a cartridge")?;
    }
    Ok(old)
}

fn with_new_label<T>(
    shared: &Shared,
    barcode: &Barcode,
    work: impl FnOnce(&Volume, Option<LabelId>) -> Result<T, Failure>,
) -> Result<T> {
    let _no_pass = shared.link()?.writer.passes().one_at_a_time.lock();
    let (catalogue, old) = (&shared.store.catalogue, expendable(shared, barcode)?);
    let mut new = Cartridge::blank(barcode.clone());
    // Until the outcome is known, it bears one label or the other and must not be written.
    new.set_state(
        CartridgeState::Frozen,
        "its labelling was cut short; label it again, with --erase",
    );
    // One that was released is not written either, and must not forget its label.
    let released = old.state == CartridgeState::Released;
    (!released).then(|| catalogue.transaction(|db| db.save_cartridge(&new))).transpose()?;
    let result = work(&new.volume(), released.then_some(old.label));
    let settled = match &result {
        Ok(_) => Cartridge {
            label: new.label,
            end_block: FIRST_DATA_BLOCK,
            ..Cartridge::blank(new.barcode)
        },
        Err(failure) if released || matches!(failure.cause, Cause::Foreign | Cause::ReadOnly) => {
            old
        }
        Err(_) => new,
    };
    catalogue.transaction(|db| db.save_cartridge(&settled))?;
    Ok(result?)
}

impl Service {
    /// For work that labels a scratch cartridge, such as a drive's self-test.
    pub fn with_new_label<T>(
        &self,
        barcode: &Barcode,
        work: impl FnOnce(&Volume, Option<LabelId>) -> Result<T, Failure>,
    ) -> Result<T> {
        with_new_label(&self.0, barcode, work)
    }
}
