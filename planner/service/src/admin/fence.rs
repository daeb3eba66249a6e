//! The lease on the catalogue.
//!
//! Time, by the database's clock, only decides when a standby may try. What keeps two planners from
//! both writing is the epoch, which each transaction checks as it commits.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use entail_api::Result;
use parking_lot::Mutex;
use sqlx::AssertSqlSafe;

use crate::catalogue::{Catalogue, args};

const NOW_MS: &str = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)";

/// The lease is given up when this is dropped.
pub struct Fence {
    epoch: i64,
    /// `None` on SQLite, where a lock on the home does the job.
    renewal: Option<Arc<Renewal>>,
}

struct Renewal {
    /// A connection of its own, which no long transaction holds up.
    line: Catalogue,
    held_until: Mutex<Instant>,
    over: AtomicBool,
}

impl Catalogue {
    /// Takes the lease, or says who has it. Epochs follow the clock, so that they also rise across a
    /// rescue or a restore.
    pub fn fence(&self, holder: &str, length: Duration) -> Result<Result<Fence, String>> {
        let Some(line) = self.second_line(length) else {
            let sql = "UPDATE fence SET epoch = MAX(epoch + 1, $1), holder = $2 RETURNING epoch";
            let now = jiff::Timestamp::now().as_millisecond();
            let rows: Vec<(i64,)> = self.db().all(sql, args![now, holder])?;
            return Ok(rows
                .first()
                .map(|&(epoch,)| Fence { epoch, renewal: None })
                .ok_or_else(String::new));
        };
        let take = format!(
            "UPDATE fence SET epoch = GREATEST(epoch + 1, {NOW_MS}), holder = $1,
             expires = {NOW_MS} + $2 WHERE expires < {NOW_MS} RETURNING epoch"
        );
        let (asked, length_ms) = (Instant::now(), length.as_millis() as i64);
        let taken: Vec<(i64,)> = line.db().all(AssertSqlSafe(take), args![holder, length_ms])?;
        let Some(&(epoch,)) = taken.first() else {
            return Ok(Err(line.leaseholder()?.unwrap_or_else(|| "another planner".into())));
        };
        line.db().evict_writers()?;
        self.write_in_epoch(epoch);
        let renewal =
            Arc::new(Renewal { line, held_until: (asked + length).into(), over: false.into() });
        let fence = Fence { epoch, renewal: Some(renewal.clone()) };
        thread::spawn(move || renewal.run(epoch, length));
        Ok(Ok(fence))
    }

    /// Always `None` on SQLite.
    pub fn leaseholder(&self) -> Result<Option<String>> {
        if !self.is_shared() {
            return Ok(None);
        }
        let sql = AssertSqlSafe(format!("SELECT holder FROM fence WHERE expires >= {NOW_MS}"));
        Ok(self.db().all(sql, args![])?.pop().map(|(holder,)| holder))
    }

    /// Whether anyone has ever worked on this database.
    pub fn has_been_leased(&self) -> Result<bool> {
        Ok(!self.db().all::<(i64,)>("SELECT epoch FROM fence WHERE epoch > 0", args![])?.is_empty())
    }
}

impl Renewal {
    fn run(&self, epoch: i64, length: Duration) {
        let sql =
            format!("UPDATE fence SET expires = {NOW_MS} + $2 WHERE epoch = $1 AND expires > 0");
        while !self.over.load(Ordering::Relaxed) {
            let asked = Instant::now();
            match self
                .line
                .db()
                .run(AssertSqlSafe(sql.clone()), args![epoch, length.as_millis() as i64])
            {
                Ok(0) => return self.over.store(true, Ordering::Relaxed),
                Ok(_) => *self.held_until.lock() = asked + length,
                Err(error) => tracing::warn!("the lease was not renewed: {error}"),
            }
            thread::sleep(length / 5);
        }
    }
}

impl Fence {
    pub fn epoch(&self) -> u64 {
        self.epoch as u64
    }

    /// False while it cannot be renewed, which need not be for good.
    pub fn is_held(&self) -> bool {
        !self.is_lost()
            && self.renewal.as_ref().is_none_or(|it| *it.held_until.lock() > Instant::now())
    }

    pub fn is_lost(&self) -> bool {
        self.renewal.as_ref().is_some_and(|it| it.over.load(Ordering::Relaxed))
    }

    pub fn release(&self) {
        if let Some(it) = self.renewal.as_ref().filter(|it| !it.over.swap(true, Ordering::Relaxed))
        {
            it.line
                .db()
                .run("UPDATE fence SET expires = 0 WHERE epoch = $1", args![self.epoch])
                .ok();
        }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        self.release();
    }
}
