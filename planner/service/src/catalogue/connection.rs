//! The connection, its transactions and its migrations.

use std::path::{Path, PathBuf};

use entail_api::{Error, Result, failed};
use futures_lite::future::block_on;
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use sqlx::{
    AnyConnection, Connection, FromRow, SqlSafeStr,
    any::{AnyArguments, AnyRow},
    migrate::{Migration, MigrationType, Migrator},
};

const MIGRATIONS: &[(&str, &str)] =
    &[("catalogue", include_str!("../../migrations/0001_catalogue.sql"))];

/// A statement's arguments.
macro_rules! args {
    ($($value:expr),*) => {{
        #[allow(unused_mut)]
        let mut arguments = sqlx::any::AnyArguments::default();
        $(sqlx::Arguments::add(&mut arguments, $value).expect("every type here encodes");)*
        arguments
    }};
}
pub(crate) use args;

pub struct Catalogue {
    path: PathBuf,
    connection: Mutex<AnyConnection>,
}

/// The connection, held by one thread.
pub struct Db<'a> {
    path: &'a Path,
    connection: MutexGuard<'a, AnyConnection>,
}

impl Catalogue {
    /// Brings the schema up to date. With `create`, a missing file is made.
    pub fn open(path: &Path, create: bool) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let escaped = percent_encoding::percent_encode(
            path.as_os_str().as_encoded_bytes(),
            percent_encoding::NON_ALPHANUMERIC,
        );
        let url = format!("sqlite://{escaped}?mode={}", if create { "rwc" } else { "rw" });
        let connection =
            block_on(AnyConnection::connect(&url)).map_err(|error| failure(path, error))?;
        let catalogue = Self { path: path.to_owned(), connection: Mutex::new(connection) };
        let mut db = catalogue.db();
        for pragma in [
            "PRAGMA busy_timeout = 60000",
            "PRAGMA journal_mode = WAL",
            "PRAGMA synchronous = FULL",
        ] {
            db.run(pragma, args![])?;
        }
        let migration = |(&(name, sql), version): (&(&'static str, &'static str), i64)| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        };
        let migrator =
            Migrator::with_migrations(MIGRATIONS.iter().zip(1..).map(migration).collect());
        block_on(migrator.run(&mut *db.connection)).map_err(|error| match error {
            sqlx::migrate::MigrateError::VersionMissing(_) => {
                failure(path, "a later Entail has upgraded it")
            }
            error => failure(path, error),
        })?;
        drop(db);
        Ok(catalogue)
    }

    pub fn db(&self) -> Db<'_> {
        Db { path: &self.path, connection: self.connection.lock() }
    }

    /// All of `work` is on disk when this returns, or none of it is.
    pub fn transaction<T>(&self, work: impl FnOnce(&mut Db<'_>) -> Result<T>) -> Result<T> {
        let mut db = self.db();
        db.run("BEGIN IMMEDIATE", args![])?;
        let result = work(&mut db).and_then(|value| db.run("COMMIT", args![]).map(|_| value));
        if result.is_err() {
            // SQLite has already rolled back after some errors, a full disk among them.
            db.run("ROLLBACK", args![]).ok();
        }
        result
    }
}

impl Catalogue {
    /// All of `work` sees the catalogue as it was at one moment, and holds up no other process.
    pub fn snapshot<T>(&self, work: impl FnOnce(&mut Db<'_>) -> Result<T>) -> Result<T> {
        let mut db = self.db();
        db.run("BEGIN", args![])?;
        let result = work(&mut db);
        db.run("ROLLBACK", args![]).and(result)
    }
}

fn failure(path: &Path, error: impl std::fmt::Display) -> Error {
    failed(format!("catalogue {}: {error}", path.display()))
}

impl Db<'_> {
    /// Returns how many rows changed.
    pub(crate) fn run(&mut self, sql: impl SqlSafeStr, arguments: AnyArguments) -> Result<u64> {
        let done = block_on(sqlx::query_with(sql, arguments).execute(&mut *self.connection));
        done.map(|done| done.rows_affected()).map_err(|error| failure(self.path, error))
    }

    pub(crate) fn all<T>(&mut self, sql: impl SqlSafeStr, arguments: AnyArguments) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
    {
        let rows = block_on(sqlx::query_as_with(sql, arguments).fetch_all(&mut *self.connection));
        rows.map_err(|error| failure(self.path, error))
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        entail_codec::decode(bytes)
            .map_err(|error| failure(self.path, format!("a record is damaged: {error}")))
    }

    /// The name of each table but that of the migrations, and the names of its columns.
    pub(crate) fn tables(&mut self) -> Result<Vec<(String, Vec<String>)>> {
        let columns: Vec<(String, String)> = self.all(
            "SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c
             WHERE t.type = 'table' AND t.name <> '_sqlx_migrations' ORDER BY t.name, c.cid",
            args![],
        )?;
        let table = |columns: &[(String, String)]| {
            (columns[0].0.clone(), columns.iter().map(|(_, name)| name.clone()).collect())
        };
        Ok(columns.chunk_by(|a, b| a.0 == b.0).map(table).collect())
    }

    /// Visits a query's rows as they come.
    pub(crate) fn each(
        &mut self,
        sql: impl SqlSafeStr,
        mut visit: impl FnMut(AnyRow) -> Result<()>,
    ) -> Result<()> {
        let path = self.path;
        let mut rows =
            futures_lite::stream::block_on(sqlx::query(sql).fetch(&mut *self.connection));
        rows.try_for_each(|row| visit(row.map_err(|error| failure(path, error))?))
    }
}
