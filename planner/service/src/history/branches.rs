//! Branches, and the leases that keep others off them.

use entail_api::{
    At, Call, Error, Name, Period, Result, failed,
    verbs::{Branch, CloseBranch, Description, OpenBranch},
};
use jiff::{SignedDuration, Timestamp};

use super::{check_text, head, naming, resolve};
use crate::{
    Shared, Store,
    catalogue::Db,
    records::{BranchRecord, LeaseRecord, TagRecord},
};

const USUAL_LEASE: Period = Period(SignedDuration::from_hours(1));

fn lease(db: &mut Db<'_>, collection: &str, branch: &Name) -> Result<Option<LeaseRecord>> {
    Ok(db
        .record::<LeaseRecord>(collection, branch.as_str())?
        .filter(|lease| lease.until > Timestamp::now()))
}

pub fn check_lease(db: &mut Db<'_>, collection: &str, branch: &Name, holder: &str) -> Result<()> {
    match lease(db, collection, branch)?.filter(|lease| lease.holder != holder) {
        None => Ok(()),
        Some(LeaseRecord { holder, until, .. }) => Err(Error::refused(
            "LEASED",
            format!("branch {branch} of {collection} is leased to {holder} until {until:.0}"),
            &[("until", until.as_second() as u64)],
        )),
    }
}

/// Whoever commits to a branch whose lease has run out takes that lease.
pub fn renew_lease(db: &mut Db<'_>, collection: &str, branch: &Name, holder: &str) -> Result<()> {
    let Some(LeaseRecord { period, .. }) = db.record(collection, branch.as_str())? else {
        return Ok(());
    };
    let lease = LeaseRecord { holder: holder.to_owned(), period, until: period.hence() };
    db.put(collection, branch.as_str(), Some(&lease))
}

pub fn describe(store: &Store, collection: &str, name: &Name) -> Result<Branch> {
    let head = head(store, collection, name)?.map(|head| head.root.number);
    let (holder, leased_until) = lease(&mut store.catalogue.db(), collection, name)?
        .map(|lease| (lease.holder, lease.until))
        .unzip();
    Ok(Branch { name: name.to_string(), head, holder, leased_until })
}

pub fn open_branch(shared: &Shared, verb: OpenBranch, call: &Call) -> Result<Branch> {
    let (store, collection, name) = (&shared.store, verb.from.collection.as_str(), &verb.name);
    let holder = verb.holder.unwrap_or_else(|| call.caller.clone());
    check_text("a holder", &holder)?;
    let _no_gc = shared.turns.take(collection, "#names", &call.cancel)?;
    let from_main = verb.from.at == At::Name(Name::default());
    let from = if from_main {
        head(store, collection, &Name::default())?
    } else {
        Some(resolve(store, &verb.from)?)
    };
    store.catalogue.transaction(|db| {
        let exists = db.record::<BranchRecord>(collection, name.as_str())?.is_some();
        if name.is_main()
            || exists && !from_main
            || db.record::<TagRecord>(collection, name.as_str())?.is_some()
        {
            return Err(failed(format!("{collection} already has a branch or a tag {name}")));
        }
        check_lease(db, collection, name, &holder)?;
        if !exists {
            let floor =
                db.last_on(collection, name.as_str(), 0)?.map_or(0, |last| last.root.number);
            db.put(
                collection,
                name.as_str(),
                Some(&BranchRecord { from: from.map(|from| (&from.root).into()), floor }),
            )?;
        }
        let period = verb.lease.unwrap_or(USUAL_LEASE);
        db.put(
            collection,
            name.as_str(),
            Some(&LeaseRecord { holder, period, until: period.hence() }),
        )
    })?;
    describe(store, collection, name)
}

pub fn close_branch(shared: &Shared, verb: CloseBranch, call: &Call) -> Result<Description> {
    let (collection, name) = (verb.collection.as_str(), &verb.name);
    if name.is_main() {
        return Err(failed("the branch main cannot be closed"));
    }
    let _no_commit = shared.turns.take(collection, name.as_str(), &call.cancel)?;
    head(&shared.store, collection, name)?;
    shared.store.catalogue.transaction(|db| {
        check_lease(db, collection, name, verb.holder.as_ref().unwrap_or(&call.caller))?;
        db.put::<BranchRecord>(collection, name.as_str(), None)?;
        db.put::<LeaseRecord>(collection, name.as_str(), None)
    })?;
    naming::description(&shared.store, collection)
}
