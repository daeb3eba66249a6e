//! Roots, runs and drafts.

use entail_api::Result;
use entail_codec::{RunId, root::Root};

use super::{Db, args};

type Row = (i64, Vec<u8>);

impl Db<'_> {
    /// Each root, and whether it is committed.
    fn roots(&self, rows: Vec<Row>) -> Result<Vec<(Root, bool)>> {
        rows.iter().map(|(committed, root)| Ok((self.decode(root)?, *committed != 0))).collect()
    }

    /// The newest committed version of every collection.
    pub fn heads(&mut self) -> Result<Vec<(Root, bool)>> {
        let rows = self.all(
            "SELECT committed, root FROM versions WHERE (collection, number) IN
             (SELECT collection, max(number) FROM versions WHERE committed = 1 GROUP BY collection)
             ORDER BY collection",
            args![],
        )?;
        self.roots(rows)
    }

    pub fn history(&mut self, collection: &str) -> Result<Vec<(Root, bool)>> {
        let sql = "SELECT committed, root FROM versions WHERE collection = $1 ORDER BY number";
        let rows = self.all(sql, args![collection])?;
        self.roots(rows)
    }

    pub fn head(&mut self, collection: &str) -> Result<Option<Root>> {
        let rows = self.all(
            "SELECT committed, root FROM versions WHERE collection = $1 AND committed = 1
             ORDER BY number DESC LIMIT 1",
            args![collection],
        )?;
        Ok(self.roots(rows)?.pop().map(|(root, _)| root))
    }

    pub fn version(&mut self, collection: &str, number: u32) -> Result<Option<(Root, bool)>> {
        let sql = "SELECT committed, root FROM versions WHERE collection = $1 AND number = $2";
        let rows = self.all(sql, args![collection, i64::from(number)])?;
        Ok(self.roots(rows)?.pop())
    }

    /// The compare-and-set: false if another root has taken the number.
    pub fn propose(&mut self, root: &Root) -> Result<bool> {
        let inserted = self.run(
            "INSERT INTO versions (collection, number, committed, root) VALUES ($1, $2, 0, $3)
             ON CONFLICT DO NOTHING",
            args![root.name.as_str(), root.number as i64, entail_codec::encode(root)],
        )?;
        Ok(inserted == 1)
    }

    pub fn confirm(&mut self, root: &Root) -> Result<()> {
        let sql = "UPDATE versions SET committed = 1 WHERE collection = $1 AND number = $2";
        self.run(sql, args![root.name.as_str(), root.number as i64]).map(drop)
    }

    /// Takes back a version that never reached tape whole. Its run is still listed as a draft.
    pub fn withdraw_proposal(&mut self, collection: &str) -> Result<()> {
        self.run("DELETE FROM versions WHERE collection = $1 AND committed = 0", args![collection])
            .map(drop)
    }

    pub fn add_page(&mut self, run: RunId, page: i64, entries: &[u8]) -> Result<()> {
        let sql = "INSERT INTO run_pages (run, page, entries) VALUES ($1, $2, $3)";
        self.run(sql, args![run.0.to_vec(), page, entries]).map(drop)
    }

    /// Up to `limit` pages, from `first` on.
    pub fn pages(&mut self, run: RunId, first: i64, limit: i64) -> Result<Vec<(i64, Vec<u8>)>> {
        let sql = "SELECT page, entries FROM run_pages WHERE run = $1 AND page >= $2 ORDER BY page LIMIT $3";
        self.all(sql, args![run.0.to_vec(), first, limit])
    }

    pub fn last_page(&mut self, run: RunId) -> Result<i64> {
        let sql = "SELECT page FROM run_pages WHERE run = $1 ORDER BY page DESC LIMIT 1";
        Ok(self.all::<(i64,)>(sql, args![run.0.to_vec()])?.pop().map_or(0, |(page,)| page))
    }

    pub fn add_draft(&mut self, run: RunId, collection: &str) -> Result<()> {
        let sql = "INSERT INTO drafts (run, collection) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.run(sql, args![run.0.to_vec(), collection]).map(drop)
    }

    pub fn drafts(&mut self, collection: &str) -> Result<Vec<RunId>> {
        let rows: Vec<(Vec<u8>,)> =
            self.all("SELECT run FROM drafts WHERE collection = $1", args![collection])?;
        rows.iter().map(|(run,)| self.decode(run)).collect()
    }

    /// Stops listing a run as a draft, and deletes it unless a version now has it.
    pub fn end_draft(&mut self, run: RunId, keep_pages: bool) -> Result<()> {
        if !keep_pages {
            self.run("DELETE FROM run_pages WHERE run = $1", args![run.0.to_vec()])?;
        }
        self.run("DELETE FROM drafts WHERE run = $1", args![run.0.to_vec()]).map(drop)
    }
}
