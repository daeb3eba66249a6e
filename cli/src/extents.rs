//! Reads the extents and the wrap ends, as people and spreadsheets save them.

use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use entail_order::Media;
use entail_sheet::{self as sheet, Notation, Row, Table, rows, with_line_feeds};

/// Extents with their ids, in the order of the file.
#[derive(Debug, Default, PartialEq)]
pub struct Batch {
    pub ids: Vec<String>,
    pub extents: Vec<Range<u64>>,
}

pub fn extents(text: &str) -> Result<Batch> {
    let (table, [id, start, end]) = Table::find(text, ["id", "start_block", "end_block"])?;
    let notation = table.notation(&[start, end]);
    let rows = table.parse(|row| {
        let id = row.cell(id);
        ensure!(!id.is_empty(), "id is empty");
        ensure!(!id.contains('\n'), "id spans several lines; check its quotes");
        Ok((id.to_owned(), sheet::blocks(row, [start, end], &notation)?))
    })?;
    let (ids, extents) = rows.into_iter().unzip();
    let mut batch = Batch { ids, extents };
    if ends_with_totals(&batch) {
        batch.ids.pop();
        batch.extents.pop();
    }
    Ok(batch)
}

/// Whether the last row is labelled as a total, and is the sum of the rows above it.
fn ends_with_totals(batch: &Batch) -> bool {
    let (Some(id), Some((last, above))) = (batch.ids.last(), batch.extents.split_last()) else {
        return false;
    };
    let add = |sum: Range<u64>, extent: &Range<u64>| {
        sum.start.wrapping_add(extent.start)..sum.end.wrapping_add(extent.end)
    };
    sheet::says_total(id) && above.len() > 1 && above.iter().fold(0..0, add) == *last
}

/// One block a line, below any title or header.
pub fn wrap_ends(text: &str, media: Media) -> Result<Vec<u64>> {
    let text = with_line_feeds(text);
    // With one column there is no separator to find, and a comma may be part of a number.
    let rows = rows(&text, b'\t').collect::<Result<Vec<Row>>>()?;
    let lines: Vec<(u64, String)> = rows
        .iter()
        .map(|row| (row.line, row.filled().collect::<Vec<_>>().join("\t")))
        .map(|(line, text)| (line, text.trim_matches([',', ';', ' ', '"']).to_owned()))
        .filter(|(_, text)| !text.is_empty())
        .skip_while(|(_, text)| is_heading(text))
        .collect();
    ensure!(!lines.is_empty() || rows.is_empty(), "no line holds just a block number");
    let notation = Notation::of(lines.iter().map(|(_, text)| text.as_str()));
    let mut ends: Vec<u64> = Vec::new();
    for (line, text) in &lines {
        let end = notation.block(text).map_err(|error| {
            anyhow!("line {line}: {error}; each line holds the last block of one wrap")
        })?;
        if let Some(&previous) = ends.last() {
            ensure!(
                end > previous,
                "line {line}: wrap ends must ascend, but {end} follows {previous}"
            );
        }
        let wraps = media.wraps() as usize;
        ensure!(ends.len() < wraps, "line {line}: {media} has only {wraps} wraps; check --media");
        ends.push(end);
    }
    Ok(ends)
}

/// A mistyped first number must not pass for a heading: every wrap would change direction.
fn is_heading(text: &str) -> bool {
    let is_number = |word: &str| word.parse::<f64>().is_ok();
    // Years and barcodes may stand in a title, but nothing that could be a wrap's last block.
    let holds_block = text.split_whitespace().any(|word| word.len() > 4 && is_number(word));
    let is_error_cell = text.starts_with('#') && !text.contains(' ');
    let letters = text.chars().filter(|c| c.is_alphabetic()).count();
    text.starts_with("# ") || letters > 2 && !is_number(text) && !holds_block && !is_error_cell
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spreadsheet_forms_give_the_same_batch() {
        let plain =
            Batch { ids: vec!["007".into(), "é, b".into()], extents: vec![1..5, 90..2000] };
        for text in [
            "id,start_block,end_block\n007,1,5\n\"é, b\",90,2000",
            "\u{feff}Recall, May;;\r\n\r\nEnd Block;note;ID;Start-Block\r\n5;x;007;1\r\n;;;\r\n2 000;;é, b;90,0\r\n",
            "id\tstart_block\tend_block\r007\t 1\t5\t\ré, b\t90\t2000\rTotal\t91\t2005",
        ] {
            assert_eq!(extents(text).unwrap(), plain, "{text}");
        }
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        for row in ["b,9,3", "b,x,3", "b,1", ",1,2", "b,1,000,2,000", "b,\"1.000\",2000"] {
            let text = format!("title\r\nid,start_block,end_block\r\na,1,2\r\n\r\n\r\n{row}\r\n");
            let message = extents(&text).unwrap_err().to_string();
            assert!(message.starts_with("line 6: "), "{message}");
        }
    }

    #[test]
    fn a_missing_or_doubled_column_is_refused() {
        assert!(extents("a,1,2\n").is_err());
        assert!(extents("id,ID,start_block,end_block\na,b,1,2\n").is_err());
    }

    #[test]
    fn wrap_ends_follow_a_heading_and_must_ascend() {
        let read = |text| wrap_ends(text, Media::Lto9).map_err(|error| error.to_string());
        assert_eq!(
            read("\u{feff}last block\r\n\"600,000\"\r\n\r\n1,200,000,\r\n"),
            Ok(vec![600_000, 1_200_000])
        );
        assert!(read("5\n\n4\n").unwrap_err().starts_with("line 3: "));
        for text in ["l00\n200", "NaN\n200", "#DIV/0!\n200", "about 244746\n500000"] {
            assert!(read(text).unwrap_err().starts_with("line 1: "), "{text}");
        }
    }
}
