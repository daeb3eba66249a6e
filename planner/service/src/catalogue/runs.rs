//! Runs and drafts, with their pages, their hints, and what has been withdrawn from them.

use entail_api::Result;
use entail_codec::{
    RunId,
    keys::{Leaf, LeafSet},
};

use super::{Db, args};
use crate::runs::Mark;

/// A run of a commit that has not ended.
pub struct Unfinished {
    pub id: RunId,
    pub branch: String,
    pub is_draft: bool,
}

impl Db<'_> {
    pub fn add_page(&mut self, run: RunId, page: i64, entries: &[u8]) -> Result<()> {
        let sql = "INSERT INTO run_pages (run, page, entries) VALUES ($1, $2, $3)";
        self.run(sql, args![run.0.to_vec(), page, entries]).map(drop)
    }

    /// Up to `limit` pages, from `first` on.
    pub fn pages(&mut self, run: RunId, first: i64, limit: i64) -> Result<Vec<(i64, Vec<u8>)>> {
        let sql = "SELECT page, entries FROM run_pages WHERE run = $1 AND page >= $2 ORDER BY page LIMIT $3";
        self.all(sql, args![run.0.to_vec(), first, limit])
    }

    /// The last page that is numbered `at` or less.
    pub fn page_at(&mut self, run: RunId, at: i64) -> Result<Option<(i64, Vec<u8>)>> {
        let sql = "SELECT page, entries FROM run_pages WHERE run = $1 AND page <= $2 ORDER BY page DESC LIMIT 1";
        Ok(self.all(sql, args![run.0.to_vec(), at])?.pop())
    }

    pub fn last_page(&mut self, run: RunId) -> Result<i64> {
        let sql = "SELECT page FROM run_pages WHERE run = $1 ORDER BY page DESC LIMIT 1";
        Ok(self.all::<(i64,)>(sql, args![run.0.to_vec()])?.pop().map_or(0, |(page,)| page))
    }

    /// `branch` is that of its commit, while that has not ended.
    pub fn list_run(
        &mut self,
        run: RunId,
        collection: &str,
        branch: Option<&str>,
        draft_bytes: Option<u64>,
    ) -> Result<()> {
        self.run(
            "INSERT INTO runs (id, collection, branch, draft_bytes) VALUES ($1, $2, $3, $4)
             ON CONFLICT (id) DO UPDATE SET collection = $2, branch = $3, draft_bytes = $4",
            args![run.0.to_vec(), collection, branch, draft_bytes.map(|bytes| bytes as i64)],
        )
        .map(drop)
    }

    /// Those that versions have.
    pub fn runs(&mut self, collection: &str) -> Result<Vec<RunId>> {
        let sql = "SELECT id FROM runs WHERE collection = $1 AND branch IS NULL ORDER BY id";
        let rows: Vec<(Vec<u8>,)> = self.all(sql, args![collection])?;
        rows.iter().map(|(run,)| self.decode(run)).collect()
    }

    pub fn unfinished(&mut self, collection: &str) -> Result<Vec<Unfinished>> {
        let sql = "SELECT id, branch, draft_bytes FROM runs WHERE collection = $1 AND branch > ''";
        let rows: Vec<(Vec<u8>, String, Option<i64>)> = self.all(sql, args![collection])?;
        let unfinished = |(id, branch, bytes): (Vec<u8>, _, Option<i64>)| {
            Ok(Unfinished { id: self.decode(&id)?, branch, is_draft: bytes.is_some() })
        };
        rows.into_iter().map(unfinished).collect()
    }

    pub fn draft_bytes(&mut self) -> Result<u64> {
        let sql = "SELECT CAST(coalesce(sum(draft_bytes), 0) AS BIGINT) FROM runs";
        Ok(self.one::<(i64,)>(sql)?.0 as u64)
    }

    pub fn delete_run(&mut self, run: RunId) -> Result<()> {
        let statements = [
            "DELETE FROM run_pages WHERE run = $1",
            "DELETE FROM hints WHERE run = $1",
            "DELETE FROM withdrawn WHERE run = $1",
            "DELETE FROM runs WHERE id = $1",
        ];
        statements.into_iter().try_for_each(|sql| self.run(sql, args![run.0.to_vec()]).map(drop))
    }

    pub fn hints(&mut self, run: RunId, segment: usize) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT sealed FROM hints WHERE run = $1 AND segment = $2";
        let row: Option<(Vec<u8>,)> = self.all(sql, args![run.0.to_vec(), segment as i64])?.pop();
        Ok(row.map(|(sealed,)| sealed))
    }

    /// By segment.
    pub fn hint_leaves(&mut self, run: RunId) -> Result<Vec<(usize, Leaf)>> {
        let rows: Vec<(i64, Vec<u8>)> =
            self.all("SELECT segment, leaf FROM hints WHERE run = $1", args![run.0.to_vec()])?;
        rows.iter().map(|(segment, leaf)| Ok((*segment as usize, self.decode(leaf)?))).collect()
    }

    pub fn set_hints(
        &mut self,
        run: RunId,
        segment: usize,
        leaf: Leaf,
        sealed: &[u8],
    ) -> Result<()> {
        self.run(
            "INSERT INTO hints (run, segment, leaf, sealed) VALUES ($1, $2, $3, $4)
             ON CONFLICT (run, segment) DO UPDATE SET leaf = $3, sealed = $4",
            args![run.0.to_vec(), segment as i64, entail_codec::encode(&leaf), sealed],
        )
        .map(drop)
    }

    pub fn any_marks(&mut self) -> Result<bool> {
        Ok(!self.all::<(Vec<u8>,)>("SELECT run FROM withdrawn LIMIT 1", args![])?.is_empty())
    }

    pub fn marks(&mut self, run: RunId) -> Result<Vec<Mark>> {
        let row: Option<(Vec<u8>,)> =
            self.all("SELECT marks FROM withdrawn WHERE run = $1", args![run.0.to_vec()])?.pop();
        row.map_or(Ok(Vec::new()), |(marks,)| self.decode(&marks))
    }

    pub fn set_marks(&mut self, run: RunId, marks: &[Mark]) -> Result<()> {
        self.run("DELETE FROM withdrawn WHERE run = $1", args![run.0.to_vec()])?;
        if !marks.is_empty() {
            let sql = "INSERT INTO withdrawn (run, marks) VALUES ($1, $2)";
            self.run(sql, args![run.0.to_vec(), entail_codec::encode(&marks)])?;
        }
        Ok(())
    }

    pub fn add_litter(&mut self, collection: &str, leaves: &LeafSet) -> Result<()> {
        if !leaves.stretches().is_empty() {
            self.run(
                "INSERT INTO litter (collection, id, leaves) VALUES ($1, $2, $3)",
                args![
                    collection,
                    rand::random::<[u8; 16]>().to_vec(),
                    entail_codec::encode(leaves)
                ],
            )?;
        }
        Ok(())
    }

    pub fn litter(&mut self, collection: &str) -> Result<LeafSet> {
        let rows: Vec<(Vec<u8>,)> =
            self.all("SELECT leaves FROM litter WHERE collection = $1", args![collection])?;
        let sets = rows.iter().map(|(leaves,)| self.decode(leaves)).collect::<Result<Vec<_>>>()?;
        Ok(LeafSet::union(&sets))
    }

    pub fn clear_litter(&mut self, collection: &str) -> Result<()> {
        self.run("DELETE FROM litter WHERE collection = $1", args![collection]).map(drop)
    }
}
