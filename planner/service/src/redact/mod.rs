//! Withdrawal: destroying keys, so that files are gone from every version, extract, backup and tape.
//!
//! The order is listed in the catalogue before any key file changes. A kill in between leaves an order
//! that the next use of the keys carries out.

mod reach;

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use entail_api::{
    Call, Result,
    certificate::Selection,
    failed,
    verbs::{self, OrderState, Orders, Redact, Redaction, Redactions},
};
use entail_codec::{
    SealId,
    keys::LeafSet,
    order::{Hash, Order, Terms},
};
use jiff::{SignedDuration, Timestamp};
use reach::Reach;

use crate::{Shared, Store, history, records::OrderRecord, runs::Hints};

/// A node that cannot be reached stops using its keys within this.
const KEY_LEASE: SignedDuration = SignedDuration::from_secs(60);
const PATHS_NAMED: usize = 1000;

fn describe(store: &Store, record: &OrderRecord, is_preview: bool) -> Result<verbs::OrderRecord> {
    let (id, order) = (record.signed.id(), &record.signed.order);
    let mut pending =
        if is_preview { Vec::new() } else { store.keyring.pending(&record.signed)? };
    let leased = !is_preview && record.leased_until > Timestamp::now();
    pending.extend(leased.then(|| format!("a node's lease, until {:.0}", record.leased_until)));
    let untaped = store.catalogue.db().untaped()?;
    Ok(verbs::OrderRecord {
        id,
        collection: order.terms.collection.clone(),
        state: match () {
            () if is_preview => OrderState::Preview,
            () if pending.is_empty() => OrderState::Done,
            () => OrderState::Pending,
        },
        time: history::time(order.time),
        authority: order.terms.authority.clone(),
        ordered_by: order.ordered_by.clone(),
        approvers: order.approvals.iter().map(|approval| approval.key).collect(),
        files: order.files,
        selection: order.selection,
        pending,
        on_tape: !is_preview
            && !untaped.iter().any(|(_, name, nowhere)| *nowhere && *name == id.to_string()),
    })
}

pub fn redactions(
    shared: &Shared,
    Redactions { collection }: Redactions,
    _: &Call,
) -> Result<Orders> {
    shared.store.keys()?;
    let orders = shared.store.catalogue.db().records_everywhere::<OrderRecord>(None)?;
    let wanted =
        orders.iter().filter(|(of, _)| collection.as_ref().is_none_or(|name| name.as_str() == of));
    wanted
        .map(|(_, record)| describe(&shared.store, record, false))
        .collect::<Result<_>>()
        .map(Orders)
}

fn carry_out(
    store: &Arc<Store>,
    collection: &str,
    reach: &Reach,
    record: &OrderRecord,
) -> Result<()> {
    let tree = store.keys()?;
    let mut dropped = HashMap::<_, std::collections::HashSet<u64>>::new();
    for doomed in &reach.entries {
        dropped
            .entry((doomed.run, Hints::segment_of(doomed.start)))
            .or_default()
            .extend(&doomed.hints);
    }
    // Nothing may read the keys between the catalogue's change and theirs.
    let mut agreed = store.agreed.lock();
    *agreed = None;
    let listed = store.catalogue.transaction(|db| {
        db.put(collection, &record.signed.id().to_string(), Some(record))?;
        db.set_keys_seen(&[0])?;
        for (&run, new) in &reach.marks {
            let mut marks: HashMap<_, _> =
                db.marks(run)?.into_iter().map(|mark| (mark.start, mark)).collect();
            marks.extend(new.iter().map(|mark| (mark.start, *mark)));
            db.set_marks(run, &Vec::from_iter(marks.into_values()))?;
        }
        dropped
            .iter()
            .try_for_each(|(&segment, hints)| reach.hints.reseal(store, db, segment, hints))?;
        reach.unfinished.iter().try_for_each(|&run| db.delete_run(run))?;
        db.clear_litter(collection)?;
        store.turn_journal(db, &tree)
    });
    listed.inspect_err(|_| dropped.keys().for_each(|&(run, _)| store.hints.forget(run)))?;
    store.keyring.destroy(&record.signed)?;
    let mut expected = (*tree).clone();
    expected.destroy(&record.signed.order.terms.leaves);
    store.catalogue.db().set_keys_seen(&expected.fingerprint())
}

pub fn redact(shared: &Arc<Shared>, verb: Redact, call: &Call) -> Result<Redaction> {
    let Redact { collection, pick, authority, approval, yes } = verb;
    let (store, collection, selector) = (&shared.store, collection.as_str(), pick.selector()?);
    history::check_text("an authority", &authority)?;
    if authority.trim().is_empty() {
        return Err(failed("an order needs an authority, for its record"));
    } else if !selector.is_plain() {
        return Err(failed("only whole files can be withdrawn, and not by a sample"));
    } else if selector.is_everything() && pick.select.is_none() {
        return Err(failed("say what to withdraw; --select all takes the whole collection"));
    }
    let exclusion = shared.turns.exclude(collection, &call.cancel)?;
    let history = store.catalogue.db().history(collection)?;
    if history.is_empty() {
        return Err(history::no_collection(collection));
    }
    history::check_holds(store, collection)?;
    store.demand_current("destroy keys")?;
    let standing = shared.standing()?;
    let selection = Selection { salt: SealId(rand::random()), selector: selector.to_string() };
    let prepare = || -> Result<_> {
        let reach = Reach::of(store, collection, &selector)?;
        let (archive, leaves) = (store.archive(), reach.leaves.clone());
        let terms = Terms {
            archive,
            collection: collection.to_owned(),
            authority: authority.clone(),
            leaves,
        };
        let order = Order {
            terms,
            time: SystemTime::now().into(),
            ordered_by: call.caller.clone(),
            selection: Hash::of(&selection),
            files: reach.files,
            approvals: approval.clone(),
        };
        let files: LeafSet = reach
            .entries
            .iter()
            .filter(|doomed| doomed.is_file)
            .map(|doomed| doomed.leaf)
            .collect();
        let unreachable = shared.surveyor.is_none();
        let leased_until =
            Timestamp::now() + if unreachable { KEY_LEASE } else { SignedDuration::ZERO };
        let record =
            OrderRecord { signed: order.sign(&store.keys()?.signer()), files, leased_until };
        if yes {
            store.keyring.check_order(&record.signed, !standing.survey.simulated)?;
        }
        Ok((reach, record))
    };
    let was_alone = exclusion.is_alone();
    let (mut reach, mut record) = prepare()?;
    if yes && !was_alone {
        // Commits under way could otherwise bring back what is withdrawn, or lean on its objects.
        exclusion.overrule();
        (reach, record) = prepare()?;
    }
    if yes {
        carry_out(store, collection, &reach, &record)?;
        shared.linked().into_iter().for_each(|link| link.node.revoke(&reach.objects));
    }
    let touched = |version: &&crate::catalogue::Stored| {
        version.root.runs.iter().any(|run| reach.runs.contains(&run.id))
    };
    Ok(Redaction {
        order: describe(store, &record, !yes)?,
        selector: selection.selector,
        salt: selection.salt,
        paths: reach.paths.iter().take(PATHS_NAMED).map(ToString::to_string).collect(),
        entries: reach.entries.len() as u64,
        objects: reach.objects.len() as u64,
        bytes: reach.bytes,
        shared_objects: reach.shared_objects,
        other_entries: reach.other_entries,
        expired_versions: history
            .iter()
            .filter(|version| version.state == crate::catalogue::VersionState::Expired)
            .count() as u64,
        versions: history.iter().filter(touched).map(|version| version.root.number).collect(),
        extracts: reach.extracts,
    })
}
