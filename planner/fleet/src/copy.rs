//! Brings tiles to the node that needs them, straight from the nodes that have them.

use std::{collections::HashMap, sync::Arc};

use entail_wave::{Cancel, Cause, Failure, Tile, Work};

use crate::{
    in_parallel,
    member::{Member, inward},
    roster::Roster,
};

/// Copies in one node's stage, until this is dropped.
pub struct Copies {
    to: Arc<Member>,
    /// By the planner's name for the original.
    copies: HashMap<u64, Tile>,
}

pub enum Uncopied {
    /// The node of this number had the tiles, and is down or no longer has them.
    Source(u64, Failure),
    Other(Failure),
}

impl Copies {
    pub fn make(
        roster: &Roster,
        tiles: impl Iterator<Item = Tile>,
        to: &Arc<Member>,
    ) -> Result<Self, Uncopied> {
        // Whole slots are copied, so that their CRCs still hold.
        let whole =
            |tile: Tile| (tile.slot, Tile { skipped_bytes: 0, bytes: tile.slot_bytes, ..tile });
        let slots = std::collections::BTreeMap::from_iter(tiles.map(whole));
        let mut holders = roster.holders(slots.into_values());
        holders.retain(|(from, _)| from.as_ref().is_none_or(|from| from.number != to.number));
        let made = in_parallel(&holders, |(from, tiles)| {
            let removed = || Failure::new(Cause::Unreachable, "its node has been removed");
            let mut made = Vec::new();
            let from =
                from.as_ref().ok_or_else(removed).map_err(|why| Uncopied::Source(u64::MAX, why));
            (from.and_then(|from| transfer(from, tiles, to, &mut made)), made)
        });
        let (results, made): (Vec<_>, Vec<_>) = made.into_iter().unzip();
        let copies = Self { to: to.clone(), copies: made.into_iter().flatten().collect() };
        results.into_iter().collect::<Result<(), _>>().map(|()| copies)
    }

    /// The node's own name for one of the tiles, or for its copy.
    pub fn local(&self, tile: Tile) -> Tile {
        self.copies.get(&tile.slot).map_or(inward(tile), |copy| Tile { slot: copy.slot, ..tile })
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        self.to.release(self.copies.values().copied().collect());
    }
}

fn transfer(
    from: &Arc<Member>,
    tiles: &[Tile],
    to: &Arc<Member>,
    made: &mut Vec<(u64, Tile)>,
) -> Result<(), Uncopied> {
    let source = |failure| Uncopied::Source(from.number, failure);
    let mut offer = from.submit(&Work::Offer(tiles.to_vec())).map_err(source)?;
    let (ticket, given_up) = (offer.ticket().map_err(source)?, Cancel::default());
    let lost = Cancel::default();
    let (offered, fetched) = std::thread::scope(|scope| {
        let offered = scope.spawn(|| {
            let offered = offer.follow(&|| given_up.is_set(), drop);
            if offered.is_err() && !from.is_up() {
                lost.set();
            }
            offered
        });
        let mut originals = tiles.iter().map(|&tile| from.outward(tile).slot);
        let fetched = to.submit(&Work::Fetch { ticket, tiles: tiles.to_vec() }).and_then(|fetch| {
            fetch.follow(&|| lost.is_set(), |event| {
                made.extend(originals.next().zip(event.tiles().pop()))
            })
        });
        if fetched.is_err() {
            given_up.set();
        }
        (offered.join().expect("it does not panic"), fetched)
    });
    match (offered, fetched) {
        (_, Ok(_)) if made.len() == tiles.len() => Ok(()),
        (Err(failure), _) if lost.is_set() || failure.cause == Cause::Node => Err(source(failure)),
        (_, Err(failure)) if !from.beat() => Err(source(from.unreachable(failure))),
        (_, Err(failure)) if failure.cause == Cause::Cancelled => Err(Uncopied::Other(failure)),
        (_, Err(failure)) => Err(Uncopied::Other(to.unreachable(failure))),
        (_, Ok(_)) => Err(Uncopied::Other(to.confused())),
    }
}
