//! Jobs. Their requests and outcomes name paths, so they are kept sealed.

use entail_api::{Result, failed};
use serde::Serialize;

use super::{Db, args};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum JobState {
    Queued,
    Running,
    /// Running, and asked to stop.
    Cancelling,
    Done,
    Failed,
    Cancelled,
    /// Its process died.
    Interrupted,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Cancelling)
    }
}

pub struct JobRow {
    pub id: i64,
    pub state: JobState,
    pub created: i64,
    pub request: Vec<u8>,
    pub outcome: Option<Vec<u8>>,
}

type Row = (i64, String, i64, Vec<u8>, Option<Vec<u8>>);

impl Db<'_> {
    pub fn add_job(&mut self, state: JobState, request: Vec<u8>) -> Result<i64> {
        let (id,) = self.one("UPDATE archive SET last_job = last_job + 1 RETURNING last_job")?;
        let sql = "INSERT INTO jobs (id, state, created, request) VALUES ($1, $2, $3, $4)";
        self.run(sql, args![id, state.to_string(), super::now(), request]).map(|_| id)
    }

    /// The newest `limit` jobs up to `last`, newest first.
    pub fn jobs(&mut self, last: i64, limit: i64) -> Result<Vec<JobRow>> {
        let sql = "SELECT id, state, created, request, outcome FROM jobs WHERE id <= $1 ORDER BY id DESC LIMIT $2";
        let rows: Vec<Row> = self.all(sql, args![last, limit])?;
        (rows.into_iter())
            .map(|(id, state, created, request, outcome)| {
                Ok(JobRow { id, state: state.parse().map_err(failed)?, created, request, outcome })
            })
            .collect()
    }

    pub fn jobs_in(&mut self, state: JobState) -> Result<Vec<i64>> {
        let rows: Vec<(i64,)> =
            self.all("SELECT id FROM jobs WHERE state = $1 ORDER BY id", args![state.to_string()])?;
        Ok(rows.into_iter().map(|(id,)| id).collect())
    }

    /// False if the job was not in state `from`.
    pub fn move_job(&mut self, id: i64, from: JobState, to: JobState) -> Result<bool> {
        let sql = "UPDATE jobs SET state = $3 WHERE id = $1 AND state = $2";
        Ok(self.run(sql, args![id, from.to_string(), to.to_string()])? == 1)
    }

    /// Replaces a job's request or, with none, deletes the job.
    pub fn rewrite_job(&mut self, id: i64, request: Option<Vec<u8>>) -> Result<()> {
        match request {
            Some(request) => {
                self.run("UPDATE jobs SET request = $2 WHERE id = $1", args![id, request])
            }
            None => self.run("DELETE FROM jobs WHERE id = $1", args![id]),
        }
        .map(drop)
    }

    pub fn end_job(&mut self, id: i64, state: JobState, outcome: Vec<u8>) -> Result<()> {
        let sql = "UPDATE jobs SET state = $2, outcome = $3 WHERE id = $1";
        self.run(sql, args![id, state.to_string(), outcome]).map(drop)
    }
}
