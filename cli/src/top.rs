//! `entail top`.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use anyhow::Result;
use entail_api::{Period, Version, verbs::Collections};
use entail_fleet::{NodeDetail, NodeState, Output, Throughput};
use entail_wave::{Cancel, LiveDrive};
use itertools::Itertools;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    context::{Context, bad_usage},
    print,
};

const REFRESH: Duration = Duration::from_secs(1);
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// To the other screen, with no cursor and no wrapping of lines; and back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

#[derive(clap::Args)]
pub struct Args {
    /// What GB per drive-hour is taken over, from 5m to 24h
    #[arg(long, value_name = "TIME", default_value = "5m")]
    over: Period,
}

#[derive(Serialize, Deserialize)]
struct Fleet {
    epoch: u64,
    nodes: Vec<NodeState>,
}

#[derive(Serialize)]
struct View {
    #[serde(flatten)]
    fleet: Fleet,
    /// By name, for the nodes that answered.
    details: BTreeMap<String, NodeDetail>,
    throughput: Throughput,
    gb_per_drive_hour: Option<f64>,
    simulated: bool,
    collections: Vec<Version>,
}

fn call<T: DeserializeOwned>(
    context: &Context,
    route: &str,
    body: Option<&Collections>,
) -> Result<T> {
    Ok(entail_remote::look(&context.planners, &context.token()?, &context.cancel, route, body)?)
}

fn rate(output: &Output) -> Option<f64> {
    print::gb_per_drive_hour(output.delivered_bytes, output.drive_seconds)
}

impl View {
    fn fetch(context: &Context, over: Duration) -> Result<Self> {
        let fleet: Fleet = call(context, "fleet", None)?;
        let detail = |node: &NodeState| {
            Some((node.name.clone(), call(context, &format!("fleet/{}", node.name), None).ok()?))
        };
        let throughput: Throughput =
            call(context, &format!("throughput?seconds={}", over.as_secs()), None)?;
        Ok(Self {
            details: fleet.nodes.iter().filter(|node| node.up).filter_map(detail).collect(),
            gb_per_drive_hour: rate(&throughput.total),
            simulated: fleet.nodes.iter().flat_map(|node| &node.health).any(|it| it.simulated),
            collections: call(context, "collections", Some(&Collections {}))?,
            throughput,
            fleet,
        })
    }

    fn headline(&self) -> String {
        let Throughput { span_seconds, spans, total } = &self.throughput;
        let rates = Vec::from_iter(spans.iter().map(|span| rate(span).unwrap_or(0.0)));
        let peak = rates.iter().copied().fold(0.0, f64::max);
        let bar = |&rate: &f64| if rate > 0.0 { BARS[(rate / peak * 7.0) as usize] } else { '·' };
        format!(
            "{:.1} GB per drive-hour{}; {} delivered in the last {} min\n{} peak {peak:.1}",
            self.gb_per_drive_hour.unwrap_or(0.0),
            if self.simulated { " (modelled)" } else { "" },
            print::size(total.delivered_bytes),
            span_seconds * spans.len() as u64 / 60,
            String::from_iter(rates.iter().map(bar)),
        )
    }

    fn node_row(&self, node: &NodeState) -> [String; 7] {
        let (detail, health) = (self.details.get(&node.name), node.health.as_ref());
        let slots = detail.map(|detail| {
            let slots = || detail.slots.iter().filter(|slot| slot.kind == "slot");
            format!("{}/{}", slots().filter(|slot| slot.barcode.is_some()).count(), slots().count())
        });
        let waves = detail.map(|detail| {
            let kinds = detail.waves.iter().map(|wave| &wave.kind).sorted().dedup_with_count();
            print::list(kinds.map(|(count, kind)| format!("{count} {kind}")))
        });
        [
            Some(node.name.clone()),
            Some(if node.up { "up" } else { "DOWN" }.to_owned()),
            slots,
            health.map(|it| format!("{}%", 100 * it.stage_used_tiles / it.stage_tiles.max(1))),
            health.map(|it| it.queued_mounts.to_string()),
            waves,
            node.problem.clone(),
        ]
        .map(cell)
    }

    fn drive_row(&self, node: &NodeState, drive: &LiveDrive) -> [String; 9] {
        let mut paths = self.details.get(&node.name).into_iter().flat_map(|detail| &detail.paths);
        let path = paths.find(|path| path.drive == drive.serial).filter(|path| {
            drive.wave.is_some()
                && (&path.wave, Some(&path.barcode)) == (&drive.wave, drive.barcode.as_ref())
        });
        let service = Some(&drive.service).filter(|service| *service != "ready");
        [
            Some(drive.serial.clone()),
            Some(node.name.clone()),
            Some(if node.up { drive.activity.into() } else { "unknown" }.to_owned()),
            drive.barcode.as_ref().map(ToString::to_string),
            path.map(|path| format!("{}/{}", path.extents_done, path.extents)),
            node.up.then(|| format!("{}/s", print::size(drive.bytes_per_s))),
            Some(drive.mounts.to_string()),
            Some(drive.backhitches.to_string()),
            Some(print::list(service.into_iter().chain(&drive.reason).chain(&drive.alerts))),
        ]
        .map(cell)
    }

    fn text(&self) -> String {
        let nodes = || self.fleet.nodes.iter();
        let drives = nodes().flat_map(|node| {
            node.health.iter().flat_map(|it| &it.drives).map(|drive| self.drive_row(node, drive))
        });
        let head = |head: &Version| {
            let name = print::text(&head.to_string());
            [name, head.files.to_string(), print::size(head.bytes), print::time(head.time)]
        };
        let drive_header = [
            "DRIVE",
            "NODE",
            "DOING",
            "CARTRIDGE",
            "EXTENTS",
            "RATE",
            "MOUNTS",
            "BACKHITCHES",
            "PROBLEM",
        ];
        [
            self.headline(),
            print::table(
                ["NODE", "STATE", "SLOTS", "STAGE", "QUEUED", "WAVES", "PROBLEM"],
                nodes().map(|node| self.node_row(node)),
            ),
            print::table(drive_header, drives),
            print::table(
                ["COLLECTION", "FILES", "SIZE", "CHANGED"],
                self.collections.iter().map(head),
            ),
        ]
        .join("\n\n")
    }
}

fn cell(text: Option<String>) -> String {
    print::text(&text.unwrap_or_default())
}

/// The terminal is as it was once this is dropped.
struct Screen;

impl Screen {
    fn send(codes: &str) -> io::Result<()> {
        let mut out = io::stdout().lock();
        out.write_all(codes.as_bytes()).and_then(|()| out.flush())
    }

    fn enter() -> io::Result<Self> {
        Self::send(ENTER).map(|()| Self)
    }

    /// Each line is cleared as it is written, so that nothing flickers.
    fn show(&self, text: &str) -> io::Result<()> {
        let rows = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_row);
        let mut lines = text.lines().take(if rows == 0 { usize::MAX } else { rows.into() });
        Self::send(&format!("\x1b[H{}\x1b[J", lines.join("\x1b[K\n")))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        Self::send(LEAVE).ok();
    }
}

pub fn run(context: &Context, Args { over }: Args) -> Result<()> {
    let over = over.0.unsigned_abs();
    if !context.is_remote() {
        return Err(bad_usage("top watches a planner; give --planner URL, or set ENTAIL_PLANNER"));
    } else if !(Throughput::SHORTEST..=Throughput::LONGEST).contains(&over) {
        return Err(bad_usage("--over is from 5m to 24h"));
    }
    let first = View::fetch(context, over)?;
    if context.json || !io::stdout().is_terminal() {
        return context.emit(&first, || first.text());
    }
    context.catch_signals()?;
    let (screen, mut text) = (Screen::enter()?, first.text());
    loop {
        screen.show(&format!("{}   Ctrl-C quits\n{text}", print::time(jiff::Timestamp::now())))?;
        let shown = Instant::now();
        while shown.elapsed() < REFRESH {
            if context.cancel.is_set() {
                return Ok(());
            }
            std::thread::sleep(Cancel::POLL);
        }
        let fresh = View::fetch(context, over);
        text = fresh.map_or_else(|error| print::text(&format!("{error:#}")), |view| view.text());
    }
}
