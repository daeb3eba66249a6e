//! Fills the archive before the day begins, and says where any byte of it lies.

use std::ops::Range;

use entail_policy::{CartridgeId, Extent, Placement};
use rand::{RngExt, rngs::ChaCha8Rng};

use crate::{
    profile::{CARTRIDGES, Site},
    stage::{Arrival, K, Stage, run_bytes},
};

pub const OBJECT_BYTES: u64 = 4 << 30;
pub const DATASET_OBJECTS: u64 = 50;
pub const DATASET_BYTES: u64 = DATASET_OBJECTS * OBJECT_BYTES;
/// How many datasets arrive at once.
const PRODUCERS: usize = 8;
/// How full each cartridge is.
const FILL: f64 = 0.8;
/// How many drives arrival-order placement writes with.
const WRITING_DRIVES: u32 = 3;

pub fn datasets(site: &Site) -> usize {
    (filled_bytes(site) * u64::from(CARTRIDGES) / DATASET_BYTES) as usize
}

pub fn filled_bytes(site: &Site) -> u64 {
    (site.profile.media().capacity_bytes() as f64 * FILL) as u64
}

/// Each object's dataset in order of arrival, and whether it is that dataset's last.
pub fn arrivals(datasets: usize, random: &mut ChaCha8Rng) -> Vec<(usize, bool)> {
    let mut unstarted = (0..datasets).map(|dataset| (dataset, DATASET_OBJECTS));
    let mut sending: Vec<(usize, u64)> = unstarted.by_ref().take(PRODUCERS).collect();
    let mut order = Vec::new();
    while !sending.is_empty() {
        let producer = random.random_range(0..sending.len());
        let (dataset, left) = &mut sending[producer];
        *left -= 1;
        order.push((*dataset, *left == 0));
        if *left == 0 {
            sending.swap_remove(producer);
            sending.extend(unstarted.next());
        }
    }
    order
}

/// A stretch of a dataset that is contiguous on tape.
#[derive(Clone, Debug)]
struct Piece {
    cartridge: CartridgeId,
    tape_bytes: Range<u64>,
}

pub struct Archive {
    block_bytes: u64,
    /// Each dataset's pieces, in order.
    pieces: Vec<Vec<Piece>>,
    /// The runs of each pass, parity last.
    passes: Vec<[Piece; K + 1]>,
}

impl Archive {
    /// Each object goes to the next of a few drives, as it arrives.
    pub fn in_arrival_order(site: &Site, arrivals: &[(usize, bool)]) -> Self {
        let mut archive = Self::empty(site);
        let set_objects = arrivals.len().div_ceil((CARTRIDGES / WRITING_DRIVES) as usize);
        for (set, objects) in (0..).zip(arrivals.chunks(set_objects)) {
            for (turn, &(dataset, _)) in (0..).zip(objects) {
                let start = u64::from(turn / WRITING_DRIVES) * OBJECT_BYTES;
                let cartridge = set * WRITING_DRIVES + turn % WRITING_DRIVES;
                let tape_bytes = start..start + OBJECT_BYTES;
                archive.pieces[dataset].push(Piece { cartridge, tape_bytes });
            }
        }
        archive
    }

    /// The same arrivals through the product's placement, onto as many data cartridges.
    pub fn placed(site: &Site, arrivals: &[(usize, bool)]) -> Self {
        let (mut archive, mut stage) = (Self::empty(site), Stage::default());
        let cohorts = CARTRIDGES / K as u32;
        let cohort_bytes = (arrivals.len() as u64 * OBJECT_BYTES).div_ceil(cohorts.into());
        let (mut cohort, mut used_bytes, mut written_bytes) = (0, [0; K + 1], 0);
        let mut unwritten = 0;
        for (request, &(dataset, is_last)) in arrivals.iter().enumerate() {
            // Nothing falls due until all has arrived.
            let arrival = Arrival { request, bytes: OBJECT_BYTES, due_s: Some(1.0) };
            stage.add(dataset as u64, arrival, is_last);
            unwritten += 1;
            let now_s = f64::from(request + 1 == arrivals.len());
            while let Placement::Pass { runs } = stage.place(now_s, &used_bytes[..K], u64::MAX) {
                let parity_bytes = runs.iter().map(|run| run_bytes(run)).max().unwrap_or(0);
                let pass: [Piece; K + 1] = std::array::from_fn(|slot| {
                    let (cartridge, bytes) = match runs.get(slot) {
                        Some(run) => (cohort * K as u32 + slot as u32, run_bytes(run)),
                        None => (CARTRIDGES + cohort, parity_bytes),
                    };
                    used_bytes[slot] += bytes;
                    Piece { cartridge, tape_bytes: used_bytes[slot] - bytes..used_bytes[slot] }
                });
                for (run, place) in runs.iter().zip(&pass) {
                    let mut start = place.tape_bytes.start;
                    for share in run {
                        let tape_bytes = start..start + share.bytes;
                        start = tape_bytes.end;
                        archive.pieces[share.group as usize].push(Piece { tape_bytes, ..*place });
                        unwritten -= stage.take(share).len();
                        written_bytes += share.bytes;
                    }
                }
                archive.passes.push(pass);
                if written_bytes >= u64::from(cohort + 1) * cohort_bytes {
                    (cohort, used_bytes) = (cohort + 1, [0; K + 1]);
                }
            }
        }
        assert_eq!(unwritten, 0, "placement left data in the stage");
        archive
    }

    fn empty(site: &Site) -> Self {
        let pieces = vec![Vec::new(); datasets(site)];
        Self { block_bytes: site.block_bytes, pieces, passes: Vec::new() }
    }

    /// Where some bytes of a dataset lie.
    pub fn extents(&self, dataset: usize, bytes: &Range<u64>) -> Vec<Extent> {
        let (mut offset, mut extents) = (0, Vec::new());
        for piece in &self.pieces[dataset] {
            let within = bytes.start.saturating_sub(offset)..bytes.end.saturating_sub(offset);
            extents.extend(self.part(piece, &within));
            offset += piece.tape_bytes.end - piece.tape_bytes.start;
        }
        extents
    }

    /// The same stretch of the other runs of its pass, from which a lost extent is decoded.
    pub fn survivors(&self, lost: &Extent) -> Vec<Extent> {
        let bytes = lost.blocks.start * self.block_bytes..lost.blocks.end * self.block_bytes;
        let mut extents = Vec::new();
        for pass in &self.passes {
            let Some(run) = pass.iter().find(|run| run.cartridge == lost.cartridge) else {
                continue;
            };
            let within = |offset: u64| {
                offset.clamp(run.tape_bytes.start, run.tape_bytes.end) - run.tape_bytes.start
            };
            let others = pass.iter().filter(|other| other.cartridge != lost.cartridge);
            let within = within(bytes.start)..within(bytes.end);
            extents.extend(others.filter_map(|other| self.part(other, &within)));
        }
        extents
    }

    fn part(&self, piece: &Piece, within: &Range<u64>) -> Option<Extent> {
        let on_tape = |offset: u64| (piece.tape_bytes.start + offset).min(piece.tape_bytes.end);
        let (start, end) = (on_tape(within.start), on_tape(within.end));
        let blocks = start / self.block_bytes..end.div_ceil(self.block_bytes);
        (start < end).then_some(Extent { cartridge: piece.cartridge, blocks })
    }

    /// Tape used for each byte of data, and the part of the datasets that lie in one piece.
    pub fn overhead_and_whole(&self) -> (f64, f64) {
        let runs = self.passes.iter().flatten();
        let tape_bytes: u64 = runs.map(|run| run.tape_bytes.end - run.tape_bytes.start).sum();
        let whole = self.pieces.iter().filter(|pieces| pieces.len() == 1).count();
        let datasets = self.pieces.len() as f64;
        (tape_bytes as f64 / (datasets * DATASET_BYTES as f64), whole as f64 / datasets)
    }
}
