//! Reading order: the solver beside SLTF, ascending order and the assignment bound.

use std::{fs, hint::black_box, ops::Range};

use anyhow::{Context, Result};
use entail_order::{CostModel, Geometry, Media, ascending, lower_bound, plan, price, sltf};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

const SEED: u64 = 1;
const BLOCK_BYTES: u64 = 256 << 10;
/// The kernel adds up CPU time at its ticks, so a measurement must span many of them.
const MIN_SAMPLE_S: f64 = 0.2;
/// The target for the distance from the bound, and the batch size from which it holds.
const NEAR_BOUND: (f64, usize) = (0.03, 128);
/// Batch sizes, with the solver's target for each in seconds.
const TIME_TARGETS: [(usize, f64); 2] = [(10_000, 1.0), (1_000_000, 30.0)];

#[derive(Clone, Copy)]
enum Shape {
    /// Up to 4 GiB each, and less in a large batch, which then covers a twentieth of the tape.
    Scattered,
    /// One block each. The bound is weakest here, since two neighbours make a cheap cycle.
    Small,
    /// This many clumps of touching extents. A million scattered ones would merge into one run.
    Clumps(usize),
}

const CASES: [(Media, usize, Shape); 14] = [
    (Media::Lto9, 8, Shape::Scattered),
    (Media::Lto9, 32, Shape::Scattered),
    (Media::Lto9, 128, Shape::Scattered),
    (Media::Lto9, 512, Shape::Scattered),
    (Media::Lto9, 2_048, Shape::Scattered),
    (Media::Lto9, 10_000, Shape::Scattered),
    (Media::Lto9, 100_000, Shape::Scattered),
    (Media::Lto9, 1_000_000, Shape::Scattered),
    (Media::Lto9, 32, Shape::Small),
    (Media::Lto9, 128, Shape::Small),
    (Media::Lto9, 2_048, Shape::Small),
    (Media::Lto10P, 10_000, Shape::Small),
    (Media::Lto9, 1_000_000, Shape::Clumps(10_000)),
    (Media::Lto10P, 1_000_000, Shape::Clumps(40_000)),
];

/// Means over the batches of one case.
struct Outcome {
    extents: usize,
    solver_s: f64,
    planned_s: f64,
    sltf_s: f64,
    ascending_s: f64,
    bound_s: Option<f64>,
}

impl Outcome {
    fn above_bound(&self) -> Option<f64> {
        self.bound_s.map(|bound_s| (self.planned_s / bound_s - 1.0).max(0.0))
    }
}

pub fn run() -> Result<()> {
    println!("Positioning times are modelled. Solver time is CPU time. Seed {SEED}.\n");
    println!(
        "| Model | Media | Extents | Solver ms | Entail s | SLTF s | Ascending s | Bound s \
         | Saved on SLTF | Above bound |\n|---|---|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    let mut outcomes = Vec::new();
    for name in ["CERN", "published"] {
        for (media, extents, shape) in CASES {
            let model =
                if name == "CERN" { CostModel::cern() } else { CostModel::published(media) };
            let outcome = measure(media, &model, extents, shape)?;
            let shape = match shape {
                Shape::Scattered => String::new(),
                Shape::Small => " small".into(),
                Shape::Clumps(clumps) => format!(" in {clumps} clumps"),
            };
            println!(
                "| {name} | {media} | {extents}{shape} | {:.2} | {:.0} | {:.0} | {:.0} | {} | {:.1}% | {} |",
                outcome.solver_s * 1e3,
                outcome.planned_s,
                outcome.sltf_s,
                outcome.ascending_s,
                outcome.bound_s.map_or("-".into(), |bound_s| format!("{bound_s:.0}")),
                100.0 * (1.0 - outcome.planned_s / outcome.sltf_s).max(0.0),
                outcome.above_bound().map_or("-".into(), |share| format!("{:.1}%", 100.0 * share)),
            );
            outcomes.push(outcome);
        }
    }
    print_targets(&outcomes);
    Ok(())
}

fn print_targets(outcomes: &[Outcome]) {
    let row = |target: String, worst: f64, limit: f64, unit: &str| {
        let verdict = if worst <= limit { "met" } else { "MISSED" };
        println!("| {target} | {limit}{unit} | {worst:.2}{unit} | {verdict} |");
    };
    let worst = |figure: &dyn Fn(&Outcome) -> Option<f64>| {
        outcomes.iter().filter_map(figure).fold(0.0, f64::max)
    };
    println!("\n| Target | Limit | Worst | Result |\n|---|--:|--:|---|");
    for (extents, limit_s) in TIME_TARGETS {
        let worst_s = worst(&|case| (case.extents == extents).then_some(case.solver_s));
        row(format!("Solver time for {extents} extents"), worst_s, limit_s, " s");
    }
    let (limit, least) = NEAR_BOUND;
    let above = worst(&|case| case.above_bound().filter(|_| case.extents >= least));
    row(format!("Above the bound, from {least} extents"), 100.0 * above, 100.0 * limit, "%");
    let behind_s = worst(&|case| Some(case.planned_s - case.sltf_s.min(case.ascending_s)));
    row("Slower than SLTF or ascending order".into(), behind_s, 0.0, " s");
}

fn measure(media: Media, m: &CostModel, extents: usize, shape: Shape) -> Result<Outcome> {
    let mut rng = StdRng::seed_from_u64(SEED);
    let wrap_ends = uneven_wrap_ends(&mut rng, media);
    let g = &Geometry::new(media, BLOCK_BYTES, &wrap_ends);
    let tape_blocks = wrap_ends[wrap_ends.len() - 1];
    let batches: Vec<_> = (0..(4_096 / extents).clamp(1, 32))
        .map(|_| batch(&mut rng, tape_blocks, extents, shape))
        .collect();

    let (started_s, mut solved) = (cpu_s()?, 0);
    while cpu_s()? - started_s < MIN_SAMPLE_S {
        for batch in &batches {
            black_box(plan(g, m, 0, batch));
        }
        solved += batches.len();
    }
    let solver_s = (cpu_s()? - started_s) / solved as f64;

    let count = batches.len() as f64;
    let mean = |seconds: &dyn Fn(&[Range<u64>]) -> f64| {
        batches.iter().map(|batch| seconds(batch)).sum::<f64>() / count
    };
    let bounds_s: Option<f64> = batches.iter().map(|batch| lower_bound(g, m, 0, batch)).sum();
    Ok(Outcome {
        extents,
        solver_s,
        planned_s: mean(&|batch| plan(g, m, 0, batch).positioning_s),
        sltf_s: mean(&|batch| price(g, m, 0, batch, &sltf(g, m, 0, batch))),
        ascending_s: mean(&|batch| price(g, m, 0, batch, &ascending(batch))),
        bound_s: bounds_s.map(|total_s| total_s / count),
    })
}

/// Each wrap holds from 97 to 100% of its nominal share.
fn uneven_wrap_ends(rng: &mut StdRng, media: Media) -> Vec<u64> {
    let nominal = media.capacity_bytes() / u64::from(media.wraps()) / BLOCK_BYTES;
    let mut end = 0;
    let next_end = |_| {
        end += rng.random_range(nominal * 97 / 100..=nominal);
        end
    };
    (0..media.wraps()).map(next_end).collect()
}

/// Extents placed uniformly, without overlap, and listed in random order.
fn batch(rng: &mut StdRng, tape_blocks: u64, extents: usize, shape: Shape) -> Vec<Range<u64>> {
    let max_blocks = (tape_blocks / 10 / extents as u64).clamp(1, (4 << 30) / BLOCK_BYTES);
    let (max_blocks, clumps) = match shape {
        Shape::Scattered => (max_blocks, extents),
        Shape::Small => (1, extents),
        Shape::Clumps(clumps) => (max_blocks, clumps),
    };
    let lengths: Vec<u64> = (0..extents).map(|_| rng.random_range(1..=max_blocks)).collect();
    let free_blocks = tape_blocks - lengths.iter().sum::<u64>();
    let mut skipped: Vec<u64> = (0..clumps).map(|_| rng.random_range(0..free_blocks)).collect();
    skipped.sort_unstable();
    let mut used = 0;
    let place = |(index, length): (usize, u64)| {
        let start = used + skipped[index * clumps / extents];
        used += length;
        start..start + length
    };
    let mut batch: Vec<_> = lengths.into_iter().enumerate().map(place).collect();
    batch.shuffle(rng);
    batch
}

/// This thread's time on a core, which other work on the machine does not lengthen.
fn cpu_s() -> Result<f64> {
    const PATH: &str = "/proc/thread-self/schedstat";
    let text = fs::read_to_string(PATH).with_context(|| format!("cannot read {PATH}"))?;
    let nanoseconds = text.split(' ').next().and_then(|field| field.parse::<u64>().ok());
    let counted = nanoseconds.context("the kernel does not report this thread's CPU time")?;
    Ok(counted as f64 / 1e9)
}
