//! From the cartridges' labels and indexes to the catalogue's cartridges, stripes and pieces.

use std::{cmp::Reverse, collections::HashMap};

use entail_api::{Call, Result, failed, verbs::Rescued};
use entail_codec::{StripeId, Time, block::record_bytes, chunk::Part, stripe::Stripe};
use entail_wave::{Barcode, Cause, Contents};
use itertools::Itertools;

use crate::{
    Cartridge, CartridgeState, Shared,
    catalogue::{Db, Location, Piece, StoredStripe},
    standing::Standing,
};

/// A stripe, and the newest copy of each member that an index lists.
struct Found {
    written: Time,
    stripe: Stripe,
    copies: Vec<Option<(Time, Location)>>,
}

/// What the cartridges have that is not a stripe's business.
pub struct Indexed {
    pub anchors: Vec<Part>,
    /// Stripes that were new to the catalogue, and lack members.
    pub incomplete: Vec<i64>,
}

impl Found {
    /// A member that no index lists is put on a cartridge with no barcode, for repair to find.
    fn locations(&self) -> Vec<Option<Location>> {
        let nowhere = || Location {
            barcode: Barcode(String::new()),
            block: 0,
            drive: String::new(),
            checked: 0,
        };
        let location = |(member, copy): (usize, &Option<(Time, Location)>)| {
            (self.stripe.member_bytes(member) > 0)
                .then(|| copy.clone().map_or_else(nowhere, |(_, location)| location))
        };
        self.copies.iter().enumerate().map(location).collect()
    }
}

/// Returns the cartridge's record, and when it was last written.
fn take_in(
    barcode: &Barcode,
    contents: Contents,
    found: &mut HashMap<StripeId, Found>,
) -> (Option<Time>, Cartridge) {
    let Contents { label, end_block, indexes } = contents;
    let newest = indexes.first();
    let written = newest.map(|(_, index)| index.time);
    let mut cartridge = Cartridge {
        label: label.id,
        labelled: label.time.seconds,
        end_block: end_block.or(newest.map(|(block, _)| *block)).unwrap_or(1),
        last_index: newest.map(|(block, _)| *block),
        ..Cartridge::blank(barcode.clone())
    };
    if end_block.is_none() {
        cartridge.set_state(CartridgeState::Frozen, "it has no end-of-data mark");
    }
    for (_, index) in indexes {
        for placed in index.fragments.into_iter().filter(|placed| placed.is_sound()) {
            let (member, width) = (usize::from(placed.member), placed.stripe.code.width());
            cartridge.used_bytes +=
                record_bytes(placed.stripe.member_bytes(member) as usize) as u64;
            let new = || Found {
                written: index.time,
                copies: vec![None; width],
                stripe: placed.stripe.clone(),
            };
            let stripe = found.entry(placed.stripe.id).or_insert_with(new);
            stripe.written = stripe.written.min(index.time);
            if stripe.stripe == placed.stripe
                && stripe.copies[member].as_ref().is_none_or(|(time, _)| *time < index.time)
            {
                let (barcode, drive) = (barcode.clone(), index.drive.clone());
                stripe.copies[member] = Some((
                    index.time,
                    Location { barcode, block: placed.block, drive, checked: index.time.seconds },
                ));
            }
        }
    }
    (written, cartridge)
}

/// What an operator has said of a cartridge stands, unless it has been labelled again since.
fn save_cartridges(
    db: &mut Db<'_>,
    mut read: Vec<(Option<Time>, Cartridge)>,
    standing: &mut Standing,
    width: usize,
) -> Result<()> {
    read.sort_by_key(|(written, _)| Reverse(*written));
    for (age, (written, mut cartridge)) in read.into_iter().enumerate() {
        match standing.cartridges.get(&cartridge.barcode) {
            Some(known) if known.label == cartridge.label => {
                let Cartridge { end_block, last_index, used_bytes, .. } = cartridge;
                let grown = Cartridge {
                    end_block,
                    last_index,
                    used_bytes: used_bytes.max(known.used_bytes),
                    ..known.clone()
                };
                cartridge = if end_block > known.end_block { grown } else { known.clone() };
            }
            _ => {
                db.disown(&cartridge.barcode)?;
                // Only those that were written last are known to have had room.
                if cartridge.state == CartridgeState::Open && written.is_some() && age >= width {
                    cartridge.set_state(CartridgeState::Full, "it was no longer being written");
                }
            }
        }
        db.save_cartridge(&cartridge)?;
        standing.cartridges.insert(cartridge.barcode.clone(), cartridge);
    }
    Ok(())
}

/// Where two stripes have one range, as after a repack, it is read from the one that ranks higher.
fn rank(stripe: &StoredStripe, standing: &Standing) -> (bool, bool, i64, i64) {
    let lacking = standing.lacking(stripe).len();
    (lacking == 0, lacking <= stripe.stripe.code.m(), stripe.written, stripe.number)
}

fn save_stripes(db: &mut Db<'_>, found: &[Found], standing: &Standing) -> Result<(u64, Vec<i64>)> {
    let (mut numbers, mut ranks) = (HashMap::new(), HashMap::new());
    for number in db.stripe_numbers(None)? {
        let known = db.stripe(number)?;
        numbers.insert(known.stripe.id, number);
        ranks.insert(number, rank(&known, standing));
    }
    let mut new = Vec::new();
    for found in found {
        let number = match numbers.get(&found.stripe.id) {
            Some(&number) if db.has_stripe(number)? => number,
            _ => *new.push_mut(db.add_stripe(
                &found.stripe,
                &found.locations(),
                found.written.seconds,
            )?),
        };
        let known = db.stripe(number)?;
        for member in standing.lacking(&known) {
            let place = |at: &Location| (at.barcode.clone(), at.block);
            let elsewhere = |(_, at): &&(Time, Location)| {
                known.locations[member].as_ref().map(place) != Some(place(at))
            };
            found.copies[member]
                .iter()
                .filter(elsewhere)
                .try_for_each(|(_, at)| db.note_sound(number, member, at))?;
        }
        let own = *ranks.entry(number).insert_entry(rank(&db.stripe(number)?, standing)).get();
        Piece::all(number, &found.stripe)
            .try_for_each(|piece| db.map(&piece, |other| ranks[&other] > own))?;
        db.forget_if_empty(number)?;
    }
    new.retain(|&number| db.has_stripe(number).unwrap_or(true));
    Ok((new.len() as u64, new.into_iter().filter(|number| !ranks[number].0).collect()))
}

pub fn read(shared: &Shared, rescued: &mut Rescued, call: &Call) -> Result<Indexed> {
    let (store, link) = (&shared.store, shared.link()?);
    let _no_pass = link.writer.passes().one_at_a_time.lock();
    let (inventory, mut standing) = (link.scheduler.inventory()?, shared.reach()?);
    let libraries: HashMap<_, _> = inventory.cartridges().collect();
    let barcodes = Vec::from_iter(libraries.keys().map(|&barcode| barcode.clone()).sorted());
    let (mut found, mut cartridges) = (HashMap::new(), Vec::new());
    for batch in barcodes.chunks(4 * inventory.drives.max(1)) {
        call.cancel.check()?;
        for (barcode, contents) in batch.iter().zip(link.node.contents(batch)) {
            // One that was released may since have been labelled again, and filled.
            let released =
                standing.cartridges.get(barcode).filter(|c| c.state == CartridgeState::Released);
            match contents {
                Ok(None) => {}
                Ok(Some(contents)) if released.is_some_and(|c| c.label == contents.label.id) => {}
                Ok(Some(contents)) if contents.label.block_size != store.block_size() => {
                    let bytes = contents.label.block_size.record_bytes();
                    return Err(failed(format!(
                        "the archive has blocks of {bytes} bytes; run this again with --block-size {bytes}"
                    )));
                }
                Ok(Some(contents)) => {
                    let (_, cartridge) =
                        cartridges.push_mut(take_in(barcode, contents, &mut found));
                    (cartridge.library, cartridge.site) =
                        (libraries[barcode].name.clone(), libraries[barcode].site.clone());
                }
                Err(failure) if failure.is_fatal() => return Err(failure.into()),
                Err(failure) if failure.cause == Cause::Foreign || released.is_some() => {
                    tracing::warn!("cartridge {barcode}: {failure}");
                    // With no record it would be listed as blank.
                    if !standing.cartridges.contains_key(barcode) {
                        let mut foreign = Cartridge::blank(barcode.clone());
                        foreign.set_state(CartridgeState::Foreign, failure);
                        store.catalogue.transaction(|db| db.save_cartridge(&foreign))?;
                    }
                }
                Err(failure) => rescued.problems.push(format!("cartridge {barcode}: {failure}")),
            }
        }
    }
    let down = inventory.libraries.iter().filter(|library| library.cartridges.is_none());
    rescued
        .problems
        .extend(down.map(|library| format!("the node of library {} is down", library.name)));
    rescued.cartridges = cartridges.len() as u64;
    let stripes =
        Vec::from_iter(found.into_values().sorted_by_key(|found| (found.written, found.stripe.id)));
    let width = stripes.last().map_or(0, |newest| newest.stripe.code.width());
    let incomplete;
    (rescued.stripes, incomplete) = store.catalogue.transaction(|db| {
        save_cartridges(db, cartridges, &mut standing, width)?;
        save_stripes(db, &stripes, &standing)
    })?;
    let anchors = stripes.into_iter().flat_map(|found| found.stripe.anchors).filter(Part::is_sound);
    Ok(Indexed { anchors: anchors.unique_by(|part| part.object).collect(), incomplete })
}
