//! `entail order`: the order in which to read a list of extents from any LTO cartridge.

mod svg;

use std::{
    fs,
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use entail::extents::{self, Batch};
use entail_order::{Approach, CostModel, Geometry, Media, Tour, ascending, plan, price, sltf};
use entail_sheet::{block_bytes, is_stdin, load};
use serde::Serialize;

/// Print the ids of extents in a quick order for reading them from tape
#[derive(clap::Args)]
pub struct Args {
    /// CSV with the columns id, start_block and end_block (exclusive); - reads standard input
    #[arg(value_name = "EXTENTS.csv")]
    extents: PathBuf,
    /// The cartridge: LTO-7, LTO-7M, LTO-8, LTO-9, LTO-10 or LTO-10P
    #[arg(long)]
    media: Media,
    /// The last block of each finished wrap, one a line; without it, wraps are estimated
    #[arg(long, value_name = "FILE")]
    wrap_ends: Option<PathBuf>,
    /// The model of locate times
    #[arg(long, value_enum, ignore_case = true, default_value = "published")]
    cost: Cost,
    /// The mean size of a block on tape, for estimating wraps
    #[arg(long, value_name = "SIZE", default_value = "256KiB", value_parser = block_bytes)]
    block_size: u64,
    /// The block that the head is at
    #[arg(long, value_name = "BLOCK", default_value_t = 0)]
    head: u64,
    /// Draw the path over the wraps
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Cost {
    /// From IBM's figures for the media
    Published,
    /// The weights of the CERN Tape Archive
    Cern,
}

#[derive(Serialize)]
struct Report<'a> {
    order: Vec<Row<'a>>,
    positioning_s: f64,
    sltf_positioning_s: f64,
    ascending_positioning_s: f64,
    reading_s: f64,
}

#[derive(Serialize)]
struct Row<'a> {
    id: &'a str,
    start_block: u64,
    end_block: u64,
    read_through: bool,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    ensure!(
        !(is_stdin(&args.extents) && args.wrap_ends.as_deref().is_some_and(is_stdin)),
        "the extents and --wrap-ends cannot both come from standard input"
    );
    let batch = load(&args.extents, extents::extents)?;
    let wrap_ends = match &args.wrap_ends {
        Some(path) => load(path, |text| extents::wrap_ends(text, args.media))?,
        None => Vec::new(),
    };
    let geometry = Geometry::new(args.media, args.block_size, &wrap_ends);
    let model = match args.cost {
        Cost::Published => CostModel::published(args.media),
        Cost::Cern => CostModel::cern(),
    };
    let tour = plan(&geometry, &model, args.head, &batch.extents);
    if let Some(path) = &args.svg {
        let drawing = svg::Drawing::new(&geometry, args.head, &batch, &tour);
        fs::write(path, drawing.to_string())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let report = Report::new(&geometry, &model, args.head, &batch, &tour);
    match report.print(json) {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        printed => printed.context("cannot write to standard output")?,
    }
    eprintln!(
        "{} extent(s) on {}, modelled: {:.0} s positioning (SLTF {:.0} s, ascending {:.0} s), \
         {:.0} s reading",
        report.order.len(),
        args.media,
        report.positioning_s,
        report.sltf_positioning_s,
        report.ascending_positioning_s,
        report.reading_s,
    );
    if let Some(doubt) = doubt(&geometry, &wrap_ends, &batch) {
        eprintln!("warning: {doubt}");
    }
    Ok(())
}

/// A reason to think that blocks were placed on the wrong wraps.
fn doubt(geometry: &Geometry, wrap_ends: &[u64], batch: &Batch) -> Option<String> {
    let media = geometry.media();
    let last = batch.extents.iter().map(|extent| extent.end.saturating_sub(1)).max()?;
    let last_wrap = geometry.position(last).wrap;
    if last_wrap >= u64::from(media.wraps()) {
        return Some(format!(
            "block {last} lies past the last wrap of {media}; check --media, --block-size and --wrap-ends"
        ));
    }
    if wrap_ends.is_empty() {
        return (last_wrap > 0).then(|| {
            "wraps were estimated from nominal capacity, and the error grows with each; give --wrap-ends for a reliable order".to_owned()
        });
    }
    let starts = [0].iter().chain(wrap_ends);
    let lengths: Vec<f64> =
        wrap_ends.iter().zip(starts).map(|(end, start)| (end - start) as f64).collect();
    let mut sorted = lengths.clone();
    sorted.sort_by(f64::total_cmp);
    let wrap = lengths
        .iter()
        .position(|length| (1.9..2.1).contains(&(length / sorted[sorted.len() / 2])))?;
    Some(format!(
        "wrap {wrap} holds twice the usual number of blocks; check --wrap-ends for a missing line before {}",
        wrap_ends[wrap]
    ))
}

impl<'a> Report<'a> {
    fn new(g: &Geometry, model: &CostModel, head: u64, batch: &'a Batch, tour: &Tour) -> Self {
        let extents = &batch.extents;
        let rows = tour.steps.iter().map(|step| Row {
            id: &batch.ids[step.extent],
            start_block: extents[step.extent].start,
            end_block: extents[step.extent].end,
            read_through: step.approach == Approach::ReadThrough,
        });
        Self {
            order: rows.collect(),
            positioning_s: tour.positioning_s,
            sltf_positioning_s: price(g, model, head, extents, &sltf(g, model, head, extents)),
            ascending_positioning_s: price(g, model, head, extents, &ascending(extents)),
            reading_s: extents
                .iter()
                .fold(0.0, |sum, blocks| sum + model.read_s(g, blocks.clone())),
        }
    }

    fn print(&self, json: bool) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        if json {
            serde_json::to_writer(&mut out, self)?;
            writeln!(out)?;
        } else {
            self.order.iter().try_for_each(|row| writeln!(out, "{}", row.id))?;
        }
        out.flush()
    }
}
