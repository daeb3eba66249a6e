//! The drive's half of a recall: reads fetches in serpentine order, one command after another.

use std::ops::{ControlFlow, Range};

use entail_order::Geometry;

use super::plan::Fetch;
use crate::{
    Tape, TapeError,
    pool::{Buffer, MARGIN_BYTES, Pool},
};

/// Each failed read costs a drive minutes of retries, so past this the rest is left to parity.
const MAX_FAILURES_IN_A_ROW: usize = 16;

/// The fetches of one volume that no drive has read yet.
pub struct Unread {
    pub(super) volume: usize,
    /// In block order, each with the block that last failed it, and why.
    pub(super) fetches: Vec<(usize, Option<(u32, String)>)>,
}

impl Unread {
    pub fn count(&self) -> usize {
        self.fetches.len()
    }

    /// Reads what it can and hands it to `fetched`, which returns false when it wants no more.
    /// A fetch that is no longer `wanted` counts as read.
    /// Any failure is returned, but only after all else has been tried.
    pub(super) fn read(
        &mut self,
        tape: &mut Tape<'_>,
        all: &[Fetch],
        pool: &Pool,
        wanted: impl Fn(&Fetch) -> bool,
        mut fetched: impl FnMut(usize, Buffer) -> bool,
    ) -> Result<(), TapeError> {
        let mut done = vec![false; self.fetches.len()];
        let (extents, members) = self.extents(tape.geometry, all);
        let (mut last_failure, mut failures) = (Ok(()), 0);
        let block_size = all.first().map(|fetch| fetch.stored.block_size).unwrap_or_default();
        let numbers = Vec::from_iter(self.fetches.iter().map(|&(number, _)| number));
        let any_wanted = |at: usize| numbers[members[at].clone()].iter().any(|&n| wanted(&all[n]));
        let result = tape.tour(&extents, block_size, any_wanted, |tape, extent| {
            for member in members[extent].clone().filter(|&at| wanted(&all[numbers[at]])) {
                let (number, problem) = &mut self.fetches[member];
                match read_one(tape, &all[*number], pool) {
                    Ok(buffer) => {
                        if !fetched(*number, buffer) {
                            return Ok(ControlFlow::Break(()));
                        }
                        (done[member], failures) = (true, 0);
                    }
                    Err((_, error)) if failures == MAX_FAILURES_IN_A_ROW => return Err(error),
                    Err((index, error)) => {
                        let error = error.spoils_only_blocks()?;
                        (*problem, failures) = (Some((index, error.to_string())), failures + 1);
                        last_failure = Err(error);
                    }
                }
            }
            Ok(ControlFlow::Continue(()))
        });
        let mut done = done.into_iter();
        self.fetches.retain(|&(number, _)| done.next() == Some(false) && wanted(&all[number]));
        result.and(last_failure)
    }

    /// Runs of blocks with no gap and within one lap, and which of `self.fetches` make each.
    fn extents(&self, geometry: &Geometry, all: &[Fetch]) -> (Vec<Range<u64>>, Vec<Range<usize>>) {
        let positions = |&(number, _): &(usize, _)| all[number].positions();
        let lap = |fetch: &(usize, _)| geometry.lap(positions(fetch).start);
        let runs = (self.fetches)
            .chunk_by(|a, b| positions(a).end == positions(b).start && lap(a) == lap(b));
        runs.scan(0, |next, run| {
            let members = *next..*next + run.len();
            *next = members.end;
            Some((positions(&run[0]).start..positions(&run[run.len() - 1]).end, members))
        })
        .unzip()
    }
}

/// Lays the payloads end to end, after the buffer's margin.
fn read_one(tape: &mut Tape<'_>, fetch: &Fetch, pool: &Pool) -> Result<Buffer, (u32, TapeError)> {
    let (mut buffer, mut at) = (pool.take(), MARGIN_BYTES);
    for index in fetch.blocks.clone() {
        match tape.read(&fetch.stored, index, &mut buffer[at..]).map(drop) {
            Err(error) if fetch.needs(index) => return Err((index, error)),
            Err(error) => drop(error.spoils_only_blocks().map_err(|error| (index, error))?),
            Ok(()) => {}
        }
        at += fetch.stored.span(index).len();
    }
    Ok(buffer)
}
