//! Where a block lies on the tape.

use crate::Media;

/// Every LTO format has four data bands, each with a quarter of the wraps.
pub(crate) const BANDS: usize = 4;

/// The layout of one cartridge: its measured wraps, then estimated ones.
#[derive(Clone, Debug)]
pub struct Geometry {
    media: Media,
    /// The first block of each measured wrap and of the wrap after them.
    wrap_starts: Vec<u64>,
    estimated_wrap_blocks: u64,
}

/// The place of a block's leading edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub block: u64,
    /// Even wraps run away from the load point, odd ones back to it.
    pub wrap: u64,
    pub band: u8,
    /// From 0 at the load point to 1 at the far end.
    pub along: f64,
}

impl Position {
    pub fn runs_forward(&self) -> bool {
        self.wrap.is_multiple_of(2)
    }

    /// The share of its wrap that is read before this position.
    pub(crate) fn progress(&self) -> f64 {
        if self.runs_forward() { self.along } else { 1.0 - self.along }
    }
}

impl Geometry {
    /// `wrap_ends` holds the last block of each finished wrap, and is used as far as it ascends.
    /// Later wraps get the median length of those, or else their share of the nominal capacity.
    pub fn new(media: Media, block_bytes: u64, wrap_ends: &[u64]) -> Self {
        let mut wrap_starts = vec![0];
        let mut lengths = Vec::new();
        for end in wrap_ends {
            let start = wrap_starts[lengths.len()];
            let Some(next) = end.checked_add(1).filter(|&next| next > start) else { break };
            wrap_starts.push(next);
            lengths.push(next - start);
        }
        // The median is not misled by a last entry that is only the end of the data.
        lengths.sort_unstable();
        let nominal = media.capacity_bytes() / u64::from(media.wraps()) / block_bytes.max(1);
        let estimated_wrap_blocks = *lengths.get(lengths.len() / 2).unwrap_or(&nominal.max(1));
        Self { media, wrap_starts, estimated_wrap_blocks }
    }

    pub fn media(&self) -> Media {
        self.media
    }

    /// Past the cartridge's last wrap the serpentine carries on, in the last band.
    pub fn position(&self, block: u64) -> Position {
        let known = self.wrap_starts.partition_point(|&start| start <= block) - 1;
        let start = self.wrap_starts[known];
        let length =
            self.wrap_starts.get(known + 1).map_or(self.estimated_wrap_blocks, |next| next - start);
        let wrap = known as u64 + (block - start) / length;
        let progress = ((block - start) % length) as f64 / length as f64;
        let band_wraps = u64::from(self.media.wraps()) / BANDS as u64;
        Position {
            block,
            wrap,
            band: (wrap / band_wraps).min(BANDS as u64 - 1) as u8,
            along: if wrap.is_multiple_of(2) { progress } else { 1.0 - progress },
        }
    }

    /// Counts trips out and back. Between two laps the head is at the load point, where a long run
    /// can be entered or left with no winding.
    pub fn lap(&self, block: u64) -> u64 {
        self.position(block).wrap / 2
    }

    /// Blocks cover the tape at one speed, however well they compress.
    pub(crate) fn wrap_read_s(&self) -> f64 {
        let wrap_bytes = self.media.capacity_bytes() as f64 / f64::from(self.media.wraps());
        wrap_bytes / self.media.native_bytes_per_s() as f64
    }
}
