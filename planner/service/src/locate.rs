//! From a place in a strand to a place in a stripe.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use entail_api::Result;
use entail_codec::{StrandId, chunk::Part};
use itertools::Itertools;

use crate::{Store, catalogue::StoredStripe, standing::Standing};

/// Enough for a terabyte.
const PIECES_CACHED: usize = 1 << 16;

/// Where some bytes of a strand lie.
#[derive(Clone)]
pub struct Place {
    pub stripe: Arc<StoredStripe>,
    pub member: usize,
    /// In the xorb.
    pub start: u32,
    /// How far the strand goes on there.
    pub bytes: u64,
}

impl Place {
    pub fn in_xorb(&self) -> Range<u32> {
        self.start..self.start + self.bytes as u32
    }
}

pub struct Locator {
    store: Arc<Store>,
    pieces: BTreeMap<(StrandId, u64), Place>,
}

impl Locator {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, pieces: BTreeMap::new() }
    }

    fn cached(&self, strand: StrandId, offset: u64) -> Option<Place> {
        let (&(_, start), piece) = self.pieces.range((strand, 0)..=(strand, offset)).next_back()?;
        let skipped = offset - start;
        (skipped < piece.bytes).then(|| Place {
            start: piece.start + skipped as u32,
            bytes: piece.bytes - skipped,
            ..piece.clone()
        })
    }

    /// `None` if that byte is not live and verified on tape.
    pub fn find(&mut self, strand: StrandId, offset: u64) -> Result<Option<Place>> {
        if let Some(place) = self.cached(strand, offset) {
            return Ok(Some(place));
        }
        let mut db = self.store.catalogue.db();
        let Some(found) = db.pieces_of(strand, &(offset..offset + 1))?.pop() else {
            return Ok(None);
        };
        if self.pieces.len() > PIECES_CACHED {
            self.pieces.clear();
        }
        let stripe = Arc::new(db.stripe(found.stripe)?);
        for piece in db.pieces_in(found.stripe)? {
            let place = Place {
                stripe: stripe.clone(),
                member: piece.member,
                start: piece.at,
                bytes: piece.bytes(),
            };
            self.pieces.insert((piece.strand, piece.range.start), place);
        }
        Ok(self.cached(strand, offset))
    }

    /// Visits the places of a range, each with its offset in the strand, and returns false at the first
    /// byte that has none.
    pub fn visit(
        &mut self,
        strand: StrandId,
        mut range: Range<u64>,
        mut visit: impl FnMut(Place, u64),
    ) -> Result<bool> {
        while !range.is_empty() {
            let Some(place) = self.find(strand, range.start)? else { return Ok(false) };
            let bytes = place.bytes.min(range.end - range.start);
            visit(Place { bytes, ..place }, range.start);
            range.start += bytes;
        }
        Ok(true)
    }

    pub fn visit_parts(&mut self, parts: &[Part], mut visit: impl FnMut(Place)) -> Result<bool> {
        for part in parts {
            if !self.visit(part.strand, part.strand_range(), |place, _| visit(place))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether every stripe of `parts` has its full margin, and every key is there.
    pub fn is_safe(&mut self, parts: &[Part], standing: &Standing) -> Result<bool> {
        let tree = self.store.keys()?;
        let mut safe = parts.iter().all(|part| tree.is_live(part.leaf));
        Ok(self.visit_parts(parts, |place| safe &= standing.lacking(&place.stripe).is_empty())?
            && safe)
    }
}

/// Ranges of strands, joined as they come.
#[derive(Default)]
pub struct Ranges(pub Vec<(StrandId, Range<u64>)>);

impl Ranges {
    /// It joins one of the last `reach` if it can.
    fn join(&mut self, strand: StrandId, range: Range<u64>, reach: usize) {
        let mut recent = self.0.iter_mut().rev().take(reach);
        match recent.find(|(id, last)| *id == strand && last.end == range.start) {
            Some((_, last)) => last.end = range.end,
            None => self.0.push((strand, range)),
        }
    }

    /// It keeps its place in the order.
    pub fn append(&mut self, strand: StrandId, range: Range<u64>) {
        self.join(strand, range, 1);
    }

    /// Several threads' strands take turns, so each may join one that is a little further back.
    pub fn add(&mut self, parts: &[Part]) {
        parts.iter().for_each(|part| self.join(part.strand, part.strand_range(), 8));
    }

    /// For each strand: ascending and apart.
    pub fn by_strand(&self) -> BTreeMap<StrandId, Vec<Range<u64>>> {
        let mut strands = BTreeMap::<_, Vec<_>>::new();
        self.0
            .iter()
            .for_each(|(strand, range)| strands.entry(*strand).or_default().push(range.clone()));
        let join = |a: Range<u64>, b: Range<u64>| {
            if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) }
        };
        let tidy =
            |ranges| entail_policy::without_repeats(ranges).into_iter().coalesce(join).collect();
        strands.into_iter().map(|(strand, ranges)| (strand, tidy(ranges))).collect()
    }

    /// In the same order, but with no byte twice.
    pub fn once_each(&self) -> Vec<(StrandId, Range<u64>)> {
        let (mut seen, mut fresh) = (BTreeMap::<(StrandId, u64), u64>::new(), Vec::new());
        for (strand, range) in &self.0 {
            let before = seen.range((*strand, 0)..(*strand, range.start)).next_back();
            let (mut from, first) =
                (before.map_or(0, |(_, &end)| end).max(range.start), fresh.len());
            for (&(_, start), &end) in seen.range((*strand, range.start)..(*strand, range.end)) {
                fresh.extend((from < start).then_some((*strand, from..start)));
                from = end;
            }
            fresh.extend((from < range.end).then_some((*strand, from..range.end)));
            seen.extend(
                fresh[first..].iter().map(|(strand, range)| ((*strand, range.start), range.end)),
            );
        }
        fresh
    }
}
