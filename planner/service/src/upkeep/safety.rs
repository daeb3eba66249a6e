//! How safe the archive is.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use entail_api::{
    Call, Result,
    verbs::{CollectionSafety, Place, Safety, Status},
};
use entail_wave::Barcode;
use jiff::Timestamp;

use crate::{
    Away, Shared, Store,
    catalogue::{Lag, StoredStripe},
    records::OrderRecord,
    standing::Standing,
};

/// A stripe, and its members that are damaged or gone.
pub struct Short {
    pub stripe: StoredStripe,
    pub members: Vec<usize>,
}

impl Short {
    pub fn margin(&self) -> i64 {
        self.stripe.stripe.code.m() as i64 - self.members.len() as i64
    }
}

/// The stripes that are short of their full margin, most endangered first.
pub fn shortfall(store: &Store, standing: &Standing) -> Result<Vec<Short>> {
    let (holdings, mut numbers) = (store.catalogue.db().holdings(None)?, BTreeSet::new());
    for holding in holdings {
        let counts = standing.counts(&holding.barcode);
        if !counts || holding.damaged > 0 {
            let members = store.catalogue.db().members_on(&holding.barcode, counts)?;
            numbers.extend(members.into_iter().map(|(stripe, _)| stripe));
        }
    }
    let short = |number| {
        let stripe = store.catalogue.db().stripe(number)?;
        Ok(Short { members: standing.lacking(&stripe), stripe })
    };
    let mut short = numbers.into_iter().map(short).collect::<Result<Vec<_>>>()?;
    short.sort_by_key(Short::margin);
    Ok(short)
}

/// The stripes that have more members on cartridges said to be lost than their parity covers.
pub fn hopeless(shared: &Shared) -> Result<HashSet<i64>> {
    let standing = shared.standing()?;
    let is_hopeless = |Short { stripe, .. }: &Short| {
        let lost = stripe.members().filter(|(_, at)| standing.place(&at.barcode) == Place::Lost);
        lost.count() > stripe.stripe.code.m()
    };
    Ok(shortfall(&shared.store, &standing)?
        .into_iter()
        .filter(is_hopeless)
        .map(|short| short.stripe.number)
        .collect())
}

fn by_collection(shared: &Shared, short: &[Short]) -> Result<Vec<CollectionSafety>> {
    let (catalogue, mut all) = (&shared.store.catalogue, BTreeMap::<_, CollectionSafety>::new());
    let counts = catalogue.db().stripe_counts()?;
    for (collection, code, stripes) in counts {
        let off_policy = code != shared.layout(&collection)?.code;
        let blank = CollectionSafety {
            collection: collection.clone(),
            margin: i64::MAX,
            stripes: 0,
            stripes_short: 0,
            stripes_off_policy: 0,
        };
        let safety = all.entry(collection).or_insert(blank);
        (safety.margin, safety.stripes) =
            (safety.margin.min(code.m() as i64), safety.stripes + stripes);
        safety.stripes_off_policy += if off_policy { stripes } else { 0 };
    }
    for short in short {
        for owner in catalogue.db().owners_in(short.stripe.number)? {
            if let Some(safety) = all.get_mut(&owner) {
                (safety.margin, safety.stripes_short) =
                    (safety.margin.min(short.margin()), safety.stripes_short + 1);
            }
        }
    }
    Ok(all.into_values().collect())
}

pub fn status(shared: &Shared, _: Status, _: &Call) -> Result<Safety> {
    let (store, standing, layout) = (&shared.store, shared.standing()?, shared.layout("")?);
    let short = shortfall(store, &standing)?;
    let (collections, key_copies) = (by_collection(shared, &short)?, store.keyring.copies());
    let staged_bytes = shared.linked().map_or(0, |link| link.writer.staged_bytes());
    let (is_old, mut db) = (shared.is_old_copy()?, store.catalogue.db());
    let holdings = db.holdings(None)?;
    let holding = |test: &dyn Fn(&Barcode) -> bool| {
        let barcodes = holdings
            .iter()
            .map(|holding| &holding.barcode)
            .filter(|code| !code.0.is_empty() && test(code));
        BTreeSet::from_iter(barcodes.cloned()).into_iter().collect::<Vec<_>>()
    };
    let known = |barcode: &Barcode| standing.cartridges.get(barcode);
    let is_blank = |barcode: &&Barcode| {
        standing.place(barcode).is_at_hand()
            && known(barcode).is_none_or(|cartridge| cartridge.is_blank())
    };
    let offline = holding(&|barcode| standing.place(barcode) == Place::Offline);
    let libraries_down: BTreeSet<_> =
        offline.iter().filter_map(|code| Some(known(code)?.library.clone())).collect();
    let oldest = holdings.iter().find(|holding| standing.counts(&holding.barcode));
    // Without the keys, all that is known is whether some copy is out of step.
    let orders = db.records_everywhere::<OrderRecord>(None)?;
    let copies_lag = key_copies.iter().any(|copy| copy.problem.is_some());
    let leased = orders.iter().filter(|(_, order)| order.leased_until > Timestamp::now()).count();
    Ok(Safety {
        collections,
        worst_margin: short.first().map(Short::margin),
        stripes_short: short.len() as u64,
        fragments_to_repair: short.iter().map(|short| short.members.len() as u64).sum(),
        bytes_not_on_tape: db.draft_bytes()?.max(staged_bytes),
        records_not_on_tape: db.untaped()?.iter().filter(|(.., nowhere)| *nowhere).count() as u64,
        missing: holding(&|barcode| !standing.counts(barcode)),
        vaulted: holding(&|barcode| standing.is_vaulted(barcode)),
        pick_list: holding(&|barcode| {
            standing.is_vaulted(barcode)
                && known(barcode).is_some_and(|c| c.away == Some(Away::Called))
        }),
        to_vault: holding(&|barcode| {
            layout.is_vault_bound(barcode) && standing.place(barcode).is_at_hand()
        }),
        libraries_down: libraries_down.into_iter().collect(),
        oldest_check: oldest
            .and_then(|h| Some((h.barcode.clone(), Timestamp::from_second(h.oldest_check).ok()?))),
        blank_cartridges: standing.survey.places.keys().filter(is_blank).count() as u64,
        orders_pending: leased.max(usize::from(copies_lag && !orders.is_empty())) as u64,
        key_copies,
        lagging: db.lag()? != Lag::Current || is_old,
    })
}
