//! Gets whole fragments into the stage, as ciphertext, from what is left of them and their stripes.

use std::{collections::VecDeque, sync::Arc};

use entail_api::{Result, failed};
use entail_policy::Lane;
use entail_wave::{Download, Tile};

use super::{Session, sources::Wanted};
use crate::{catalogue::StoredStripe, scheduler::Read};

/// A fragment's tiles in order, or why it cannot be rebuilt.
pub type Rebuilt = Result<Vec<Tile>, String>;

impl Session {
    /// Learns of cartridges that have been written to since it began.
    pub fn refresh(&mut self) -> Result<()> {
        self.state()?.1.standing = self.shared.reach()?;
        Ok(())
    }

    /// The caller releases the tiles.
    pub fn rebuild(&mut self, fragments: &[(Arc<StoredStripe>, usize)]) -> Result<Vec<Rebuilt>> {
        let (mut tiles, mut reasons) =
            (vec![Vec::new(); fragments.len()], vec![None; fragments.len()]);
        let staged = self.stage(fragments, &mut tiles, &mut reasons);
        let node = &self.shared.link()?.node;
        let outcome = |(at, (mut tiles, reason)): (usize, (Vec<Tile>, Option<String>))| {
            tiles.sort_by_key(|tile| tile.offset);
            // The node stages whole lanes.
            let end = u64::from(fragments[at].0.stripe.member_bytes(fragments[at].1));
            if let Some(last) = tiles.last_mut() {
                last.bytes = last.bytes.min((end - last.offset) as u32);
            }
            if reason.is_some() || staged.is_err() {
                node.release(&tiles);
            }
            reason.map_or(Ok(tiles), Err)
        };
        let rebuilt = tiles.into_iter().zip(reasons).enumerate().map(outcome).collect();
        staged.map(|()| rebuilt)
    }

    fn stage(
        &mut self,
        fragments: &[(Arc<StoredStripe>, usize)],
        tiles: &mut [Vec<Tile>],
        reasons: &mut [Option<String>],
    ) -> Result<()> {
        let shared = self.shared.clone();
        let payload_bytes = shared.store.block_size().payload_bytes();
        let wanted =
            |at: usize, bytes| (at, Wanted::bytes(&fragments[at].0, fragments[at].1, bytes));
        let whole = |at: usize| wanted(at, 0..fragments[at].0.stripe.member_bytes(fragments[at].1));
        let mut queue: VecDeque<_> = (0..fragments.len()).map(whole).collect();
        let (download, _nothing_comes) = Download::open(1);
        let (ticket, sources) = self.state()?;
        while !queue.is_empty() {
            let (mut tries, mut reads) = (Vec::new(), Vec::new());
            while let Some((at, next)) = queue.pop_front() {
                let (options, range) = (sources.options(&next), next.range());
                if !options.is_empty() {
                    reads.push(Read {
                        stripe: next.stripe.number,
                        pieces: Vec::new(),
                        bytes: Some(range),
                        shelf: None,
                        options,
                    });
                    tries.push(at);
                } else if let Some(halves) = sources.halves(&next, payload_bytes) {
                    queue.extend(halves.map(|half| wanted(at, half)));
                } else {
                    reasons[at] = Some(sources.explain(&next));
                }
            }
            let mut progress = reads.is_empty();
            ticket.read(Lane::Maintenance, reads, false, &download, |ran| {
                let fragment = |target: usize| tries[ran.targets[target].1.read];
                ran.report
                    .staged
                    .iter()
                    .for_each(|&(target, tile)| tiles[fragment(target)].push(tile));
                progress |= Self::learn(&shared, sources, &ran)? || !ran.report.staged.is_empty();
                for missed in &ran.report.missed {
                    let end =
                        ran.wave.targets[missed.target].bytes.as_ref().map_or(0, |bytes| bytes.end);
                    queue.push_back(wanted(
                        fragment(missed.target),
                        missed.range.start..missed.range.end.min(end),
                    ));
                }
                Ok(())
            })?;
            if !progress {
                return Err(failed("the node rebuilt nothing, and gave no reason"));
            }
            queue.retain(|(at, _)| reasons[*at].is_none());
        }
        Ok(())
    }
}
