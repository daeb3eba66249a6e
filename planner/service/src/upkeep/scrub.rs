//! Reads cartridges back against their digests, longest unchecked first, and records what it finds.

use entail_api::{
    Call, Result, failed,
    verbs::{Place, Scrub, ScrubResult, Scrubs},
};
use entail_wave::{Failure, ScrubMount, Scrubbed};

use crate::{
    Cartridge, Shared, Store,
    catalogue::{Location, StoredStripe, now},
    standing::Standing,
};

type Members = Vec<(StoredStripe, usize)>;

fn choose<'a>(store: &Store, standing: &'a Standing, verb: &Scrub) -> Result<Vec<&'a Cartridge>> {
    let mut holdings = store.catalogue.db().holdings(verb.drive.as_deref())?;
    if let Some(drive) = verb.drive.as_ref().filter(|_| holdings.is_empty()) {
        return Err(failed(format!(
            "no fragment was written by a drive {drive}; see 'entail drive status'"
        )));
    }
    if let Some(idle) =
        verb.barcodes.iter().find(|&named| !holdings.iter().any(|h| h.barcode == *named))
    {
        return Err(failed(format!("cartridge {idle} holds nothing to scrub")));
    }
    holdings.retain(|holding| {
        verb.older_than.is_none_or(|age| holding.oldest_check < age.ago().as_second())
    });
    let held = holdings.iter().filter_map(|holding| standing.cartridges.get(&holding.barcode));
    let wanted = held.filter(|cartridge| match standing.place(&cartridge.barcode) {
        _ if !verb.barcodes.is_empty() => verb.barcodes.contains(&cartridge.barcode),
        place => place.is_at_hand() || place == Place::Missing,
    });
    // A missing cartridge is reported each time, and so must not use up the limit.
    let (mut wanted, missing): (Vec<_>, Vec<_>) =
        wanted.partition(|c| standing.place(&c.barcode).is_at_hand());
    wanted.truncate(verb.limit.unwrap_or(usize::MAX));
    Ok([wanted, missing].concat())
}

fn members(store: &Store, cartridge: &Cartridge, drive: Option<&String>) -> Result<Members> {
    let on = store.catalogue.db().members_on(&cartridge.barcode, false)?;
    let load = |(number, member)| Ok((store.catalogue.db().stripe(number)?, member));
    let mut members = on.into_iter().map(load).collect::<Result<Members>>()?;
    members.retain(|(stripe, member)| {
        stripe.locations[*member]
            .as_ref()
            .is_some_and(|at| drive.is_none_or(|drive| at.drive == *drive))
    });
    Ok(members)
}

fn record(
    store: &Store,
    cartridge: &Cartridge,
    members: &Members,
    scrubbed: &Scrubbed,
) -> Result<ScrubResult> {
    // A cartridge that no drive will load, or that is not what its barcode says, has lost it all.
    let spoilt = scrubbed.failure.as_ref().filter(|failure| failure.spoils_data());
    let (mut sound, mut bytes) = (0, 0);
    store.catalogue.transaction(|db| {
        for ((stripe, member), verdict) in members.iter().zip(&scrubbed.verdicts) {
            let Some(at) = &stripe.locations[*member] else { continue };
            match verdict.clone().or(spoilt.map(|failure| Err(failure.message.clone()))) {
                Some(Ok(())) => {
                    (sound, bytes) =
                        (sound + 1, bytes + u64::from(stripe.stripe.member_bytes(*member)));
                    db.note_sound(
                        stripe.number,
                        *member,
                        &Location { checked: now(), ..at.clone() },
                    )?;
                }
                Some(Err(problem)) => db.note_damage(&at.barcode, Some(at.block), &problem)?,
                None => {}
            }
        }
        spoilt.map_or(Ok(()), |failure| db.suspect(&cartridge.barcode, &failure.message))
    })?;
    let (barcode, problem) =
        (cartridge.barcode.clone(), scrubbed.failure.as_ref().map(ToString::to_string));
    Ok(ScrubResult { barcode, fragments: members.len() as u64, sound, bytes, problem })
}

pub fn scrub(shared: &Shared, verb: Scrub, call: &Call) -> Result<Scrubs> {
    let (store, link, standing) = (&shared.store, shared.link()?, shared.reach()?);
    let mut results = Vec::new();
    // In service, a drive is left for whoever comes meanwhile.
    let drives = standing.survey.drives.saturating_sub(usize::from(shared.surveyor.is_none()));
    for batch in choose(store, &standing, &verb)?.chunks(drives.max(1)) {
        call.cancel.check()?;
        let _nothing_moves = shared.upkeep.lock();
        let stored = batch
            .iter()
            .map(|c| members(store, c, verb.drive.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        let mount = |(cartridge, members): (&&Cartridge, &Members)| {
            let fragment = |(stripe, member): &(StoredStripe, usize)| {
                Some((stripe.fragment(*member)?, stripe.stripe.digests[*member]))
            };
            ScrubMount {
                volume: cartridge.volume(),
                fragments: members.iter().filter_map(fragment).collect(),
                challenges: Vec::new(),
            }
        };
        let scrubbed = link.node.scrub(batch.iter().zip(&stored).map(mount).collect());
        for ((cartridge, members), scrubbed) in batch.iter().zip(&stored).zip(&scrubbed) {
            let result = results.push_mut(record(store, cartridge, members, scrubbed)?);
            tracing::info!(barcode = %result.barcode, "{} of {} fragments are sound", result.sound, result.fragments);
        }
        if shared.surveyor.is_none() {
            batch.iter().for_each(|cartridge| link.node.dismount(&cartridge.barcode));
        }
        scrubbed
            .into_iter()
            .filter_map(|scrubbed| scrubbed.failure)
            .find(Failure::is_fatal)
            .map_or(Ok(()), Err)?;
    }
    Ok(Scrubs(results))
}
