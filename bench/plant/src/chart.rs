//! Draws GB per drive-hour beside where the time went, as SVG.

use std::fmt;

use crate::{
    contest::Policy,
    summary::{Line, Summary, name},
};

const WIDTH: f64 = 900.0;
const TOP: f64 = 92.0;
const ROW: f64 = 24.0;
const BAR: f64 = 16.0;
const MARGIN: f64 = 20.0;
/// Where each kind of bar starts, and its greatest length.
const RATE_BARS: (f64, f64) = (200.0, 380.0);
const TIME_BARS: (f64, f64) = (640.0, 240.0);
/// From Okabe and Ito's palette for colour-blind readers, but for the greys.
const ENTAIL_COLOUR: &str = "#0072b2";
const BASELINE_COLOUR: &str = "#9aa4ad";
const TIME_COLOURS: [&str; 4] = ["#009e73", "#e69f00", "#d55e00", "#cccccc"];

pub struct Chart<'a>(pub &'a Summary<'a>);

fn text(f: &mut fmt::Formatter, (x, y): (f64, f64), style: &str, words: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{x:.1}" y="{y:.1}"{style}>{words}</text>"#)
}

fn bar(f: &mut fmt::Formatter, (x, y): (f64, f64), length: f64, colour: &str) -> fmt::Result {
    writeln!(
        f,
        r#"<rect x="{x:.1}" y="{y:.1}" width="{length:.1}" height="{BAR}" fill="{colour}"/>"#
    )
}

fn label(policy: Policy) -> &'static str {
    match policy {
        Policy::Reactive => "Reactive",
        Policy::Batched => "Batched, block order",
        Policy::Cta => "CTA-style",
        Policy::CtaOnEntailPlacement => "CTA-style, Entail placement",
        Policy::Entail => "Entail",
    }
}

fn row(f: &mut fmt::Formatter, y: f64, line: &Line, full_scale: f64) -> fmt::Result {
    let (baseline_y, length) = (y + BAR - 3.5, line.rate() / full_scale * RATE_BARS.1);
    let colour = if line.policy == Policy::Entail { ENTAIL_COLOUR } else { BASELINE_COLOUR };
    text(f, (MARGIN, baseline_y), "", label(line.policy))?;
    bar(f, (RATE_BARS.0, y), length, colour)?;
    let digits = if line.rate() < 10.0 { 1 } else { 0 };
    let missed = match line.missed() {
        0 => String::new(),
        missed => format!(" ({missed} late)"),
    };
    let figure = format!("{:.digits$}{missed}", line.rate());
    text(f, (RATE_BARS.0 + length + 6.0, baseline_y), "", &figure)?;
    let mut x = TIME_BARS.0;
    for ((_, share), colour) in line.shares().into_iter().zip(TIME_COLOURS) {
        bar(f, (x, y), share * TIME_BARS.1, colour)?;
        x += share * TIME_BARS.1;
    }
    Ok(())
}

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let workloads = &self.0.workloads;
        let rows: usize = workloads.iter().map(|(_, lines)| lines.len() + 2).sum();
        let height = TOP + (rows as f64 - 0.5) * ROW;
        writeln!(
            f,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="{WIDTH}" height="{height}" fill="#fff"/>"##
        )?;
        let heading = r#" font-size="16" font-weight="bold""#;
        text(f, (MARGIN, 30.0), heading, "GB per drive-hour")?;
        text(f, (MARGIN, 52.0), "", &self.0.caption())?;
        text(f, (TIME_BARS.0, 30.0), heading, "Where the time went")?;
        let lines = || workloads.iter().flat_map(|(_, lines)| lines);
        for (part, (word, _)) in lines().take(1).flat_map(Line::shares).enumerate() {
            let (x, y) = (TIME_BARS.0 + (part % 2) as f64 * 100.0, 40.0 + (part / 2) as f64 * 20.0);
            bar(f, (x, y), BAR, TIME_COLOURS[part])?;
            text(f, (x + BAR + 5.0, y + BAR - 3.5), "", word)?;
        }
        let full_scale = lines().map(Line::rate).fold(f64::MIN_POSITIVE, f64::max);
        let mut y = TOP;
        for (workload, lines) in workloads {
            text(
                f,
                (MARGIN, y + BAR - 3.5),
                r#" font-size="14" font-weight="bold""#,
                &name(workload),
            )?;
            for line in lines {
                y += ROW;
                row(f, y, line, full_scale)?;
            }
            y += 2.0 * ROW;
        }
        writeln!(f, "</svg>")
    }
}
