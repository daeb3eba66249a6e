//! Destroys what the ledger has sealed: receipts' payloads, parameters, scripts and Purposes' selectors.

use std::sync::Arc;

use entail_api::{
    Call, DerivationId, Result, failed,
    locus::IMAGES,
    verbs::{Forget, Forgotten},
};
use entail_codec::{
    keys::{Leaf, LeafSet},
    order::{Hash, Terms},
};

use super::{carry_out, check_authority, describe, sign};
use crate::{Shared, derive, history, records::TransformRecord};

const MAX_IDS: usize = 10_000;

/// The keys that an id has, and the collections that it is about.
fn find(shared: &Shared, id: &str) -> Result<(Vec<Leaf>, Vec<String>)> {
    let script = id
        .parse::<Hash>()
        .ok()
        .map(|id| shared.store.catalogue.db().record::<TransformRecord>(IMAGES, &id.to_string()));
    if let Some(record) = script.transpose()?.flatten() {
        return Ok((
            record.script.iter().map(|it| it.leaf()).collect::<Result<_>>()?,
            vec![IMAGES.to_owned()],
        ));
    }
    let book = &mut *shared.agency.ledger.book();
    if let Some(receipt) = book.receipts.get(id)? {
        Ok((vec![receipt.payload.leaf()?], vec![receipt.collection.clone()]))
    } else if let Some(charter) = book.purposes.get(id)? {
        let collections =
            charter.request.scope.iter().map(|it| it.collection.to_string()).collect();
        Ok((charter.select.iter().map(|it| it.leaf()).collect::<Result<_>>()?, collections))
    } else if let Some((recipe, id)) =
        book.recipes.get(id)?.cloned().zip(id.parse::<DerivationId>().ok())
    {
        let params = recipe
            .params
            .iter()
            .map(|it| it.leaf())
            .chain(derive::outputs::own_leaf(book, &id).transpose());
        Ok((params.collect::<Result<_>>()?, [recipe.collections, vec![IMAGES.to_owned()]].concat()))
    } else {
        Err(failed(format!(
            "there is no receipt, derivation, transform or Purpose {:.100}",
            id.escape_debug().to_string()
        )))
    }
}

pub fn forget(
    shared: &Arc<Shared>,
    Forget { ids, authority, approval, yes }: Forget,
    call: &Call,
) -> Result<Forgotten> {
    check_authority(&authority)?;
    if !(1..=MAX_IDS).contains(&ids.len()) {
        return Err(failed("an order takes 1 to 10,000 ids"));
    }
    let (store, found) =
        (&shared.store, ids.iter().map(|id| find(shared, id.trim())).collect::<Result<Vec<_>>>()?);
    let collections = Vec::from_iter(found.iter().flat_map(|(_, collections)| collections));
    collections.iter().try_for_each(|collection| history::check_holds(store, collection))?;
    store.demand_current("destroy keys")?;
    let leaves: LeafSet = found.iter().flat_map(|(leaves, _)| leaves.iter().copied()).collect();
    if leaves == LeafSet::default() {
        return Err(failed("none of those has anything sealed, so nothing is destroyed"));
    }
    let terms =
        Terms { archive: store.archive(), collection: collections[0].clone(), authority, leaves };
    let record = sign(shared, terms, Hash::of(&ids), (0, LeafSet::default()), approval, yes, call)?;
    yes.then(|| carry_out(store, &[], &record)).transpose()?;
    describe(store, &record, !yes).map(Forgotten)
}
