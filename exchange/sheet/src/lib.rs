//! Reads tables as people and spreadsheets save them.

mod number;

use std::{
    fs,
    io::{self, Read},
    ops::Range,
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;

pub use self::number::Notation;

pub const DELIMITERS: [u8; 4] = *b",;\t|";

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".to_owned() } else { path.display().to_string() }
}

/// A file's bytes, or those of standard input for `-`.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = if is_stdin(path) {
        io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    } else {
        fs::read(path)
    };
    read.with_context(|| format!("cannot read {}", name(path)))
}

/// Parses a file, or standard input for `-`, and names it in any error.
pub fn load<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let name = name(path);
    let text = String::from_utf8(read(path)?)
        .with_context(|| format!("{name} is not UTF-8 text; save it as \"CSV UTF-8\""))?;
    parse(&text).context(name)
}

/// Parses the size of the blocks that a table counts in.
pub fn block_bytes(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<ByteSize>().ok().map(|size| size.0).filter(|&bytes| bytes > 0);
    bytes.ok_or_else(|| "give a size above zero, such as 256KiB or 262144".to_owned())
}

pub struct Row {
    pub line: u64,
    cells: csv::StringRecord,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default().trim()
    }

    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim).filter(|cell| !cell.is_empty())
    }

    /// The cells that name `column`, whatever their case and punctuation.
    fn naming(&self, column: &str) -> impl Iterator<Item = usize> {
        fn letters(name: &str) -> impl Iterator<Item = char> {
            name.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase())
        }
        (0..self.cells.len()).filter(move |&at| letters(self.cell(at)).eq(letters(column)))
    }
}

/// The rows below a header.
pub struct Table {
    header: Row,
    pub rows: Vec<Row>,
}

impl Table {
    /// Finds the first row that names all of `columns`, and says where each of them is.
    pub fn find<const N: usize>(text: &str, columns: [&str; N]) -> Result<(Self, [usize; N])> {
        Self::find_any(text, columns.each_ref().map(std::slice::from_ref))?.with_context(|| {
            let names = columns.join(", ");
            format!("no row names all of the columns {names}; put that header above the others")
        })
    }

    /// Likewise for columns that go by several names, of which the first that is there counts.
    pub fn find_any<const N: usize>(
        text: &str,
        columns: [&[&str]; N],
    ) -> Result<Option<(Self, [usize; N])>> {
        Self::find_wider(text, columns, N)
    }

    /// Likewise for one column, in a header that has others beside it.
    pub fn find_with_others(text: &str, names: &[&str]) -> Result<Option<(Self, usize)>> {
        Ok(Self::find_wider(text, [names], 2)?.map(|(table, [place])| (table, place)))
    }

    fn find_wider<const N: usize>(
        text: &str,
        columns: [&[&str]; N],
        least_cells: usize,
    ) -> Result<Option<(Self, [usize; N])>> {
        let text = with_line_feeds(text);
        let named = |row: &Row, names: &[&str]| {
            names.iter().position(|name| row.naming(name).next().is_some())
        };
        let is_header = |row: &Row| {
            row.filled().count() >= least_cells
                && columns.iter().all(|names| named(row, names).is_some())
        };
        let below_header = |delimiter| {
            let mut rows = rows(&text, delimiter);
            let header = rows.by_ref().flatten().find(is_header)?;
            Some((header, rows))
        };
        let Some((header, rows)) = DELIMITERS.into_iter().find_map(below_header) else {
            return Ok(None);
        };
        let mut rows = rows.collect::<Result<Vec<Row>>>()?;
        // Files joined end to end repeat their header.
        rows.retain(|row| row.cells != header.cells);
        let (table, mut places) = (Self { header, rows }, [0; N]);
        for (place, names) in places.iter_mut().zip(columns) {
            *place = table
                .column(names[named(&table.header, names).unwrap_or_default()])?
                .unwrap_or_default();
        }
        Ok(Some((table, places)))
    }

    pub fn column(&self, name: &str) -> Result<Option<usize>> {
        match self.header.naming(name).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [only] => Ok(Some(only)),
            _ => bail!("line {}: two columns are named {name}; rename one", self.header.line),
        }
    }

    /// The line of the header, and its cells.
    pub fn header(&self) -> (u64, impl Iterator<Item = &str>) {
        (self.header.line, self.header.cells.iter().map(str::trim))
    }

    /// How these columns write their numbers.
    pub fn notation(&self, columns: &[usize]) -> Notation {
        Notation::of(self.rows.iter().flat_map(|row| columns.iter().map(|&at| row.cell(at))))
    }

    /// Parses every row, and names the line of a bad one.
    pub fn parse<T>(&self, mut parse: impl FnMut(&Row) -> Result<T>) -> Result<Vec<T>> {
        let mut checked = |row: &Row| {
            ensure!(
                (self.header.cells.len()..row.cells.len()).all(|extra| row.cell(extra).is_empty()),
                "the row has more cells than the header; put quotes around a value that holds the separator"
            );
            parse(row)
        };
        let named = |row| checked(row).map_err(|error| anyhow!("line {}: {error}", row.line));
        self.rows.iter().map(named).collect()
    }
}

/// The blocks that a row's `start_block` and `end_block` columns give.
pub fn blocks(row: &Row, [start, end]: [usize; 2], notation: &Notation) -> Result<Range<u64>> {
    let start = notation.block(row.cell(start)).map_err(|error| anyhow!("start_block {error}"))?;
    let end = notation.block(row.cell(end)).map_err(|error| anyhow!("end_block {error}"))?;
    ensure!(start <= end, "end_block {end} is before start_block {start}");
    Ok(start..end)
}

/// Whether a cell labels a row of totals.
pub fn says_total(cell: &str) -> bool {
    ["total", "sum"].iter().any(|word| cell.to_lowercase().contains(word))
}

/// The csv crate counts lines by line feeds alone.
pub fn with_line_feeds(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

pub fn to_csv<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.into_iter().try_for_each(|row| writer.write_record(row))?;
    Ok(writer.into_inner()?)
}

/// The rows that hold something.
pub fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Result<Row>> {
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true).delimiter(delimiter);
    let numbered = |record: csv::Result<csv::StringRecord>| {
        let cells = record?;
        // A record's position lies before the empty lines that precede it.
        let line = cells.position().map_or(1, |at| {
            let rest = text.bytes().skip(at.byte() as usize);
            at.line() + rest.take_while(|&byte| byte == b'\n').count() as u64
        });
        Ok(Row { line, cells })
    };
    let all = reader.from_reader(text.as_bytes()).into_records().map(numbered);
    all.filter(|row| !row.as_ref().is_ok_and(|row| row.filled().next().is_none()))
}
