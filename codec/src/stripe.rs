//! Stripes: k xorbs and m Reed-Solomon parities.
//!
//! Any member is a sum of coefficient x member over any k others, so encoding and decoding are one
//! operation, [`Coefficient::add_product`], which takes its terms in any order and any pieces.

use std::{fmt, ops::Range, str::FromStr, sync::LazyLock};

use reed_solomon_simd::{
    engine::{DefaultEngine, Engine, tables},
    rate::{HighRateDecoder, HighRateEncoder, RateDecoder, RateEncoder},
};
use serde::{Deserialize, Serialize};

use crate::{Digest, StrandId, StripeId, chunk::Part};

/// Parity works on 32 symbols at a time: their low bytes, then their high bytes.
pub const LANE_BYTES: usize = 64;
pub const MAX_XORB_BYTES: u32 = 64 << 20;
const MAX_WIDTH: u8 = 16;
/// An offsite copy adds k parities.
const MAX_STRIPE_WIDTH: u8 = 2 * MAX_WIDTH;
/// A tile and the sum it is added to stay in the first-level cache.
const TILE_LANES: usize = (8 << 10) / LANE_BYTES;

/// k data members and m parity members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "(u8, u8)", into = "(u8, u8)")]
pub struct Code {
    k: u8,
    m: u8,
}

#[derive(Debug, thiserror::Error)]
#[error("a code is K+M, such as 2+1, with K at least 1 and K+M at most {MAX_WIDTH}")]
pub struct BadCode;

impl Default for Code {
    fn default() -> Self {
        Self { k: 2, m: 1 }
    }
}

impl TryFrom<(u8, u8)> for Code {
    type Error = BadCode;

    fn try_from((k, m): (u8, u8)) -> Result<Self, BadCode> {
        (k >= 1 && k.saturating_add(m) <= MAX_STRIPE_WIDTH).then_some(Self { k, m }).ok_or(BadCode)
    }
}

impl From<Code> for (u8, u8) {
    fn from(code: Code) -> Self {
        (code.k, code.m)
    }
}

impl FromStr for Code {
    type Err = BadCode;

    fn from_str(text: &str) -> Result<Self, BadCode> {
        let (k, m) = text.split_once('+').ok_or(BadCode)?;
        let number = |text: &str| text.trim().parse().map_err(|_| BadCode);
        let code = Self::try_from((number(k)?, number(m)?))?;
        (code.width() <= MAX_WIDTH.into()).then_some(code).ok_or(BadCode)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{}", self.k, self.m)
    }
}

impl Code {
    pub fn k(self) -> usize {
        self.k.into()
    }

    pub fn m(self) -> usize {
        self.m.into()
    }

    pub fn width(self) -> usize {
        self.k() + self.m()
    }

    /// With k more parities, which are by themselves enough to decode from.
    pub fn with_whole_copy(self) -> Self {
        Self { m: self.m + self.k, ..self }
    }

    /// The coefficients that make member `target` from k other members, `sources`.
    pub fn coefficients(self, target: usize, sources: &[usize]) -> Vec<Coefficient> {
        assert!(sources.len() == self.k() && !sources.contains(&target));
        if self.k == 1 || self.m == 1 {
            return vec![Coefficient::ONE; self.k()];
        }
        let lane = self.solve(target, sources).expect("any k members of a stripe decode");
        (0..self.k()).map(|i| Coefficient(u16::from_le_bytes([lane[i], lane[32 + i]]))).collect()
    }

    /// Member `target` of the stripe in which symbol i is 1 in source i and 0 in the others.
    fn solve(self, target: usize, sources: &[usize]) -> Result<Vec<u8>, reed_solomon_simd::Error> {
        let (k, m) = (self.k(), self.m());
        let mut data = vec![[0; LANE_BYTES]; k];
        let mut decoder = HighRateDecoder::new(k, m, LANE_BYTES, DefaultEngine::new(), None)?;
        for (i, &member) in sources.iter().enumerate() {
            let mut unit = [0; LANE_BYTES];
            unit[i] = 1;
            if member < k {
                data[member] = unit;
                decoder.add_original_shard(member, unit)?;
            } else {
                decoder.add_recovery_shard(member - k, unit)?;
            }
        }
        for (member, lane) in decoder.decode()?.restored_original_iter() {
            data[member].copy_from_slice(lane);
        }
        let mut encoder = HighRateEncoder::new(k, m, LANE_BYTES, DefaultEngine::new(), None)?;
        data.iter().try_for_each(|lane| encoder.add_original_shard(lane))?;
        let parity = encoder.encode()?;
        let mut members = data.iter().map(|lane| lane.as_slice()).chain(parity.recovery_iter());
        Ok(members.nth(target).expect("the target is a member").to_vec())
    }
}

/// An element of GF(2^16), in the Cantor basis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coefficient(pub u16);

thread_local! {
    static ENGINE: LazyLock<DefaultEngine> = const { LazyLock::new(DefaultEngine::new) };
}

impl Coefficient {
    pub const ONE: Self = Self(1);

    /// `sum += self x term`. Both start on a lane, and `term` counts as padded with zeros to a whole
    /// one, for which `sum` must have room.
    pub fn add_product(self, sum: &mut [u8], term: &[u8]) {
        if self == Self::ONE {
            return xor(sum, term);
        }
        let mut tile = [[0; LANE_BYTES]; TILE_LANES];
        let tile_bytes = size_of_val(&tile);
        for (sum, term) in sum.chunks_mut(tile_bytes).zip(term.chunks(tile_bytes)) {
            let tile = tile[..term.len().div_ceil(LANE_BYTES)].as_flattened_mut();
            tile[..term.len()].copy_from_slice(term);
            tile[term.len()..].fill(0);
            self.scale(tile);
            xor(&mut sum[..tile.len()], tile);
        }
    }

    /// `lanes *= self`.
    pub fn scale(self, lanes: &mut [u8]) {
        let (whole, rest) = lanes.as_chunks_mut();
        assert!(rest.is_empty());
        match self.0 {
            0 => whole.fill([0; LANE_BYTES]),
            1 => {}
            factor => {
                let log = tables::get_exp_log().log[usize::from(factor)];
                ENGINE.with(|engine| engine.mul(whole, log));
            }
        }
    }
}

fn xor(sum: &mut [u8], term: &[u8]) {
    sum[..term.len()].iter_mut().zip(term).for_each(|(sum, term)| *sum ^= term);
}

/// Whole sealed chunks of one strand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StrandRange {
    pub strand: StrandId,
    pub range: Range<u64>,
}

/// All there is to know about a stripe, except where its members lie.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stripe {
    pub id: StripeId,
    pub code: Code,
    /// The table of each of the k xorbs. An empty one is an absent member, which counts as zeros.
    pub xorbs: Vec<Vec<StrandRange>>,
    /// Of each of the k+m members; of no bytes, for an absent one.
    pub digests: Vec<Digest>,
    /// The [anchors](crate::root::Anchor) that start in these xorbs.
    pub anchors: Vec<Part>,
}

impl Stripe {
    pub fn member_bytes(&self, member: usize) -> u32 {
        let xorb_bytes = |table: &Vec<StrandRange>| {
            table.iter().map(|piece| (piece.range.end - piece.range.start) as u32).sum::<u32>()
        };
        match self.xorbs.get(member) {
            Some(table) => xorb_bytes(table),
            None => {
                let longest = self.xorbs.iter().map(xorb_bytes).max().unwrap_or(0);
                longest.next_multiple_of(LANE_BYTES as u32)
            }
        }
    }
}
