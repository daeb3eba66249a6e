//! What people type, and the files that they bring.

use std::{hint::black_box, ops::Range, path::Path};

use entail_order::{CostModel, Geometry, Media, plan};

use crate::{Seeds, forms::*, sample};

fn csv<const N: usize>(rows: &[[&str; N]]) -> Vec<u8> {
    entail_sheet::to_csv(rows.iter().map(|row| row.map(String::from))).expect("a Vec takes any row")
}

fn tour(wrap_ends: &[u64], extents: &[Range<u64>]) {
    let geometry = Geometry::new(Media::Lto9, 1 << 18, wrap_ends);
    assert_eq!(plan(&geometry, &CostModel::cern(), 0, extents).steps.len(), extents.len());
}

/// Orders some extents on a tape with these wraps.
pub fn tour_with(wrap_ends: &[u64]) {
    tour(wrap_ends, &[900_000..900_100, 2..9, 70_000_000..70_000_001]);
}

pub mod selector {
    use entail_api::Selector;

    use super::*;

    pub fn seeds() -> Seeds {
        texts([
            r#"all and not (prefix("a/b") or glob("**/{x,y}?.[a-c]*"))"#,
            r#"attr("site", "n\u{e9}\n") or unit("7") or author("lab") or split("train")"#,
            r#"list("a", "b/c") and provenance_class("curated")"#,
            r#"span("a/b.tif", 5, 90)"#,
            r#"glob("*.tif") and sample(7, 100)"#,
        ])
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let selector = text::<Selector>(bytes)?;
        black_box((sample::entries().map(|entry| selector.matches(&entry)), selector.roots()));
        Some(())
    }
}

pub mod names {
    use entail_api::{CodeText, Name, PathText, Period, Retention, Source, Split};
    use entail_codec::order::{Approval, Hash};
    use entail_wave::Barcode;

    use super::*;

    pub fn seeds() -> Seeds {
        let (citation, order) = (sample::certificate().citation, sample::order());
        let made =
            [citation.to_string(), order.id().to_string(), order.order.approvals[0].to_string()];
        let typed = [
            "scans@2",
            "a/b@main",
            r"a/\xff\n",
            "90d",
            "1h 30m",
            "last:3",
            "train=a/b",
            "3+2",
            "LTO-9",
        ];
        [texts(made), texts(typed)].concat()
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        macro_rules! read_as {
            ($($kind:ty),*) => { [$(text::<$kind>(bytes).is_some()),*] };
        }
        black_box(text::<Period>(bytes).map(|period| (period.ago(), period.hence())));
        any(read_as!(
            Source, Name, PathText, Period, Retention, Split, CodeText, Media, Barcode, Hash,
            Approval
        ))
    }
}

pub mod certificate {
    use entail_api::certificate::Certificate;

    use super::*;

    pub fn seeds() -> Seeds {
        vec![to_json(&sample::certificate())]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        json::<Certificate>(bytes)?.check().ok()
    }
}

pub mod receipt {
    use entail_api::{Moment, receipt::*};

    use super::*;

    pub fn seeds() -> Seeds {
        let (signer, commitment) = (sample::tree().signer(), sample::certificate().citation.id);
        let head = Head {
            epoch: 1,
            time: Moment::now(),
            receipts: 1,
            root: leaf("job-1", commitment),
            previous: None,
        };
        let inclusion = Some(Inclusion {
            checkpoint: Checkpoint::new(&signer, head, Vec::new()),
            index: 0,
            path: Vec::new(),
        });
        vec![to_json(&Receipt { inclusion, ..Receipt::new(&signer, "job-1", commitment, None) })]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let receipt = json::<Receipt>(bytes)?;
        receipt.withdrawn_in(&sample::certificate()).ok();
        receipt.check().ok()
    }
}

/// The sheets that `entail order` reads.
pub mod extents {
    use entail::extents::{extents, wrap_ends};

    use super::*;

    pub fn seeds() -> Seeds {
        vec![
            csv(&[
                ["id", "start_block", "end_block"],
                ["a", "1,000,000", "2,500,000"],
                ["b", "7", "9"],
            ]),
            "\u{feff}Run 7;;\r\nID;Start block;End block\r\na;1000;1500\r\nTotal;1000;1500".into(),
            csv(&[["Last block"], ["245000"], ["490100"]]),
        ]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let text = str::from_utf8(bytes).ok()?;
        any([
            extents(text)
                .map(|batch| tour(&[], &batch.extents[..batch.extents.len().min(12)]))
                .is_ok(),
            wrap_ends(text, Media::Lto9).map(|ends| tour_with(&ends)).is_ok(),
        ])
    }
}

/// Checksums, labels and lists of paths.
pub mod manifest {
    use entail_client::Scope;

    use super::*;

    pub fn seeds() -> Seeds {
        let sum = sample::order().id().to_string();
        vec![
            format!("{sum}  a/b\n\\{sum} *c\\n\nMD5 (d) = {}\n", &sum[..32]).into(),
            csv(&[["path", "adler32"], ["/data/x.root", "024d0127"]]),
            csv(&[["file", "consent unit", "provenance"], ["a/b", "7", "curated"]]),
            "a/b\0./c\0".into(),
        ]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let source = Path::new("/data");
        any([
            entail::manifest::parse(bytes, source).is_ok(),
            str::from_utf8(bytes).is_ok_and(|text| entail::labels::manifest(text, source).is_ok()),
            Scope::default().list(bytes, source).is_ok(),
        ])
    }
}
