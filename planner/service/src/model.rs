//! What reads and writes are modelled to cost.

use std::{collections::HashMap, ops::Range};

use entail_api::{Estimate, verbs::Cost};
use entail_codec::block::BlockSize;
use entail_order::Media;
use entail_policy::{CartridgeId, Extent, Plant, Read};
use entail_wave::{Barcode, Fragment};

use crate::standing::Survey;

/// The blocks that hold some bytes of a fragment.
pub fn blocks(fragment: &Fragment, bytes: &Range<u32>, block_size: BlockSize) -> Range<u64> {
    let end = block_size.blocks(bytes.end.min(fragment.bytes));
    let start = (bytes.start / block_size.payload_bytes()).min(end - 1);
    fragment.block + u64::from(start)..fragment.block + u64::from(end)
}

pub fn plant(survey: &Survey, block_size: BlockSize) -> Plant {
    Plant::published(survey.drives.max(1), survey.media(), block_size.record_bytes() as u64)
}

pub fn estimate(plant: &Plant, reads: &[Read]) -> Estimate {
    let entail_policy::Estimate { mounts, seconds, drive_seconds } =
        entail_policy::estimate(plant, reads);
    Estimate { mounts, seconds, drive_seconds, pick_list: Vec::new() }
}

pub fn reading(
    plant: &Plant,
    extents: impl IntoIterator<Item = (Barcode, Range<u64>)>,
) -> Estimate {
    let mut ids = HashMap::new();
    let read = |(barcode, blocks)| {
        let next = ids.len() as CartridgeId;
        Read {
            options: vec![vec![Extent { cartridge: *ids.entry(barcode).or_insert(next), blocks }]],
        }
    };
    estimate(plant, &Vec::from_iter(extents.into_iter().map(read)))
}

/// Reading each of some lengths from the start of as many cartridges as it takes.
pub fn streaming(plant: &Plant, media: Media, lengths: impl IntoIterator<Item = u64>) -> Estimate {
    let capacity = media.capacity_bytes();
    let filled = |bytes: u64| {
        (0..bytes.div_ceil(capacity)).map(move |n| (bytes - n * capacity).min(capacity))
    };
    let extent = |(bytes, number): (u64, u64)| {
        (Barcode(number.to_string()), 0..bytes.div_ceil(plant.block_bytes))
    };
    reading(plant, lengths.into_iter().flat_map(filled).zip(0..).map(extent))
}

/// Fragments to be read, and what is to be written of them.
#[derive(Default)]
pub struct Moves {
    extents: Vec<(Barcode, Range<u64>)>,
    read_bytes: u64,
    /// By cohort and member.
    written: HashMap<(String, usize), u64>,
}

impl Moves {
    pub fn read(&mut self, extent: Option<(Barcode, Range<u64>)>, bytes: u32) {
        self.extents.extend(extent);
        self.read_bytes += u64::from(bytes);
    }

    pub fn write(&mut self, cohort: &str, member: usize, bytes: u64) {
        *self.written.entry((cohort.to_owned(), member)).or_default() += bytes;
    }

    /// All that is written is also read back, in the same mount. A pass is half of the stage.
    pub fn cost(self, plant: &Plant, onto: Media, stage_bytes: u64) -> Cost {
        let (read, written_bytes) =
            (reading(plant, self.extents), self.written.values().sum::<u64>());
        let at_once =
            self.read_bytes.div_ceil(self.written.values().copied().max().unwrap_or(1).max(1));
        let pauses = written_bytes.saturating_sub(1) / (stage_bytes / 2).max(1);
        let pausing_s = pauses as f64 * plant.pause_s(at_once as usize, self.written.len());
        let written = streaming(plant, onto, self.written.into_values());
        let mounting_s = written.mounts as f64 * (plant.mount_s + plant.unload_after_s(0));
        Cost {
            read_bytes: self.read_bytes,
            written_bytes,
            cartridges_read: read.mounts as u64,
            cartridges_written: written.mounts as u64,
            drive_hours: (read.drive_seconds + 2.0 * written.drive_seconds - mounting_s
                + pausing_s)
                / 3600.0,
        }
    }
}

/// What a dry run says of rebuilding one full cartridge from `k` others.
pub fn rebuilding(plant: &Plant, k: usize, stage_bytes: u64) -> Cost {
    let bytes = plant.media.capacity_bytes();
    let whole = |number: usize| (Barcode(number.to_string()), 0..bytes / plant.block_bytes);
    let mut moves = Moves {
        extents: (0..k).map(whole).collect(),
        read_bytes: k as u64 * bytes,
        ..Moves::default()
    };
    moves.write("", 0, bytes);
    moves.cost(plant, plant.media, stage_bytes)
}
