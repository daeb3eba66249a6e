//! Jobs. Their requests and outcomes name paths, so all are sealed under one leaf, which each
//! redaction destroys.

use entail_api::{Result, failed};
use entail_codec::{
    SealId,
    entry::SealedEntry,
    keys::{Cursor, KeyTree, Leaf, Role},
};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    JobState, Store,
    catalogue::{Db, JobRow},
    store::{seal, unseal},
};

pub struct Job<Request, Outcome> {
    pub id: i64,
    pub state: JobState,
    pub created: Timestamp,
    pub request: Request,
    pub outcome: Option<Outcome>,
}

fn seal_under(tree: &KeyTree, leaf: Leaf, record: Vec<u8>) -> Result<Vec<u8>> {
    let id = SealId(rand::random());
    let key = Cursor::default().key(tree, leaf, Role::Entry, id);
    let key = key.ok_or_else(|| failed("the key for jobs has just been destroyed; try again"))?;
    Ok(SealedEntry::seal(&record, rand::random(), 0, (leaf, id, &key)))
}

fn open<T: DeserializeOwned>(tree: &KeyTree, sealed: &[u8]) -> Result<Option<T>> {
    let record = unseal::<Vec<u8>>(tree, sealed)?;
    record.map(|record| entail_codec::decode(&record).map_err(crate::store::damaged)).transpose()
}

impl Store {
    fn fresh_journal_leaf(&self, db: &mut Db<'_>) -> Result<Leaf> {
        let (leaf, _) = seal(&mut self.private_lease()?, 0, &())?;
        db.set_journal_leaf(leaf).map(|()| leaf)
    }

    fn write_job<T>(
        &self,
        record: &impl Serialize,
        write: impl FnOnce(&mut Db<'_>, Vec<u8>) -> Result<T>,
    ) -> Result<T> {
        let tree = self.keys()?;
        self.catalogue.transaction(|db| {
            let leaf = db.journal_leaf()?.filter(|&leaf| tree.is_live(leaf));
            let leaf = leaf.map_or_else(|| self.fresh_journal_leaf(db), Ok)?;
            write(db, seal_under(&tree, leaf, entail_codec::encode(record))?)
        })
    }

    /// Deletes the jobs that have ended, and moves the others to a new leaf.
    pub(crate) fn turn_journal(&self, db: &mut Db<'_>, tree: &KeyTree) -> Result<()> {
        let leaf = self.fresh_journal_leaf(db)?;
        for JobRow { id, state, request, .. } in db.jobs(i64::MAX, i64::MAX)? {
            let request = if state.has_ended() { None } else { unseal(tree, &request)? };
            db.rewrite_job(
                id,
                request.map(|request| seal_under(tree, leaf, request)).transpose()?,
            )?;
        }
        Ok(())
    }

    pub fn add_job(&self, state: JobState, request: &impl Serialize) -> Result<i64> {
        self.write_job(request, |db, sealed| db.add_job(state, sealed))
    }

    pub fn end_job(&self, id: i64, state: JobState, outcome: &impl Serialize) -> Result<()> {
        self.write_job(outcome, |db, sealed| db.end_job(id, state, sealed))
    }

    /// The newest `limit` jobs up to `last`, newest first.
    pub fn jobs<R: DeserializeOwned, O: DeserializeOwned>(
        &self,
        last: i64,
        limit: i64,
    ) -> Result<Vec<Job<R, O>>> {
        let tree = self.keys()?;
        let job = |JobRow { id, state, created, request, outcome }| {
            let outcome = outcome.map(|outcome| open(&tree, &outcome)).transpose()?.flatten();
            let created = Timestamp::from_second(created).map_err(failed)?;
            Ok(open(&tree, &request)?.map(|request| Job { id, state, created, request, outcome }))
        };
        let rows = self.catalogue.db().jobs(last, limit)?;
        rows.into_iter().map(job).filter_map(Result::transpose).collect()
    }

    pub fn jobs_in(&self, state: JobState) -> Result<Vec<i64>> {
        self.catalogue.db().jobs_in(state)
    }

    /// False if the job was not in state `from`.
    pub fn move_job(&self, id: i64, from: JobState, to: JobState) -> Result<bool> {
        self.catalogue.db().move_job(id, from, to)
    }
}
