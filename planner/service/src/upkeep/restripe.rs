//! Copies ranges of strands into new stripes. Entries name content by strand and offset, so none
//! changes, and no key is needed.
//!
//! Whole xorbs are staged and checked against their digests, and the new ones are cut from them. A
//! range is read from its new place only once that stripe has verified.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, hash_map},
    ops::Range,
};

use entail_api::Result;
use entail_codec::StrandId;
use entail_policy::Lane;
use entail_wave::Tile;
use itertools::Itertools;

use super::moving::{Mover, tiles};
use crate::{
    catalogue::Owner,
    layout::Layout,
    locate::{Locator, Place},
    pass::Order,
};

/// Whole chunks of a strand, and where they are now.
struct Cutting {
    strand: StrandId,
    offset: u64,
    place: Place,
    /// Cuttings share a xorb only if this is the same.
    split: Option<Owner>,
}

type Xorb = Vec<Cutting>;

impl Cutting {
    fn source(&self) -> (i64, usize) {
        (self.place.stripe.number, self.place.member)
    }

    fn tiles(&self) -> usize {
        tiles(&self.place.stripe, self.place.member)
    }

    /// Its part of its source's tiles.
    fn slices(&self, source: &[Tile]) -> impl Iterator<Item = Tile> {
        let (start, end) = (u64::from(self.place.start), u64::from(self.place.in_xorb().end));
        source.iter().filter_map(move |tile| {
            let (from, to) = (start.max(tile.offset), end.min(tile.offset + u64::from(tile.bytes)));
            let within = || (from - tile.offset) as u32..(to - tile.offset) as u32;
            (from < to).then(|| tile.slice(within(), self.strand, self.offset + from - start))
        })
    }
}

fn bytes(xorb: &[Cutting]) -> u64 {
    xorb.iter().map(|cutting| cutting.place.bytes).sum()
}

/// Keeps the order. The xorbs are about even, and each draws on at most `most_tiles` if it can.
fn pack(cuttings: Vec<Cutting>, k: usize, most_bytes: u64, most_tiles: usize) -> Vec<Xorb> {
    let total = bytes(&cuttings);
    let even = total.div_ceil(total.div_ceil(most_bytes * k as u64).max(1) * k as u64);
    let (mut xorbs, mut sources, mut used) = (Vec::<Xorb>::new(), BTreeSet::new(), (0, 0));
    for cutting in cuttings {
        let more_tiles = if sources.contains(&cutting.source()) { 0 } else { cutting.tiles() };
        let fits = used.0 < even
            && used.0 + cutting.place.bytes <= most_bytes
            && (more_tiles == 0 || used.1 + more_tiles <= most_tiles);
        if !xorbs.last().is_some_and(|last| fits && last[0].split == cutting.split) {
            xorbs.push(Vec::new());
            (sources, used) = Default::default();
        }
        used.0 += cutting.place.bytes;
        used.1 += if sources.insert(cutting.source()) { cutting.tiles() } else { 0 };
        xorbs.last_mut().expect("there is one now").push(cutting);
    }
    xorbs
}

/// How many xorbs, from the first, can be cut from what the stage holds at once: whole stripes of them,
/// if that is possible.
fn affordable(xorbs: &[Xorb], k: usize, room: usize) -> usize {
    let (mut sources, mut used) = (BTreeSet::new(), 0);
    let fits = |xorb: &&Xorb| {
        used += xorb
            .iter()
            .filter(|cutting| sources.insert(cutting.source()))
            .map(Cutting::tiles)
            .sum::<usize>();
        used <= room
    };
    match xorbs.iter().take_while(fits).count().max(1) {
        count if count < xorbs.len() && count > k => count - count % k,
        count => count,
    }
}

impl Mover<'_> {
    /// Lays the ranges out in the order given, each under the policy of its collection. No byte may be
    /// in two of them.
    pub fn restripe(&mut self, ranges: Vec<(StrandId, Range<u64>)>) -> Result<()> {
        let (store, mut owners) = (&self.shared.store, HashMap::new());
        let (mut locator, mut by_owner) =
            (Locator::new(store.clone()), BTreeMap::<_, Vec<_>>::new());
        for (strand, range) in ranges {
            if let hash_map::Entry::Vacant(unseen) = owners.entry(strand) {
                unseen.insert(store.catalogue.db().owner(strand)?);
            }
            let owner: &Option<Owner> = &owners[&strand];
            let cuttings =
                by_owner.entry(owner.as_ref().map(|owner| owner.collection.clone())).or_default();
            let split = owner.clone().filter(|owner| owner.split.is_some());
            let cut = |place, offset| {
                cuttings.push(Cutting { strand, offset, place, split: split.clone() })
            };
            if !locator.visit(strand, range, cut)? {
                self.fail("some content is on no cartridge that the catalogue knows of");
            }
        }
        let mut cohorts = BTreeMap::<_, (Layout, Vec<_>)>::new();
        for (collection, mut cuttings) in by_owner {
            cuttings.sort_by(|a, b| a.split.cmp(&b.split));
            let layout = self.layout(collection.as_ref())?;
            cohorts
                .entry(layout.cohort.clone())
                .or_insert((layout, Vec::new()))
                .1
                .append(&mut cuttings);
        }
        for (layout, cuttings) in cohorts.into_values() {
            let (k, room) = (
                layout.code.k(),
                self.room(cuttings.iter().map(Cutting::tiles).max().unwrap_or(0))?,
            );
            let xorbs = pack(cuttings, k, self.shared.settings.xorb_bytes.into(), room / k);
            let mut left = xorbs.as_slice();
            while !left.is_empty() {
                let round = left
                    .split_off(..affordable(left, k, room))
                    .expect("it is no more than there are");
                self.cut(&layout, round)?;
            }
        }
        Ok(())
    }

    /// Neighbouring xorbs go on one cartridge.
    fn cut(&mut self, layout: &Layout, xorbs: &[Xorb]) -> Result<()> {
        let (code, stripes) = (layout.code, xorbs.len().div_ceil(layout.code.k()));
        let sources = Vec::from_iter(xorbs.iter().flatten().unique_by(|cutting| cutting.source()));
        for cutting in &sources {
            if !self.price(&cutting.place.stripe, cutting.place.member, &mut Vec::new())
                && self.dry_run
            {
                self.fail("too few of a stripe's members are at hand and undamaged");
            }
        }
        for stripe in 0..stripes {
            let lengths =
                Vec::from_iter(xorbs.iter().skip(stripe).step_by(stripes).map(|xorb| bytes(xorb)));
            let parities = (code.k()..code.width())
                .map(|member| (member, lengths.iter().copied().max().unwrap_or(0)));
            let members = lengths.iter().copied().enumerate().chain(parities);
            members.for_each(|(member, bytes)| self.moves.write(&layout.cohort, member, bytes));
        }
        if self.dry_run {
            return Ok(());
        }
        let mut anchors = Vec::new();
        for strand in xorbs.iter().flatten().map(|cutting| cutting.strand).unique() {
            anchors.extend(self.shared.store.catalogue.db().anchors(strand, true)?);
        }
        let wanted = Vec::from_iter(
            sources.iter().map(|cutting| (cutting.place.stripe.clone(), cutting.place.member)),
        );
        let (link, session, ticket) = self.drives()?;
        let rebuilt = session.rebuild(&wanted)?;
        let staged = sources
            .iter()
            .zip(&rebuilt)
            .filter_map(|(cutting, tiles)| Some((cutting, tiles.as_ref().ok()?)));
        let checks = staged
            .clone()
            .map(|(c, tiles)| (tiles.clone(), c.place.stripe.stripe.digests[c.place.member]))
            .collect();
        let staged: HashMap<_, _> =
            staged.map(|(cutting, tiles)| (cutting.source(), tiles)).collect();
        let slices = |xorb: &Xorb| {
            let whole = xorb
                .iter()
                .filter_map(|cutting| Some(cutting.slices(staged.get(&cutting.source())?)));
            Some(Vec::from_iter(whole.flatten())).filter(|tiles| !tiles.is_empty())
        };
        let mut runs = Vec::from_iter(
            xorbs.chunks(stripes).map(|run| run.iter().filter_map(slices).collect()),
        );
        runs.resize(code.k(), Vec::new());
        let order = Order { ticket, lane: Lane::Maintenance, layout };
        let written = link.writer.passes().write(&order, &runs, &anchors, checks, || Ok(()));
        rebuilt.iter().flatten().for_each(|tiles| link.node.release(tiles));
        rebuilt.into_iter().filter_map(Result::err).for_each(|reason| self.fail(reason));
        written
    }
}
