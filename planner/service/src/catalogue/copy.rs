//! Copies a whole catalogue, between any two databases.

use std::path::Path;

use entail_api::{Result, failed};
use itertools::Itertools;
use sqlx::{
    Arguments, AssertSqlSafe, Row, ValueRef,
    any::{AnyArguments, AnyRow},
};

use super::{Catalogue, args};

/// Adds a row's values to `arguments`, and returns the text that stands for each.
fn bind(row: &AnyRow, arguments: &mut AnyArguments) -> Result<String, sqlx::error::BoxDynError> {
    let mut values = Vec::new();
    for column in 0..row.len() {
        // A parameter that is NULL would need its column's type.
        if row.try_get_raw(column)?.is_null() {
            values.push("NULL".to_owned());
            continue;
        } else if let Ok(number) = row.try_get::<i64, _>(column) {
            arguments.add(number)?;
        } else if let Ok(text) = row.try_get::<String, _>(column) {
            arguments.add(text)?;
        } else {
            arguments.add(row.try_get::<Vec<u8>, _>(column)?)?;
        }
        values.push(format!("${}", arguments.len()));
    }
    Ok(values.join(", "))
}

impl Catalogue {
    /// Replaces all that `target` holds, in one transaction, by this one as it is at one moment.
    pub fn copy_to(&self, target: &Self) -> Result<()> {
        self.snapshot(|from| {
            target.transaction(|to| {
                for (table, columns) in from.tables()? {
                    let columns = columns.iter().map(|name| format!("\"{name}\"")).join(", ");
                    to.run(AssertSqlSafe(format!("DELETE FROM \"{table}\"")), args![])?;
                    from.each(
                        AssertSqlSafe(format!("SELECT {columns} FROM \"{table}\"")),
                        |row| {
                            let mut arguments = AnyArguments::default();
                            let values = bind(&row, &mut arguments).map_err(failed)?;
                            let sql =
                                format!("INSERT INTO \"{table}\" ({columns}) VALUES ({values})");
                            to.run(AssertSqlSafe(sql), arguments).map(drop)
                        },
                    )?;
                }
                Ok(())
            })
        })
    }

    /// Makes one SQLite file, at a path that is new, of all this and some `files` besides.
    pub fn back_up(&self, path: &Path, files: &[(String, Vec<u8>)]) -> Result<()> {
        let backup = Self::open(path, true)?;
        self.copy_to(&backup)?;
        let mut db = backup.db();
        for (name, body) in files {
            db.run(
                "INSERT INTO files (name, body) VALUES ($1, $2)",
                args![name.as_str(), body.as_slice()],
            )?;
        }
        // That leaves nothing in a log beside it.
        db.run("PRAGMA journal_mode = DELETE", args![]).map(drop)
    }

    /// Takes out the files that a backup came with, once it has been found to be whole.
    pub fn unpack(&self) -> Result<Vec<(String, Vec<u8>)>> {
        self.transaction(|db| {
            let (verdict,): (String,) = db.all("PRAGMA integrity_check(1)", args![])?.remove(0);
            if verdict != "ok" {
                return Err(failed(format!("it is damaged: {verdict}")));
            }
            db.archive()?;
            // It has forgotten what has been seen and revoked since, so Purposes need new tokens.
            let body = Some(jiff::Timestamp::now().as_microsecond().to_string());
            let (name, owner) = Default::default();
            db.write_ledger(&[super::LedgerRow { kind: "restored", name, owner, body }])?;
            db.all("DELETE FROM files RETURNING name, body", args![])
        })
    }
}
