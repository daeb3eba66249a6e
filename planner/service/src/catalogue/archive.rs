//! The one row that is about the archive as a whole.

use entail_api::{Result, failed};
use entail_codec::{ArchiveId, block::BlockSize, keys::Leaf};
use sqlx::{FromRow, any::AnyRow};

use super::{Db, args};

/// How the catalogue stands to the cartridges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Lag {
    Current,
    /// The last catch-up left something out, so nothing may be destroyed or released.
    Gaps,
    /// It is an old copy, and must catch up before anything is written.
    Behind,
}

impl Db<'_> {
    pub(super) fn one<T>(&mut self, sql: &'static str) -> Result<T>
    where
        T: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
    {
        self.all(sql, args![])?.pop().ok_or_else(|| failed("the catalogue is empty"))
    }

    pub fn set_archive(&mut self, id: ArchiveId, block_size: BlockSize) -> Result<()> {
        self.run(
            "INSERT INTO archive (id, block_bytes, last_stripe, last_job, lag, keys_seen, journal_leaf)
             SELECT $1, $2, 0, 0, 'current', $3, $3 WHERE NOT EXISTS (SELECT 1 FROM archive)",
            args![id.0.to_vec(), block_size.record_bytes() as i64, vec![0u8]],
        )
        .map(drop)
    }

    pub fn archive(&mut self) -> Result<(ArchiveId, BlockSize)> {
        let (id, block_bytes): (Vec<u8>, i64) = self.one("SELECT id, block_bytes FROM archive")?;
        Ok((self.decode(&id)?, (block_bytes as u32).try_into().map_err(failed)?))
    }

    pub fn lag(&mut self) -> Result<Lag> {
        self.one::<(String,)>("SELECT lag FROM archive")?.0.parse().map_err(failed)
    }

    pub fn set_lag(&mut self, lag: Lag) -> Result<()> {
        self.run("UPDATE archive SET lag = $1", args![lag.to_string()]).map(drop)
    }

    pub fn last_stripe(&mut self) -> Result<i64> {
        Ok(self.one::<(i64,)>("SELECT last_stripe FROM archive")?.0)
    }

    pub fn raise_last_stripe(&mut self, least: i64) -> Result<()> {
        self.run("UPDATE archive SET last_stripe = $1 WHERE last_stripe < $1", args![least])
            .map(drop)
    }

    pub fn keys_seen(&mut self) -> Result<Vec<u8>> {
        Ok(self.one::<(Vec<u8>,)>("SELECT keys_seen FROM archive")?.0)
    }

    pub fn set_keys_seen(&mut self, fingerprint: &[u8]) -> Result<()> {
        self.run("UPDATE archive SET keys_seen = $1", args![fingerprint]).map(drop)
    }

    pub fn journal_leaf(&mut self) -> Result<Option<Leaf>> {
        let (leaf,): (Vec<u8>,) = self.one("SELECT journal_leaf FROM archive")?;
        Ok(entail_codec::decode(&leaf).ok())
    }

    pub fn set_journal_leaf(&mut self, leaf: Leaf) -> Result<()> {
        self.run("UPDATE archive SET journal_leaf = $1", args![entail_codec::encode(&leaf)])
            .map(drop)
    }
}
