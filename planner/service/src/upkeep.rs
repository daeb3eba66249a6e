//! Scrub, repair, and how safe the archive is. None of it needs a key.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use entail_api::{Result, Urgency, failed};
use entail_wave::{Barcode, ScrubMount, StripePlan, TILE_BYTES};
use jiff::Timestamp;
use serde::Serialize;

use crate::{Away, Cartridge, Service, Store, catalogue::StoredStripe, recall::Session};

#[derive(Clone, Debug, Default)]
pub struct ScrubOptions {
    /// All in the library, if empty.
    pub cartridges: Vec<Barcode>,
    /// Only what this drive wrote.
    pub drive: Option<String>,
    /// Only cartridges with a fragment that was last read back before this.
    pub unchecked_since: Option<Timestamp>,
    pub most_cartridges: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct ScrubResult {
    pub barcode: Barcode,
    pub fragments: u64,
    pub sound: u64,
    pub bytes: u64,
    pub problem: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Repaired {
    pub fragments: u64,
    pub bytes: u64,
    /// Too few of their stripes' other members are at hand.
    pub beyond_repair: u64,
    pub reasons: BTreeSet<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Safety {
    /// How many more cartridges the weakest stripe that has lost any can lose. Below 0, data is lost.
    pub worst_margin: Option<i64>,
    pub stripes_short: u64,
    pub fragments_to_repair: u64,
    /// Neither in the library nor vaulted.
    pub missing: Vec<Barcode>,
    pub vaulted: Vec<Barcode>,
    pub oldest_check: Option<(Barcode, Timestamp)>,
}

/// A stripe, and its members that are damaged or gone.
struct Short {
    stripe: Arc<StoredStripe>,
    members: BTreeSet<usize>,
}

impl Short {
    fn margin(&self) -> i64 {
        self.stripe.stripe.code.m() as i64 - self.members.len() as i64
    }
}

impl Store {
    /// The stripes that are short of their full margin, most endangered first, and the whole picture.
    fn shortfall(&self, present: &HashSet<Barcode>) -> Result<(Vec<Short>, Safety)> {
        let cartridges = self.cartridges()?;
        let away = |barcode: &Barcode| {
            cartridges.iter().find(|c| c.barcode == *barcode).and_then(|c| c.away)
        };
        let (mut db, mut safety) = (self.catalogue.db(), Safety::default());
        let mut members = BTreeMap::<i64, BTreeSet<usize>>::new();
        for holding in db.holdings(None)? {
            let barcode = holding.barcode;
            let gone = match away(&barcode) {
                Some(Away::Lost) => true,
                _ if present.contains(&barcode) => false,
                Some(Away::Vaulted) => {
                    safety.vaulted.push(barcode.clone());
                    false
                }
                None => true,
            };
            if gone || holding.damaged > 0 {
                for (stripe, member) in db.members_on(&barcode, !gone)? {
                    members.entry(stripe).or_default().insert(member);
                }
            }
            if !gone {
                safety.oldest_check.get_or_insert((
                    barcode,
                    Timestamp::from_second(holding.oldest_check).map_err(failed)?,
                ));
            } else if !barcode.0.is_empty() {
                safety.missing.push(barcode);
            }
        }
        let short = |(number, members)| Ok(Short { stripe: Arc::new(db.stripe(number)?), members });
        let mut short = members.into_iter().map(short).collect::<Result<Vec<_>>>()?;
        short.sort_by_key(Short::margin);
        safety.worst_margin = short.first().map(Short::margin);
        safety.stripes_short = short.len() as u64;
        safety.fragments_to_repair = short.iter().map(|short| short.members.len() as u64).sum();
        Ok((short, safety))
    }

    /// `present` are the cartridges in the library.
    pub fn safety(&self, present: &HashSet<Barcode>) -> Result<Safety> {
        Ok(self.shortfall(present)?.1)
    }
}

impl Service {
    /// Reads cartridges back against their digests, longest unchecked first, and records what it finds.
    pub fn scrub(
        &self,
        options: &ScrubOptions,
        mut done: impl FnMut(&ScrubResult),
    ) -> Result<Vec<ScrubResult>> {
        let (store, link) = (&self.0.store, self.0.link()?);
        let (inventory, cartridges) = (link.scheduler.inventory()?, store.cartridges()?);
        let mut holdings = store.catalogue.db().holdings(options.drive.as_deref())?;
        if let Some(drive) = options.drive.as_ref().filter(|_| holdings.is_empty()) {
            return Err(failed(format!(
                "no fragment was written by a drive {drive}; see 'entail drive status'"
            )));
        }
        if let Some(idle) =
            options.cartridges.iter().find(|&named| !holdings.iter().any(|h| h.barcode == *named))
        {
            return Err(failed(format!("cartridge {idle} holds nothing to scrub")));
        }
        holdings.retain(|holding| {
            options.unchecked_since.is_none_or(|time| holding.oldest_check < time.as_second())
        });
        let wanted = holdings
            .iter()
            .filter_map(|holding| cartridges.iter().find(|c| c.barcode == holding.barcode));
        let present = |cartridge: &&Cartridge| {
            inventory.cartridges.iter().any(|(barcode, _)| *barcode == cartridge.barcode)
        };
        let wanted = wanted.filter(|cartridge| match cartridge.away {
            _ if !options.cartridges.is_empty() => options.cartridges.contains(&cartridge.barcode),
            Some(away) => away == Away::Vaulted && present(cartridge),
            None => true,
        });
        // A missing cartridge is reported each time, and so must not use up the limit.
        let (mut wanted, missing): (Vec<_>, Vec<_>) = wanted.partition(present);
        wanted.truncate(options.most_cartridges.unwrap_or(usize::MAX));
        wanted.extend(missing);
        let mut results = Vec::new();
        for batch in wanted.chunks(inventory.drives.max(1)) {
            let (mut mounts, mut stored) = (Vec::new(), Vec::new());
            for cartridge in batch {
                let mut db = store.catalogue.db();
                let members = db.members_on(&cartridge.barcode, false)?;
                let load = |(number, member)| Ok((db.stripe(number)?, member));
                let mut members = members
                    .into_iter()
                    .map(load)
                    .collect::<Result<Vec<(StoredStripe, usize)>>>()?;
                members.retain(|(stripe, member)| {
                    stripe.locations[*member].as_ref().is_some_and(|at| {
                        options.drive.as_ref().is_none_or(|drive| at.drive == *drive)
                    })
                });
                let fragment = |(stripe, member): &(StoredStripe, usize)| {
                    Some((stripe.fragment(*member)?, stripe.stripe.digests[*member]))
                };
                mounts.push(ScrubMount {
                    volume: cartridge.volume(),
                    fragments: members.iter().filter_map(fragment).collect(),
                });
                stored.push(members);
            }
            let mut fatal = None;
            for ((cartridge, members), scrubbed) in
                batch.iter().zip(stored).zip(link.node.scrub(mounts))
            {
                let (barcode, failure) = (cartridge.barcode.clone(), scrubbed.failure);
                // A cartridge that no drive will load, or that is not what its barcode says, has lost it all.
                let spoilt = failure.as_ref().filter(|failure| failure.spoils_data());
                let mut result = ScrubResult {
                    barcode,
                    fragments: members.len() as u64,
                    sound: 0,
                    bytes: 0,
                    problem: None,
                };
                store.catalogue.transaction(|db| {
                    for ((stripe, member), verdict) in members.iter().zip(scrubbed.verdicts) {
                        let Some(at) = &stripe.locations[*member] else { continue };
                        match verdict.or(spoilt.map(|failure| Err(failure.message.clone()))) {
                            Some(Ok(())) => {
                                (result.sound, result.bytes) = (
                                    result.sound + 1,
                                    result.bytes + u64::from(stripe.stripe.member_bytes(*member)),
                                );
                                db.note_sound(stripe.number, *member, at)?;
                            }
                            Some(Err(problem)) => {
                                db.note_damage(&at.barcode, Some(at.block), &problem)?
                            }
                            None => {}
                        }
                    }
                    spoilt
                        .map_or(Ok(()), |failure| db.suspect(&cartridge.barcode, &failure.message))
                })?;
                result.problem = failure.as_ref().map(ToString::to_string);
                fatal = fatal.or(failure.filter(|failure| failure.is_fatal()));
                done(&result);
                results.push(result);
            }
            fatal.map_or(Ok(()), Err)?;
        }
        Ok(results)
    }

    /// Rebuilds every fragment that is damaged or whose cartridge is gone, on other cartridges.
    pub fn repair(&self) -> Result<Repaired> {
        let (store, link) = (&self.0.store, self.0.link()?);
        let inventory = link.scheduler.inventory()?;
        let (short, _) = store
            .shortfall(&inventory.cartridges.into_iter().map(|(barcode, _)| barcode).collect())?;
        // The other half of the stage is for sums that wait.
        let most_tiles = inventory.stage_tiles / 2;
        let tiles = |stripe: &StoredStripe, member| {
            (stripe.stripe.member_bytes(member) as usize).div_ceil(TILE_BYTES - TILE_BYTES / 2048)
        };
        let mut queue = short
            .iter()
            .flat_map(|short| short.members.iter().map(|&member| (short.stripe.number, member)))
            .peekable();
        let (mut session, mut repaired) =
            (Session::new(self.0.clone(), Urgency::Prompt), Repaired::default());
        let ticket = link.scheduler.ticket();
        while queue.peek().is_some() {
            let (mut round, mut round_tiles) = (Vec::<(Arc<StoredStripe>, usize)>::new(), 0);
            while let Some(&(number, member)) = queue.peek() {
                // Read afresh, since an earlier round may have moved another of its members.
                let stripe = Arc::new(store.catalogue.db().stripe(number)?);
                round_tiles += tiles(&stripe, member);
                if round_tiles > most_tiles && round.is_empty() {
                    return Err(failed(format!(
                        "a repair needs a stage of {} MiB; raise stage.size in entail.toml",
                        2 * round_tiles
                    )));
                }
                if round_tiles > most_tiles
                    || round
                        .first()
                        .is_some_and(|(first, _)| first.stripe.code != stripe.stripe.code)
                {
                    break;
                }
                round.push((stripe, member));
                queue.next();
            }
            let rebuilt = session.rebuild(&round)?;
            let mut plans: Vec<(StripePlan, Arc<StoredStripe>)> = Vec::new();
            for ((stripe, member), tiles) in round.iter().zip(&rebuilt) {
                let tiles = match tiles {
                    Ok(tiles) => tiles.clone(),
                    Err(reason) => {
                        repaired.beyond_repair += 1;
                        repaired.reasons.insert(reason.clone());
                        continue;
                    }
                };
                if plans.last().is_none_or(|(_, last)| last.number != stripe.number) {
                    let none = vec![Vec::new(); stripe.locations.len()];
                    plans.push((
                        StripePlan { stripe: stripe.stripe.clone(), tiles: none },
                        stripe.clone(),
                    ));
                }
                plans.last_mut().expect("it has just been pushed").0.tiles[*member] = tiles;
                (repaired.fragments, repaired.bytes) = (
                    repaired.fragments + 1,
                    repaired.bytes + u64::from(stripe.stripe.member_bytes(*member)),
                );
            }
            let written = link.writer.passes().rewrite(&ticket, plans);
            rebuilt.iter().flatten().for_each(|tiles| link.node.release(tiles));
            written?;
            session.refresh()?;
        }
        Ok(repaired)
    }
}
