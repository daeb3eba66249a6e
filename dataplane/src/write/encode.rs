//! Makes a stripe's member from the stage: a xorb's tiles as they are, or a parity of all the xorbs.

use std::{collections::VecDeque, sync::Arc};

use entail_codec::{Digest, Digester, stripe::Coefficient};
use entail_wave::{Failure, StripePlan, Tile};
use glommio::io::ReadResult;

use crate::{
    pool::{Buffer, Pool},
    stage::Stage,
};

/// Stage reads in flight for one member, shared among its terms.
const TILES_AHEAD: usize = 4;

pub struct Encoder<'a> {
    terms: Vec<(Coefficient, Xorb<'a>)>,
    scratch: Buffer,
    digester: Digester,
}

impl<'a> Encoder<'a> {
    pub fn new(stage: &'a Arc<Stage>, pool: &Pool, stripe: &'a StripePlan, member: usize) -> Self {
        let (code, made_of) = (stripe.stripe.code, stripe.made_of(member));
        let terms: Vec<_> = if made_of.contains(&member) {
            vec![(Coefficient::ONE, &stripe.tiles[member])]
        } else {
            let coefficients = code.coefficients(member, &Vec::from_iter(made_of));
            coefficients.into_iter().zip(&stripe.tiles).collect()
        };
        Self::of_terms(stage, pool, terms)
    }

    pub fn of_terms(
        stage: &'a Arc<Stage>,
        pool: &Pool,
        terms: Vec<(Coefficient, &'a Vec<Tile>)>,
    ) -> Self {
        let ahead = TILES_AHEAD.div_ceil(terms.len());
        let xorb = |tiles: &'a Vec<Tile>| Xorb {
            stage,
            tiles: tiles.iter(),
            ahead,
            reads: VecDeque::new(),
            tile: ReadResult::default(),
            used_bytes: 0,
        };
        let terms = terms.into_iter().map(|(coefficient, tiles)| (coefficient, xorb(tiles)));
        Self { terms: terms.collect(), scratch: pool.take(), digester: Digester::default() }
    }

    /// Fills `out` with the member's next bytes: whole lanes, if it is a parity.
    pub async fn fill(&mut self, out: &mut [u8]) -> Result<(), Failure> {
        for (turn, (coefficient, xorb)) in self.terms.iter_mut().enumerate() {
            if turn == 0 {
                let bytes = xorb.read(out, <[u8]>::copy_from_slice).await?;
                out[bytes..].fill(0);
                if *coefficient != Coefficient::ONE {
                    coefficient.scale(out);
                }
            } else if *coefficient == Coefficient::ONE {
                xorb.read(out, |sum, term| Coefficient::ONE.add_product(sum, term)).await?;
            } else {
                // Tiles end anywhere, but multiplication wants whole lanes.
                let term = &mut self.scratch[..out.len()];
                let bytes = xorb.read(term, <[u8]>::copy_from_slice).await?;
                coefficient.add_product(out, &term[..bytes]);
            }
        }
        self.digester.update(out);
        Ok(())
    }

    pub fn digest(self) -> Digest {
        self.digester.finish()
    }
}

struct Xorb<'a> {
    stage: &'a Arc<Stage>,
    tiles: std::slice::Iter<'a, Tile>,
    ahead: usize,
    reads: VecDeque<glommio::Task<Result<ReadResult, Failure>>>,
    tile: ReadResult,
    used_bytes: usize,
}

impl Xorb<'_> {
    /// Applies the xorb's next bytes to `out`, and returns how many there were.
    async fn read(
        &mut self,
        out: &mut [u8],
        apply: impl Fn(&mut [u8], &[u8]),
    ) -> Result<usize, Failure> {
        let mut filled = 0;
        while filled < out.len() {
            if self.used_bytes == self.tile.len() {
                for &tile in self.tiles.by_ref().take(self.ahead + 1 - self.reads.len()) {
                    let stage = self.stage.clone();
                    self.reads.push_back(glommio::spawn_local(async move {
                        stage.read_tile(&tile).await
                    }));
                }
                let Some(read) = self.reads.pop_front() else { break };
                (self.tile, self.used_bytes) = (read.await?, 0);
            }
            let bytes = (out.len() - filled).min(self.tile.len() - self.used_bytes);
            apply(&mut out[filled..][..bytes], &self.tile[self.used_bytes..][..bytes]);
            (filled, self.used_bytes) = (filled + bytes, self.used_bytes + bytes);
        }
        Ok(filled)
    }
}
