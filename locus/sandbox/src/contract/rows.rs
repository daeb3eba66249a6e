//! Rows against a schema. Whatever the schema does not name is refused, since it would leave unchecked.

use std::{
    cell::Cell,
    collections::HashSet,
    fmt,
    io::{self, BufRead, BufReader, ErrorKind, Read},
};

use serde::{
    Deserialize, Serialize,
    de::{MapAccess, Visitor},
};
use serde_json::Value;

use super::Breach;
use crate::rationed::Rationed;

/// A row may be this long. The readers look ahead, so one a few KiB longer can pass too.
pub const ROW_BYTES_MAX: u64 = 1 << 20;
const LOOK_AHEAD_BYTES: u64 = 16 << 10;
const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rows {
    pub format: Format,
    pub columns: Vec<Column>,
    pub max_rows: u64,
    #[serde(default)]
    pub min_cell: Option<MinCell>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// With commas, and a header that names every column once, in any order.
    Csv,
    /// An object on each line.
    JsonLines,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// It may be empty in CSV, and null or absent in JSON.
    #[serde(default)]
    pub optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Text,
    /// Of 64 bits, with a sign.
    Integer,
    /// Finite.
    Number,
    Boolean,
}

/// Every row must count at least `least` in `column`. A count of 0 is refused too: that a group is empty
/// says something of everyone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MinCell {
    pub column: String,
    pub least: u64,
}

impl Kind {
    fn admits(self, value: &Value) -> bool {
        match self {
            Self::Text => value.is_string(),
            Self::Integer => value.is_i64(),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
        }
    }

    fn wording(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Integer => "a whole number",
            Self::Number => "a finite number",
            Self::Boolean => "true or false",
        }
    }

    /// A cell that is not of this kind stays text.
    fn parse(self, cell: &str) -> Value {
        let bare = cell.trim();
        let value = match self {
            Self::Text => None,
            _ if bare.is_empty() => Some(Value::Null),
            Self::Integer => bare.parse::<i64>().ok().map(Value::from),
            Self::Number => {
                bare.parse().ok().and_then(serde_json::Number::from_f64).map(Value::from)
            }
            Self::Boolean => bare.to_ascii_lowercase().parse::<bool>().ok().map(Value::from),
        };
        value.unwrap_or_else(|| cell.into())
    }
}

/// An object's members, with any that are repeated.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, Value)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

enum Fault {
    Schema(String),
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidData => Self::Schema(error.to_string()),
            _ => Self::Io(error),
        }
    }
}

impl From<csv::Error> for Fault {
    fn from(error: csv::Error) -> Self {
        match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            csv::ErrorKind::Utf8 { .. } => Self::Schema("it is not UTF-8".into()),
            _ => Self::Schema("it does not have as many cells as the header".into()),
        }
    }
}

/// Each row has a value for each column, in the schema's order.
type Records<'a> = Box<dyn Iterator<Item = Result<Vec<Value>, Fault>> + 'a>;

impl Rows {
    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        let mut names = HashSet::new();
        if self.columns.is_empty() || !self.columns.iter().all(|column| names.insert(&column.name))
        {
            return Err("needs columns, each with a name of its own".into());
        }
        let Some(MinCell { column: name, .. }) = &self.min_cell else { return Ok(()) };
        match self.position(name).map(|at| &self.columns[at]) {
            Some(Column { kind: Kind::Integer, optional: false, .. }) => Ok(()),
            _ => Err(format!("counts cells in {name:?}, which must be a required integer column")),
        }
    }

    /// Where each of `names` is in the schema.
    fn positions<'a>(&self, names: impl Iterator<Item = &'a str>) -> Option<Vec<usize>> {
        let mut seen = vec![false; self.columns.len()];
        let mut once = |at: &usize| !std::mem::replace(&mut seen[*at], true);
        names.map(|name| self.position(name).filter(&mut once)).collect()
    }

    fn misnamed(&self, what: &str) -> Fault {
        let names: Vec<_> = self.columns.iter().map(|column| column.name.as_str()).collect();
        Fault::Schema(format!("{what} must be {}, each once", names.join(", ")))
    }

    fn csv<'a>(&'a self, content: impl Read + 'a) -> Result<Records<'a>, Fault> {
        let mut reader = csv::Reader::from_reader(content);
        let positions = self.positions(reader.headers()?.iter().map(str::trim));
        let positions = positions.filter(|positions| positions.len() == self.columns.len());
        let positions = positions.ok_or_else(|| self.misnamed("the header's columns"))?;
        Ok(Box::new(reader.into_records().map(move |record| {
            let mut values = vec![Value::Null; positions.len()];
            for (&at, cell) in positions.iter().zip(&record?) {
                values[at] = self.columns[at].kind.parse(cell);
            }
            Ok(values)
        })))
    }

    fn json_line(&self, line: &str) -> Result<Vec<Value>, Fault> {
        let mut parser =
            serde_json::Deserializer::from_str(line.trim_start_matches(BYTE_ORDER_MARK));
        let members = serde::Deserializer::deserialize_map(&mut parser, Members)
            .and_then(|members| parser.end().map(|()| members))
            .map_err(|_| Fault::Schema("it is not one JSON object".into()))?;
        let positions = self.positions(members.iter().map(|(name, _)| name.as_str()));
        let positions = positions.ok_or_else(|| self.misnamed("its members"))?;
        let mut values = vec![Value::Null; self.columns.len()];
        for (at, (_, value)) in positions.into_iter().zip(members) {
            values[at] = value;
        }
        Ok(values)
    }

    fn records<'a>(&'a self, content: impl Read + 'a) -> Records<'a> {
        match self.format {
            Format::Csv => {
                self.csv(content).unwrap_or_else(|fault| Box::new(std::iter::once(Err(fault))))
            }
            Format::JsonLines => Box::new(
                BufReader::new(content)
                    .lines()
                    .filter(|line| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()))
                    .map(|line| self.json_line(&line?)),
            ),
        }
    }

    fn typed(&self, values: Vec<Value>) -> Result<Vec<Value>, Fault> {
        for (Column { name, kind, optional }, value) in self.columns.iter().zip(&values) {
            if !(kind.admits(value) || *optional && value.is_null()) {
                return Err(Fault::Schema(format!("{name} is not {}", kind.wording())));
            }
        }
        Ok(values)
    }

    /// Counts the rows of one `file` of `output`, whose other files have had `earlier` rows.
    pub(super) fn read(
        &self,
        output: &str,
        file: &str,
        inner: impl Read,
        earlier: u64,
    ) -> io::Result<Result<u64, Breach>> {
        let ration_bytes = ROW_BYTES_MAX + LOOK_AHEAD_BYTES;
        let (left_bytes, complaint) = (&Cell::new(ration_bytes), "it is longer than 1 MiB");
        let min_cell = self.min_cell.as_ref();
        let min_cell = min_cell.and_then(|rule| Some((self.position(&rule.column)?, rule)));
        let mut row = 0;
        for record in self.records(Rationed { inner, left_bytes, complaint }) {
            row += 1;
            left_bytes.set(ration_bytes);
            let values = match record.and_then(|values| self.typed(values)) {
                Ok(values) => values,
                Err(Fault::Io(error)) => return Err(error),
                Err(Fault::Schema(problem)) => {
                    return Ok(Err(Breach::Schema { file: file.into(), row, problem }));
                }
            };
            if earlier + row > self.max_rows {
                return Ok(Err(Breach::TooManyRows {
                    output: output.into(),
                    max_rows: self.max_rows,
                }));
            }
            if let Some((at, MinCell { column, least })) = min_cell
                && values[at].as_u64().is_none_or(|count| count < *least)
            {
                let (file, column, least) = (file.into(), column.clone(), *least);
                return Ok(Err(Breach::SmallCell { file, row, column, least }));
            }
        }
        Ok(Ok(row))
    }
}
