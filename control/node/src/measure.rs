//! Measures a drive on a cartridge, beside what the cost model expects. It only reads.

use std::ops::Range;

use entail_codec::volume::FIRST_DATA_BLOCK;
use entail_order::Media;
use entail_wave::{Failure, Volume};
use rand::{SeedableRng, rngs::SmallRng};

use crate::{LocalNode, bay::Access};

pub struct Measured {
    pub media: Media,
    pub extents: usize,
    pub bytes: u64,
    /// From the robot's first move until the cartridge was back in its slot.
    pub drive_seconds: f64,
    /// The model's times, from before it learnt anything from this mount.
    pub expected_positioning_s: f64,
    pub expected_reading_s: f64,
}

impl LocalNode {
    /// Reads up to `count` extents that do not overlap, from random places before `end_block`.
    pub fn measure(
        &self,
        volume: &Volume,
        end_block: u64,
        count: usize,
        extent_bytes: u64,
        seed: u64,
    ) -> Result<Measured, Failure> {
        let block_size = self.plant.site.settings.block_size;
        // The last block is a filemark.
        let span = end_block.saturating_sub(FIRST_DATA_BLOCK + 1).max(1);
        let blocks = extent_bytes.div_ceil(block_size.record_bytes() as u64).clamp(1, span);
        let places = (span / blocks) as usize;
        let chosen =
            rand::seq::index::sample(&mut SmallRng::seed_from_u64(seed), places, count.min(places));
        let start = |place: usize| FIRST_DATA_BLOCK + place as u64 * blocks;
        let extents: Vec<Range<u64>> =
            chosen.iter().map(|place| start(place)..start(place + 1)).collect();
        self.plant.park();
        let target = volume.clone();
        let measured = self.on_cartridge(&volume.barcode, None, move |bay, _| {
            bay.with_tape(&target, Access::Read, |tape| {
                let (geometry, model) = (tape.geometry, tape.experience.fit.model());
                Ok(Measured {
                    media: geometry.media(),
                    extents: extents.len(),
                    expected_positioning_s: entail_order::plan(geometry, &model, 0, &extents)
                        .positioning_s,
                    expected_reading_s: extents
                        .iter()
                        .map(|extent| model.read_s(geometry, extent.clone()))
                        .sum(),
                    bytes: tape.sample(&extents, block_size)?,
                    drive_seconds: 0.0,
                })
            })
        })?;
        Ok(Measured { drive_seconds: self.plant.park().drive_seconds, ..measured })
    }
}
