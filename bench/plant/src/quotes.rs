//! Whether recalls cost what the planner would have quoted for them.

use std::fmt;

use entail_policy::{Calibration, Lane, estimate};
use serde::Serialize;

use crate::{
    day::Script,
    library::Bill,
    profile::Profile,
    summary::{name, verdict},
    workload::{Ask, Workload},
};

/// The target: this share of costs inside an interval whose ends are at most this far apart.
const INSIDE: f64 = 0.9;
const WIDTH: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pace {
    /// No recall waits for company, so few share a mount.
    AtOnce,
    /// In the lanes that the workload gives.
    AsAsked,
}

/// One recall's drive-seconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Quote {
    pub low: f64,
    pub high: f64,
    pub actual: f64,
}

#[derive(Debug, Serialize)]
pub struct Quoted {
    pub basis: &'static str,
    pub profile: Profile,
    pub workload: Workload,
    pub pace: Pace,
    pub seed: u64,
    pub quotes: Vec<Quote>,
}

/// Each quote is made as its recall arrives, from the bills that have been settled by then.
/// Like the planner, it learns nothing from a recall with a deadline.
pub fn quote(script: &Script, bills: &[Bill]) -> Vec<Quote> {
    let (plant, mut calibration) = (script.site.plant(), Calibration::default());
    let (mut unsettled, mut quotes) = (Vec::<(f64, Bill)>::new(), Vec::new());
    for (index, (request, &bill)) in script.requests.iter().zip(bills).enumerate() {
        if matches!(request.ask, Ask::Scrub(_) | Ask::Write { .. }) {
            continue;
        }
        let settled = unsettled.extract_if(.., |(_, bill)| bill.settled_s <= request.at_s);
        settled.for_each(|(modelled_s, bill)| calibration.observe(modelled_s, bill.drive_s));
        let modelled_s = estimate(&plant, &script.reads_of(index)).drive_seconds;
        let [low, high] = calibration.interval(modelled_s);
        quotes.push(Quote { low, high, actual: bill.drive_s });
        if !matches!(request.lane, Lane::Deadline(_)) {
            unsettled.push((modelled_s, bill));
        }
    }
    quotes
}

impl Quote {
    fn width(&self) -> f64 {
        self.high / self.low
    }

    fn holds(&self) -> bool {
        (self.low..=self.high).contains(&self.actual)
    }

    fn meets_target(&self) -> bool {
        self.holds() && self.width() <= WIDTH
    }
}

fn share(quotes: &[Quote], is: impl Fn(&Quote) -> bool) -> f64 {
    quotes.iter().filter(|quote| is(quote)).count() as f64 / quotes.len() as f64
}

/// A line for each workload and pace, with all seeds pooled.
pub struct Table<'a>(pub &'a [Quoted]);

impl fmt::Display for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Modelled drive-seconds of each recall, against the interval quoted for it.")?;
        writeln!(f, "Target: {:.0}% inside an interval of at most {WIDTH}x.\n", INSIDE * 100.0)?;
        writeln!(
            f,
            "{:<26}recalls   under  inside    over  width p50  width max  on target",
            "workload"
        )?;
        for first in self.0.iter().filter(|day| day.seed == self.0[0].seed) {
            let same = |day: &&Quoted| (day.workload, day.pace) == (first.workload, first.pace);
            let mut quotes: Vec<Quote> =
                self.0.iter().filter(same).flat_map(|day| day.quotes.clone()).collect();
            quotes.sort_by(|a, b| a.width().total_cmp(&b.width()));
            let Some(widest) = quotes.last() else { continue };
            let met = share(&quotes, Quote::meets_target);
            writeln!(
                f,
                "{:<26}{:>7}{:>7.1}%{:>7.1}%{:>7.1}%{:>10.2}x{:>10.2}x{:>10.1}%  {}",
                format!("{}, {}", name(first.workload), name(first.pace)),
                quotes.len(),
                100.0 * share(&quotes, |quote| quote.actual < quote.low),
                100.0 * share(&quotes, Quote::holds),
                100.0 * share(&quotes, |quote| quote.actual > quote.high),
                quotes[quotes.len() / 2].width(),
                widest.width(),
                100.0 * met,
                verdict(met >= INSIDE),
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{contest::quoted, profile::Site};

    #[test]
    fn most_quotes_hold_at_once_and_are_too_high_after_a_wait_for_company() {
        let site = Site { profile: Profile::Reference, block_bytes: 1 << 18, seed: 7 };
        let [at_once, waiting] = &quoted(site, &[Workload::Extracts], None)[..] else { panic!() };
        assert!(share(&at_once.quotes, |quote| quote.holds() && quote.width() < 1.7) > 0.8);
        assert!(share(&waiting.quotes, |quote| quote.actual < quote.low) > 0.8);
    }
}
