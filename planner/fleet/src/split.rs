//! Divides a wave among nodes. Pure.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
    sync::Arc,
};

use entail_wave::{Member as StripeMember, ReadWave, Target, Term, WriteMount, WriteWave, limits};

use crate::{member::Member, roster::Owner};

/// A piece in JSON is no longer than this, and a term is shorter.
const PIECE_BYTES: usize = 500;
const CHUNK_BYTES: usize = 6;

/// Each node, with the places in the list that are its own.
pub fn by_owner(owners: &[Owner]) -> Vec<(Arc<Member>, Vec<usize>)> {
    let mut shares = BTreeMap::new();
    for (at, member) in owners.iter().enumerate().filter_map(|(at, m)| Some((at, m.as_ref().ok()?)))
    {
        shares.entry(member.number).or_insert_with(|| (member.clone(), Vec::new())).1.push(at);
    }
    shares.into_values().collect()
}

/// The wave with only these mounts, and only the tiles that they need.
pub fn write_share(wave: &WriteWave, mounts: Vec<WriteMount>) -> WriteWave {
    let mut needed = HashSet::new();
    for &StripeMember { stripe, member } in mounts.iter().flat_map(|mount| &mount.fragments) {
        let plan = &wave.stripes[stripe];
        let to_digest = plan.stripe.digests.is_empty();
        let members = if to_digest { 0..plan.tiles.len() } else { plan.made_of(member) };
        needed.extend(members.map(|member| (stripe, member)));
    }
    let mut share = WriteWave { mounts, ..wave.clone() };
    for (stripe, plan) in share.stripes.iter_mut().enumerate() {
        let members = plan.tiles.iter_mut().enumerate();
        members
            .filter(|(member, _)| !needed.contains(&(stripe, *member)))
            .for_each(|(_, t)| t.clear());
    }
    share
}

/// A helping node, and one of its targets.
pub type Part = (usize, usize);

/// A target as the node that opens and streams it gets it.
pub struct Homed {
    /// In the whole wave.
    pub number: usize,
    pub terms: Vec<Term>,
    /// Set if other nodes have terms: the windows that are taken on, by their start, each with the
    /// targets of those nodes that it needs.
    pub help: Option<Vec<(u32, Vec<Part>)>>,
}

/// By node.
#[derive(Default)]
pub struct ReadSplit {
    pub homes: BTreeMap<usize, Vec<Homed>>,
    /// Windows of other nodes' sums, to be left in the stage.
    pub helpers: BTreeMap<usize, Vec<Target>>,
    /// Targets that no node is asked for.
    pub deferred: Vec<usize>,
}

/// `nodes` has each volume's node, and `shelves` each shelf's, if that is up. No more than `budget`
/// windows wait in stages. One node streams all of an ordered wave, and so keeps it in order.
pub fn read(
    wave: &ReadWave,
    nodes: &[Option<usize>],
    shelves: &HashMap<&str, Option<usize>>,
    mut budget: usize,
) -> ReadSplit {
    let node_of = |term: &Term| nodes[term.fragment.volume];
    let busiest = |terms: &mut dyn Iterator<Item = &Term>, turn: usize| {
        let mut counts = BTreeMap::new();
        terms.filter_map(node_of).for_each(|node| *counts.entry(node).or_insert(0) += 1);
        let all = counts.len();
        let ranked = counts.into_iter().enumerate();
        ranked.max_by_key(|&(at, (_, count))| (count, (at + turn) % all)).map(|(_, (node, _))| node)
    };
    let first = &mut wave.targets.iter().take(budget).flat_map(|target| &target.terms);
    let only_home = wave.ordered.then(|| busiest(first, 0)).flatten();
    let (mut split, mut bytes, mut all_windows) = (ReadSplit::default(), 0, 0);
    for (number, target) in wave.targets.iter().enumerate() {
        let home = match &target.shelf {
            Some(place) => shelves[place.library.as_str()],
            None => only_home.or_else(|| busiest(&mut target.terms.iter(), number)),
        };
        let home = home.filter(|_| target.terms.iter().all(|term| node_of(term).is_some()));
        let (terms, foreign): (Vec<_>, Vec<_>) =
            target.terms.iter().partition(|t| node_of(t) == home);
        let waits = wave.ordered || !foreign.is_empty();
        let full = bytes > limits::BODY_BYTES / 2 || all_windows > limits::WINDOWS / 2;
        let no_room = full || waits && budget == 0 || wave.ordered && !split.deferred.is_empty();
        let Some(home) = home.filter(|_| !no_room) else {
            split.deferred.push(number);
            continue;
        };
        let mut windows = target.windows(wave.block_size);
        let chunks: usize = target.pieces.iter().map(|piece| piece.chunks.packed.len()).sum();
        bytes += (target.pieces.len() + terms.len()) * PIECE_BYTES + chunks * CHUNK_BYTES;
        all_windows += windows.len() * target.terms.len();
        if waits {
            windows.truncate(budget);
            budget -= windows.len();
        }
        let ask = |window: Range<u32>| {
            let mut by_node = BTreeMap::<_, Vec<_>>::new();
            for term in foreign.iter().filter(|term: &&Term| term.fragment.bytes > window.start) {
                by_node.entry(node_of(term).unwrap_or(home)).or_default().push(*term);
            }
            let add = |(node, terms)| {
                let targets: &mut Vec<_> = split.helpers.entry(node).or_default();
                targets.push(Target {
                    stream: 0,
                    terms,
                    pieces: Vec::new(),
                    bytes: Some(window.clone()),
                    shelf: None,
                });
                (node, targets.len() - 1)
            };
            (window.start, by_node.into_iter().map(add).collect())
        };
        let help = (!foreign.is_empty()).then(|| windows.into_iter().map(ask).collect());
        split.homes.entry(home).or_default().push(Homed { number, terms, help });
    }
    split
}
