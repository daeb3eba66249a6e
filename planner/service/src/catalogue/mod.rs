//! The database. Every query is in this folder, in SQL that SQLite and PostgreSQL both take.

mod cartridges;
mod jobs;
mod stripes;
mod upkeep;
mod versions;

use std::path::{Path, PathBuf};

pub use cartridges::{Away, Cartridge, CartridgeState};
use entail_api::{Error, Result, failed};
use entail_codec::{ArchiveId, block::BlockSize};
use futures_lite::future::block_on;
pub use jobs::{JobRow, JobState};
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use sqlx::{
    AnyConnection, Connection, FromRow, SqlSafeStr,
    any::{AnyArguments, AnyRow},
    migrate::{Migration, MigrationType, Migrator},
};
pub use stripes::{Location, StoredStripe};

const MIGRATIONS: &[(&str, &str)] =
    &[("catalogue", include_str!("../../migrations/sqlite/0001_catalogue.sql"))];

/// A statement's arguments.
macro_rules! args {
    ($($value:expr),*) => {{
        #[allow(unused_mut)]
        let mut arguments = sqlx::any::AnyArguments::default();
        $(sqlx::Arguments::add(&mut arguments, $value).expect("every type here encodes");)*
        arguments
    }};
}
use args;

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

fn failure(path: &Path, error: impl std::fmt::Display) -> Error {
    failed(format!("catalogue {}: {error}", path.display()))
}

impl Db<'_> {
    /// Returns how many rows changed.
    fn run(&mut self, sql: &'static str, arguments: AnyArguments) -> Result<u64> {
        let done = block_on(sqlx::query_with(sql, arguments).execute(&mut *self.connection));
        done.map(|done| done.rows_affected()).map_err(|error| failure(self.path, error))
    }

    fn all<T>(&mut self, sql: &'static str, arguments: AnyArguments) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
    {
        let rows = block_on(sqlx::query_as_with(sql, arguments).fetch_all(&mut *self.connection));
        rows.map_err(|error| failure(self.path, error))
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        entail_codec::decode(bytes)
            .map_err(|error| failure(self.path, format!("a record is damaged: {error}")))
    }

    pub fn set_archive(&mut self, id: ArchiveId, block_size: BlockSize) -> Result<()> {
        let sql = "INSERT INTO archive (id, block_bytes) SELECT $1, $2 WHERE NOT EXISTS (SELECT 1 FROM archive)";
        self.run(sql, args![id.0.to_vec(), block_size.record_bytes() as i64]).map(drop)
    }

    pub fn archive(&mut self) -> Result<(ArchiveId, BlockSize)> {
        let row: Option<(Vec<u8>, i64)> =
            self.all("SELECT id, block_bytes FROM archive", args![])?.pop();
        let (id, block_bytes) = row.ok_or_else(|| failure(self.path, "it is empty"))?;
        Ok((self.decode(&id)?, (block_bytes as u32).try_into().map_err(failed)?))
    }
}
