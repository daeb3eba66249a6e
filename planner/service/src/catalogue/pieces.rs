//! Strands: whose each is, which of its ranges are live, and where those are.

use std::ops::Range;

use entail_api::Result;
use entail_codec::{StrandId, chunk::Part, stripe::Stripe};

use super::{Db, args};

/// Whole chunks of a strand, in a xorb.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub strand: StrandId,
    pub range: Range<u64>,
    pub stripe: i64,
    pub member: usize,
    /// In the xorb.
    pub at: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub collection: String,
    /// If the collection has splits.
    pub split: Option<usize>,
}

impl Piece {
    /// All that a stripe was written with.
    pub fn all(number: i64, stripe: &Stripe) -> impl Iterator<Item = Self> {
        stripe.xorbs.iter().enumerate().flat_map(move |(member, table)| {
            table.iter().scan(0, move |next, held| {
                let (strand, range) = (held.strand, held.range.clone());
                let piece = Self { strand, range, stripe: number, member, at: *next };
                *next += piece.bytes() as u32;
                Some(piece)
            })
        })
    }

    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn in_xorb(&self) -> Range<u32> {
        self.at..self.at + self.bytes() as u32
    }

    pub fn within(&self, bounds: &Range<u64>) -> Option<Self> {
        let range = self.range.start.max(bounds.start)..self.range.end.min(bounds.end);
        let at = |range: &Range<u64>| self.at + (range.start - self.range.start) as u32;
        (!range.is_empty()).then(|| Self { at: at(&range), range, ..*self })
    }
}

type Row = (Vec<u8>, i64, i64, i64, i64, i64);

impl Db<'_> {
    fn pieces(&self, rows: Vec<Row>) -> Result<Vec<Piece>> {
        let piece = |(strand, start, stop, stripe, member, at): Row| {
            let (range, member, at) = (start as u64..stop as u64, member as usize, at as u32);
            Ok(Piece { strand: self.decode(&strand)?, range, stripe, member, at })
        };
        rows.into_iter().map(piece).collect()
    }

    /// Those that overlap a range of a strand, whole and in order.
    pub fn pieces_of(&mut self, strand: StrandId, range: &Range<u64>) -> Result<Vec<Piece>> {
        let [start, stop] = [range.start, range.end].map(|at| at.min(i64::MAX as u64) as i64);
        let rows = self.all(
            "SELECT strand, start, stop, stripe, member, at FROM pieces
             WHERE strand = $1 AND stop > $2 AND start < $3 AND start >= coalesce(
                 (SELECT start FROM pieces WHERE strand = $1 AND start <= $2 ORDER BY start DESC LIMIT 1), 0)
             ORDER BY start",
            args![strand.0.to_vec(), start, stop],
        )?;
        self.pieces(rows)
    }

    pub fn pieces_in(&mut self, stripe: i64) -> Result<Vec<Piece>> {
        let sql = "SELECT strand, start, stop, stripe, member, at FROM pieces WHERE stripe = $1 ORDER BY member, at";
        let rows = self.all(sql, args![stripe])?;
        self.pieces(rows)
    }

    fn add_piece(&mut self, Piece { strand, range, stripe, member, at }: &Piece) -> Result<()> {
        let (start, stop) = (range.start as i64, range.end as i64);
        self.run(
            "INSERT INTO pieces (strand, start, stop, stripe, member, at) VALUES ($1, $2, $3, $4, $5, $6)",
            args![strand.0.to_vec(), start, stop, *stripe, *member as i64, i64::from(*at)],
        )
        .map(drop)
    }

    /// Leaves only the parts of a piece that lie within `kept`.
    pub fn trim(&mut self, piece: &Piece, kept: &[Range<u64>]) -> Result<()> {
        let sql = "DELETE FROM pieces WHERE strand = $1 AND start = $2";
        self.run(sql, args![piece.strand.0.to_vec(), piece.range.start as i64])?;
        kept.iter()
            .filter_map(|range| piece.within(range))
            .try_for_each(|rest| self.add_piece(&rest))?;
        self.forget_if_empty(piece.stripe)
    }

    /// From now on a range is read from `piece`, except where it is in a stripe that `stays`.
    pub fn map(&mut self, piece: &Piece, stays: impl Fn(i64) -> bool) -> Result<()> {
        let (mut free, mut from) = (Vec::new(), piece.range.start);
        for old in self.pieces_of(piece.strand, &piece.range)? {
            if old.stripe == piece.stripe || stays(old.stripe) {
                free.extend(piece.within(&(from..old.range.start)));
                from = old.range.end;
            } else {
                self.trim(&old, &[0..piece.range.start, piece.range.end..u64::MAX])?;
            }
        }
        free.extend(piece.within(&(from..u64::MAX)));
        free.iter().try_for_each(|piece| self.add_piece(piece))
    }

    pub fn set_owner(
        &mut self,
        strand: StrandId,
        Owner { collection, split }: &Owner,
    ) -> Result<()> {
        self.run(
            "INSERT INTO strands (id, collection, split) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            args![strand.0.to_vec(), collection.as_str(), split.map(|split| split as i64)],
        )
        .map(drop)
    }

    pub fn owner(&mut self, strand: StrandId) -> Result<Option<Owner>> {
        let sql = "SELECT collection, split FROM strands WHERE id = $1";
        let row: Option<(String, Option<i64>)> = self.all(sql, args![strand.0.to_vec()])?.pop();
        Ok(row.map(|(collection, split)| Owner { collection, split: split.map(|n| n as usize) }))
    }

    pub fn strands(&mut self, collection: &str) -> Result<Vec<StrandId>> {
        let rows: Vec<(Vec<u8>,)> =
            self.all("SELECT id FROM strands WHERE collection = $1", args![collection])?;
        rows.iter().map(|(id,)| self.decode(id)).collect()
    }

    /// The collections that have something live in a stripe.
    pub fn owners_in(&mut self, stripe: i64) -> Result<Vec<String>> {
        let rows: Vec<(String,)> = self.all(
            "SELECT DISTINCT collection FROM pieces JOIN strands ON id = strand WHERE stripe = $1
             ORDER BY collection",
            args![stripe],
        )?;
        Ok(rows.into_iter().map(|(collection,)| collection).collect())
    }

    pub fn add_anchor(&mut self, part: &Part, listed: bool) -> Result<()> {
        self.run(
            "INSERT INTO anchors (strand, start, part, listed) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            args![part.strand.0.to_vec(), part.offset as i64, entail_codec::encode(part), i64::from(listed)],
        )
        .map(drop)
    }

    pub fn anchors(&mut self, strand: StrandId, only_listed: bool) -> Result<Vec<Part>> {
        let sql = "SELECT part FROM anchors WHERE strand = $1 AND listed >= $2";
        let rows: Vec<(Vec<u8>,)> =
            self.all(sql, args![strand.0.to_vec(), i64::from(only_listed)])?;
        rows.iter().map(|(part,)| self.decode(part)).collect()
    }
}
