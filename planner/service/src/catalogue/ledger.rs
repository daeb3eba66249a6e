//! The rows of the [ledger](crate::agent::Book).

use entail_api::{Result, failed};
use itertools::Itertools;
use sqlx::{Arguments, AssertSqlSafe};

use super::{Db, args};

/// With no body, it is to be deleted.
pub struct LedgerRow {
    pub kind: &'static str,
    pub name: String,
    pub owner: String,
    pub body: Option<String>,
}

const ROWS_AT_ONCE: usize = 256;

impl Db<'_> {
    pub fn ledger_row(&mut self, kind: &str, name: &str) -> Result<Option<String>> {
        let sql = "SELECT body FROM ledger WHERE kind = $1 AND name = $2";
        Ok(self.all::<(String,)>(sql, args![kind, name])?.pop().map(|(body,)| body))
    }

    pub fn ledger_names(&mut self, kind: &str) -> Result<Vec<(String,)>> {
        self.all("SELECT name FROM ledger WHERE kind = $1", args![kind])
    }

    /// Names and bodies, by name from the last down.
    pub fn ledger_page(
        &mut self,
        kind: &str,
        owner: Option<&str>,
        before: Option<&str>,
        limit: i64,
    ) -> Result<Vec<(String, String)>> {
        let before = before.unwrap_or("\u{10ffff}");
        match owner {
            None => self.all(
                "SELECT name, body FROM ledger WHERE kind = $1 AND name < $2 ORDER BY name DESC LIMIT $3",
                args![kind, before, limit],
            ),
            Some(owner) => self.all(
                "SELECT name, body FROM ledger WHERE kind = $1 AND owner = $4 AND owner <> '' AND name < $2
                 ORDER BY name DESC LIMIT $3",
                args![kind, before, limit, owner],
            ),
        }
    }

    pub fn write_ledger(&mut self, rows: &[LedgerRow]) -> Result<()> {
        let (kept, gone): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.body.is_some());
        for LedgerRow { kind, name, .. } in gone {
            self.run(
                "DELETE FROM ledger WHERE kind = $1 AND name = $2",
                args![*kind, name.as_str()],
            )?;
        }
        let mut rest = &kept[..];
        while !rest.is_empty() {
            // Powers of two, so that few statements are prepared.
            let batch;
            (batch, rest) = rest.split_at(ROWS_AT_ONCE.min(1 << rest.len().ilog2()));
            let mut arguments = args![];
            for LedgerRow { kind, name, owner, body } in batch {
                let values = [kind, name.as_str(), owner, body.as_deref().unwrap_or_default()];
                values.into_iter().try_for_each(|value| arguments.add(value)).map_err(failed)?;
            }
            let row = |at: usize| format!("(${}, ${}, ${}, ${})", at + 1, at + 2, at + 3, at + 4);
            let values = (0..batch.len()).map(|at| row(4 * at)).join(", ");
            let sql = format!(
                "INSERT INTO ledger (kind, name, owner, body) VALUES {values}
                 ON CONFLICT (kind, name) DO UPDATE SET body = excluded.body"
            );
            self.run(AssertSqlSafe(sql), arguments)?;
        }
        Ok(())
    }
}
