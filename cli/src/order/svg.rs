//! Draws a tour: the tape's length runs across the page, and its wraps down it.

use std::fmt::{self, Formatter};

use entail::extents::Batch;
use entail_order::{Approach, Geometry, Position, Tour};

const PAGE_WIDTH_PX: f64 = 1200.0;
const MARGIN_PX: f64 = 90.0;
const TAPE_WIDTH_PX: f64 = PAGE_WIDTH_PX - 2.0 * MARGIN_PX;
const TAPE_HEIGHT_PX: f64 = 640.0;
/// More labels than this hide the path; the ids are then in tooltips only.
const MAX_LABELS: usize = 100;
/// The fewest wraps that fill the page.
const MIN_WRAPS: u64 = 8;

const STYLE: &str = "text{font:12px sans-serif;fill:#222}path{fill:none}\
    .wrap{stroke:#e8e8e8}.band{stroke:#888}.locate{stroke:#d55e00}.through{stroke:#009e73;stroke-width:2}\
    .rewind{stroke:#666;stroke-dasharray:5 4}.read{stroke:#0072b2;stroke-width:5;stroke-linecap:round}";

pub struct Drawing<'a> {
    geometry: &'a Geometry,
    head: u64,
    batch: &'a Batch,
    tour: &'a Tour,
    /// The wraps shown: from the first to the last that the tour touches.
    wraps: u64,
}

impl<'a> Drawing<'a> {
    pub fn new(geometry: &'a Geometry, head: u64, batch: &'a Batch, tour: &'a Tour) -> Self {
        let last = batch.extents.iter().map(|extent| extent.end).fold(head, u64::max);
        let wraps = geometry.position(last).wrap.saturating_add(1).max(MIN_WRAPS);
        Self { geometry, head, batch, tour, wraps }
    }

    fn y(&self, wrap: u64) -> f64 {
        MARGIN_PX + TAPE_HEIGHT_PX * (wrap as f64 + 0.5) / self.wraps as f64
    }

    fn point(&self, position: &Position) -> String {
        format!("{:.1} {:.1}", x(position.along), self.y(position.wrap))
    }

    /// The outline of a locate or a rewind.
    fn straight(&self, from: u64, to: u64) -> String {
        let [from, to] = [from, to].map(|block| self.point(&self.geometry.position(block)));
        format!("M{from}L{to}")
    }

    /// The outline of reading, which turns at the end of each wrap.
    fn serpentine(&self, from: u64, to: u64) -> String {
        let [from, to] = [from, to].map(|block| self.geometry.position(block));
        let mut outline = format!("M{}", self.point(&from));
        for wrap in (from.wrap..to.wrap).take(self.geometry.media().wraps() as usize) {
            let end = x(f64::from(wrap.is_multiple_of(2)));
            outline += &format!("H{end}V{:.1}", self.y(wrap + 1));
        }
        outline + "L" + &self.point(&to)
    }

    fn frame(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (media, left, right) = (self.geometry.media(), x(0.0), x(1.0));
        let (count, seconds) = (self.tour.steps.len(), self.tour.positioning_s);
        writeln!(
            f,
            r#"<text x="{left}" y="30" style="font-size:17px">{count} extent(s) on {media}: {seconds:.0} s of positioning (modelled)</text>"#
        )?;
        let legend = [
            ("read", "extent"),
            ("locate", "locate"),
            ("through", "gap read"),
            ("rewind", "rewind"),
        ];
        for (slot, (class, meaning)) in legend.into_iter().enumerate() {
            let at = left + 120.0 * slot as f64;
            write!(f, r#"<path class="{class}" d="M{at} 54h28"/>"#)?;
            writeln!(f, r#"<text x="{}" y="58">{meaning}</text>"#, at + 36.0)?;
        }
        let band_wraps = u64::from(media.wraps()) / 4;
        for wrap in 0..self.wraps.min(u64::from(media.wraps())) {
            let (y, starts_band) = (self.y(wrap), wrap.is_multiple_of(band_wraps));
            let class = if starts_band { "band" } else { "wrap" };
            writeln!(f, r#"<path class="{class}" d="M{left} {y:.1}H{right}"/>"#)?;
            if starts_band || self.wraps <= band_wraps / 2 {
                writeln!(f, r#"<text x="20" y="{:.1}">wrap {wrap}</text>"#, y + 4.0)?;
            }
        }
        let below = MARGIN_PX + TAPE_HEIGHT_PX + 24.0;
        writeln!(f, r#"<text x="{left}" y="{below}">load point</text>"#)?;
        writeln!(f, r#"<text x="{right}" y="{below}" text-anchor="end">far end</text>"#)
    }

    fn moves(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut at = self.head;
        for step in &self.tour.steps {
            let extent = &self.batch.extents[step.extent];
            let (class, outline) = match step.approach {
                Approach::Locate => ("locate", self.straight(at, extent.start)),
                Approach::ReadThrough => ("through", self.serpentine(at, extent.start)),
            };
            writeln!(f, r#"<path class="{class}" d="{outline}"/>"#)?;
            at = extent.end;
        }
        writeln!(f, r#"<path class="rewind" d="{}"/>"#, self.straight(at, 0))
    }

    fn extents(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (number, step) in (1..).zip(&self.tour.steps) {
            let extent = &self.batch.extents[step.extent];
            let label = format!("{number}: {}", escape(&self.batch.ids[step.extent]));
            let outline = self.serpentine(extent.start, extent.end);
            writeln!(f, r#"<path class="read" d="{outline}"><title>{label}</title></path>"#)?;
            if self.tour.steps.len() <= MAX_LABELS {
                let start = self.geometry.position(extent.start);
                let anchor = if start.along < 0.5 { "start" } else { "end" };
                let (x, y) = (x(start.along), self.y(start.wrap) - 7.0);
                writeln!(
                    f,
                    r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{label}</text>"#
                )?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Drawing<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let height = TAPE_HEIGHT_PX + 1.5 * MARGIN_PX;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {PAGE_WIDTH_PX} {height}">"#
        )?;
        writeln!(f, r#"<style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>"#)?;
        self.frame(f)?;
        self.moves(f)?;
        self.extents(f)?;
        writeln!(f, "</svg>")
    }
}

fn x(along: f64) -> f64 {
    MARGIN_PX + TAPE_WIDTH_PX * along
}

/// For element content. XML cannot hold most control characters, even escaped.
fn escape(text: &str) -> String {
    let forbidden = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(forbidden, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use entail_order::{CostModel, Media, plan};

    use super::*;

    #[test]
    fn ids_stay_text() {
        let ids = vec!["<b>&\u{1}".into(), "to the last block".into()];
        let batch = Batch { ids, extents: vec![0..9, 500..u64::MAX] };
        let geometry = Geometry::new(Media::Lto9, 1 << 18, &[]);
        let tour = plan(&geometry, &CostModel::cern(), 0, &batch.extents);
        let svg = Drawing::new(&geometry, 0, &batch, &tour).to_string();
        assert!(svg.contains("&lt;b&gt;&amp;\u{fffd}</text>") && !svg.contains("<b>"));
    }
}
