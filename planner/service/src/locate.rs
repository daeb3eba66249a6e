//! From a place in a strand to a place in a stripe.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use entail_api::{Result, failed};
use entail_codec::{StrandId, chunk::Part, entry::Entry};
use entail_wave::Barcode;
use serde::Serialize;

use crate::{Store, catalogue::StoredStripe};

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

    /// `None` if that byte is not verified on tape.
    pub fn find(&mut self, strand: StrandId, offset: u64) -> Result<Option<Place>> {
        if let Some(place) = self.cached(strand, offset) {
            return Ok(Some(place));
        }
        let Some(stripe) = self.store.catalogue.db().stripe_before(strand, offset)?.map(Arc::new)
        else {
            return Ok(None);
        };
        if self.pieces.len() > PIECES_CACHED {
            self.pieces.clear();
        }
        for (member, table) in stripe.stripe.xorbs.iter().enumerate() {
            let mut start = 0;
            for piece in table {
                let bytes = piece.range.end - piece.range.start;
                let place = Place { stripe: stripe.clone(), member, start, bytes };
                self.pieces.insert((piece.strand, piece.range.start), place);
                start += bytes as u32;
            }
        }
        Ok(self.cached(strand, offset))
    }

    /// Visits the places of all of `parts`, and returns false at the first that has none.
    pub fn visit(&mut self, parts: &[Part], mut visit: impl FnMut(&Place, u64)) -> Result<bool> {
        for part in parts {
            let mut range = part.strand_range();
            while !range.is_empty() {
                let Some(place) = self.find(part.strand, range.start)? else { return Ok(false) };
                visit(&place, place.bytes.min(range.end - range.start));
                range.start += place.bytes;
            }
        }
        Ok(true)
    }

    /// Whether every member of every stripe of `parts` is on a `present` cartridge, undamaged.
    pub fn is_safe(&mut self, parts: &[Part], present: &HashSet<Barcode>) -> Result<bool> {
        let mut safe = true;
        let found = self.visit(parts, |Place { stripe, .. }, _| {
            safe &= stripe.damaged.is_empty()
                && stripe.locations.iter().flatten().all(|at| present.contains(&at.barcode));
        })?;
        Ok(found && safe)
    }
}

/// The cartridges that some content depends on.
#[derive(Debug, Default, Serialize)]
pub struct Whereabouts {
    /// Those that a healthy recall reads, and how many sealed bytes on each.
    pub data: BTreeMap<Barcode, u64>,
    /// The others in its stripes, from which it would be rebuilt.
    pub rebuild: BTreeSet<Barcode>,
}

impl Store {
    pub fn whereabouts(
        self: &Arc<Self>,
        entries: impl Iterator<Item = Result<Entry>>,
    ) -> Result<Whereabouts> {
        let (mut found, mut locator) = (Whereabouts::default(), Locator::new(self.clone()));
        let mut note = |place: &Place, bytes| {
            for (member, location) in place.stripe.locations.iter().enumerate() {
                let Some(location) = location else { continue };
                if member == place.member {
                    *found.data.entry(location.barcode.clone()).or_default() += bytes;
                } else {
                    found.rebuild.insert(location.barcode.clone());
                }
            }
        };
        for entry in entries {
            if !entry?
                .content()
                .map_or(Ok(true), |content| locator.visit(&content.parts, &mut note))?
            {
                return Err(failed("the catalogue has lost track of some stripes"));
            }
        }
        found.rebuild.retain(|barcode| !found.data.contains_key(barcode));
        Ok(found)
    }
}
