//! Gives an extract's certificate, a page of leaves at a time.

use entail_api::{
    Call, Result,
    certificate::{Attestation, Certificate, Leaf},
    verbs::{Certify, PAGE_ITEMS},
};

use super::{Frozen, members::Member};
use crate::{Shared, runs::Picker};

pub fn certificate(
    shared: &Shared,
    Certify { citation, skip }: Certify,
    _: &Call,
) -> Result<Certificate> {
    let (store, frozen) = (&shared.store, Frozen::open(&shared.store, &citation)?);
    let (signer, mut picker) = (store.keys()?.signer(), Picker::new(store)?);
    let orders =
        Vec::from_iter(store.orders()?.into_iter().map(|signed| (signed.id(), signed.order)));
    let leaf = |member: Result<Member>| {
        let Member { spot, leaf } = member?;
        if let Some(held) = frozen.components.open(&mut picker, &spot)? {
            return Ok(Leaf::Present(frozen.components.leaf(&spot, held).1));
        }
        let (key, _) = picker.sealed(frozen.components.run(&spot)?, spot.start)?;
        Ok(Leaf::Withdrawn(
            match orders.iter().find(|(_, order)| order.terms.leaves.contains(key)) {
                Some((id, order)) => Attestation::new(
                    &signer,
                    leaf,
                    Some(*id),
                    &order.terms.authority,
                    order.time.seconds,
                ),
                None => Attestation::new(&signer, leaf, None, "", 0),
            },
        ))
    };
    let leaves = frozen.members(skip).take(PAGE_ITEMS).map(leaf).collect::<Result<_>>()?;
    let (statement, signature) = (frozen.record.statement.clone(), frozen.record.signature.clone());
    Ok(Certificate { citation, statement, signature, selection: frozen.selection()?, leaves })
}
