//! The rows of the log.

use entail_api::Result;

use crate::catalogue::{Db, args};

pub struct LogRow {
    pub number: i64,
    pub time: i64,
    pub actor: String,
    pub action: String,
    pub detail: String,
    pub hash: String,
}

impl Db<'_> {
    /// The number and hash of the last entry.
    pub fn log_head(&mut self) -> Result<Option<(i64, String)>> {
        Ok(self.all("SELECT number, hash FROM log ORDER BY number DESC LIMIT 1", args![])?.pop())
    }

    pub fn add_to_log(&mut self, row: &LogRow) -> Result<()> {
        let LogRow { number, time, actor, action, detail, hash } = row;
        self.run(
            "INSERT INTO log (number, time, actor, action, detail, hash) VALUES ($1, $2, $3, $4, $5, $6)",
            args![*number, *time, actor.as_str(), action.as_str(), detail.as_str(), hash.as_str()],
        )
        .map(drop)
    }

    pub fn log(&mut self, after: i64, limit: i64) -> Result<Vec<LogRow>> {
        let rows = self.all(
            "SELECT number, time, actor, action, detail, hash FROM log
             WHERE number > $1 ORDER BY number LIMIT $2",
            args![after, limit],
        )?;
        let row = |(number, time, actor, action, detail, hash)| LogRow {
            number,
            time,
            actor,
            action,
            detail,
            hash,
        };
        Ok(rows.into_iter().map(row).collect())
    }
}
