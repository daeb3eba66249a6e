//! One cartridge's serpentine layout, and the time it takes to wind across it.

use entail_order::Media;

use super::noise;

/// IBM's figures for full-height drives.
#[derive(Clone, Copy, Debug)]
pub(super) struct Figures {
    length_m: f64,
    /// Half the length over the mean rewind time.
    wind_m_per_s: f64,
    /// The lowest step of speed matching.
    pub slowest_bytes_per_s: f64,
    pub load_s: f64,
    pub unload_s: f64,
}

fn figures(media: Media) -> Figures {
    let (length_m, wind_m_per_s, slowest_mb_per_s, load_s, unload_s) = match media {
        Media::Lto7 | Media::Lto7M => (960.0, 8.0, 101.0, 15.0, 20.0),
        Media::Lto8 => (960.0, 8.1, 112.0, 15.0, 24.0),
        Media::Lto9 => (1035.0, 9.4, 177.0, 17.0, 30.0),
        Media::Lto10 => (1035.0, 8.3, 157.0, 12.0, 27.0),
        Media::Lto10P => (1337.0, 8.9, 162.0, 12.0, 27.0),
    };
    Figures {
        length_m,
        wind_m_per_s,
        slowest_bytes_per_s: slowest_mb_per_s * 1e6,
        load_s,
        unload_s,
    }
}

const BANDS: usize = 4;
/// HP's figure for LTO-6; none newer is published.
const TURN_S: f64 = 1.5;
// The rest are assumed: no maker publishes the parts of a locate.
const START_AND_STOP_S: f64 = 2.0;
const REVERSAL_S: f64 = 2.5;
const WRAP_CHANGE_S: f64 = 1.0;
const BAND_CHANGE_S: f64 = 3.0;
const WRAP_SPREAD: f64 = 0.015;
const LOCATE_SPREAD: f64 = 0.03;

/// A physical place on the tape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spot {
    /// Even wraps run away from the load point.
    pub wrap: usize,
    /// From the load point.
    pub distance_m: f64,
}

#[derive(Clone, Debug)]
pub struct Tape {
    media: Media,
    pub(super) figures: Figures,
    wrap_ends: Vec<u64>,
    /// Its capacity over the medium's. A smaller cartridge is a shorter tape.
    scale: f64,
    seed: u64,
}

impl Tape {
    /// Rewrites and defects make wraps differ in what they hold; `seed` decides how.
    pub fn new(media: Media, capacity_bytes: u64, seed: u64) -> Self {
        let shares = (0..media.wraps()).map(|wrap| noise([seed, wrap.into(), 0], WRAP_SPREAD));
        let bytes_per_share = capacity_bytes as f64 / shares.clone().sum::<f64>();
        let mut sum = 0.0;
        let ends = shares.map(|share| {
            sum += share;
            (sum * bytes_per_share).round() as u64
        });
        let scale = capacity_bytes as f64 / media.capacity_bytes() as f64;
        Self { media, figures: figures(media), wrap_ends: ends.collect(), scale, seed }
    }

    /// The same tape in a drive with other times. `wind_s` is from end to end at full capacity.
    pub fn with_times(mut self, load_s: f64, unload_s: f64, wind_s: f64) -> Self {
        let wind_m_per_s = self.figures.length_m / wind_s;
        self.figures = Figures { load_s, unload_s, wind_m_per_s, ..self.figures };
        self
    }

    /// Loading and unloading, without any winding.
    pub fn load_and_unload_s(&self) -> f64 {
        self.figures.load_s + self.figures.unload_s
    }

    pub fn media(&self) -> Media {
        self.media
    }

    /// The offset at which each wrap ends.
    pub fn wrap_ends(&self) -> &[u64] {
        &self.wrap_ends
    }

    fn wrap(&self, offset_bytes: u64) -> usize {
        self.wrap_ends.partition_point(|&end| end <= offset_bytes).min(self.wrap_ends.len() - 1)
    }

    pub fn spot(&self, offset_bytes: u64) -> Spot {
        let wrap = self.wrap(offset_bytes);
        let start = wrap.checked_sub(1).map_or(0, |before| self.wrap_ends[before]);
        let wrap_bytes = (self.wrap_ends[wrap] - start).max(1);
        let along = ((offset_bytes - start) as f64 / wrap_bytes as f64).min(1.0);
        let out = if wrap.is_multiple_of(2) { along } else { 1.0 - along };
        Spot { wrap, distance_m: out * self.figures.length_m * self.scale }
    }

    /// From reading at one spot to being ready to read at another.
    pub fn locate_s(&self, from: Spot, to: Spot) -> f64 {
        let outward = to.distance_m >= from.distance_m;
        let reversals = [from, to].iter().filter(|at| at.wrap.is_multiple_of(2) != outward).count();
        let band = |spot: Spot| spot.wrap * BANDS / self.wrap_ends.len();
        let seconds = START_AND_STOP_S
            + self.wind_s((to.distance_m - from.distance_m).abs())
            + REVERSAL_S * reversals as f64
            + if from.wrap == to.wrap { 0.0 } else { WRAP_CHANGE_S }
            + if band(from) == band(to) { 0.0 } else { BAND_CHANGE_S };
        let inputs = [self.seed, from.distance_m.to_bits(), to.distance_m.to_bits()];
        seconds * noise(inputs, LOCATE_SPREAD)
    }

    pub fn rewind_s(&self, from_bytes: u64) -> f64 {
        match from_bytes {
            0 => 0.0,
            _ => START_AND_STOP_S + self.wind_s(self.spot(from_bytes).distance_m),
        }
    }

    pub(super) fn wind_s(&self, distance_m: f64) -> f64 {
        distance_m / self.figures.wind_m_per_s
    }

    /// The time spent turning at wrap ends while streaming forward between two offsets.
    pub(super) fn turns_s(&self, from_bytes: u64, to_bytes: u64) -> f64 {
        self.wrap(to_bytes).saturating_sub(self.wrap(from_bytes)) as f64 * TURN_S * self.scale
    }

    /// How far from the load point the tape goes while streaming between two offsets.
    pub(super) fn reach_m(&self, from_bytes: u64, to_bytes: u64) -> f64 {
        let (from, to) = (self.spot(from_bytes), self.spot(to_bytes));
        match (from.wrap..to.wrap).any(|wrap| wrap.is_multiple_of(2)) {
            true => self.figures.length_m * self.scale,
            false => from.distance_m.max(to.distance_m),
        }
    }
}
