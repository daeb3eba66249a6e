//! A library's one robot, as a calendar of moves.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use super::noise;

const MOVE_SPREAD: f64 = 0.2;

#[derive(Clone, Debug)]
pub struct Robot {
    mean_move: Duration,
    seed: u64,
    /// The end of each move, by its start.
    calendar: BTreeMap<Duration, Duration>,
}

impl Robot {
    pub fn new(mean_move: Duration, seed: u64) -> Self {
        Self { mean_move, seed, calendar: BTreeMap::new() }
    }

    /// Books a move between two element addresses in the first gap from `earliest` on. A drive
    /// whose clock lags can thus use time that lies before moves already booked for others.
    pub fn book(&mut self, earliest: Duration, from: u16, to: u16) -> Range<Duration> {
        let length =
            self.mean_move.mul_f64(noise([self.seed, from.into(), to.into()], MOVE_SPREAD));
        let under_way = self.calendar.range(..earliest).next_back();
        let mut start = under_way.map_or(earliest, |(_, &end)| end.max(earliest));
        for (&begin, &end) in self.calendar.range(earliest..) {
            if start + length <= begin {
                break;
            }
            start = start.max(end);
        }
        self.calendar.insert(start, start + length);
        start..start + length
    }

    pub fn moves(&self) -> usize {
        self.calendar.len()
    }

    pub fn busy(&self) -> Duration {
        self.calendar.iter().map(|(&start, &end)| end - start).sum()
    }
}
