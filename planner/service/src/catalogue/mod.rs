//! The database. Every query is in this folder, in SQL that SQLite and PostgreSQL both take.

mod archive;
mod cartridges;
mod connection;
mod copy;
mod fragments;
mod jobs;
mod ledger;
mod pieces;
mod records;
mod runs;
mod stripes;
mod versions;

pub use archive::Lag;
pub use cartridges::{Away, Cartridge, CartridgeState};
pub(crate) use connection::args;
pub use connection::{Catalogue, Db};
pub use jobs::{JobRow, JobState};
pub use ledger::LedgerRow;
pub use pieces::{Owner, Piece};
pub use records::{Kind, Record};
pub use stripes::{Location, StoredStripe};
pub use versions::{Stored, VersionState};

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}
