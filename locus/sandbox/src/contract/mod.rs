//! What a transform may write, declared before it has seen a record.

mod rows;

use std::{fs::File, path::Path};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

pub use self::rows::{Column, Format, Kind, MinCell, ROW_BYTES_MAX, Rows};
use crate::{
    OutputFile,
    error::{At, Error},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declared {
    /// A path below `/out`, which must be written, or a glob such as `tokens/**`, which may match nothing.
    /// A file belongs to the first that it matches.
    pub path: String,
    pub contract: Contract,
}

/// Each limit is on all the files of one declaration together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Contract {
    Rows(Rows),
    Artefact { max_bytes: u64 },
    Model { max_bytes: u64 },
}

/// What was written for one declaration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivered {
    pub files: Vec<OutputFile>,
    pub bytes: u64,
    /// 0 unless the contract is for rows.
    pub rows: u64,
}

/// None of these quotes what a file holds. The program chose each `file`, though.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Breach {
    #[error("{file:?} is not a declared output")]
    Undeclared { file: String },
    #[error("the declared output {output:?} was not written")]
    Missing { output: String },
    #[error("{output:?} is larger than its limit of {max_bytes} bytes")]
    TooLarge { output: String, max_bytes: u64 },
    #[error("{output:?} has more than its limit of {max_rows} rows")]
    TooManyRows { output: String, max_rows: u64 },
    #[error("{file:?}, row {row}: {problem}")]
    Schema { file: String, row: u64, problem: String },
    #[error("{file:?}, row {row}: {column} is below the minimum cell size of {least}")]
    SmallCell { file: String, row: u64, column: String, least: u64 },
}

fn matcher(declared: &[Declared]) -> Result<GlobSet, Error> {
    let mut set = GlobSetBuilder::new();
    for (index, Declared { path, contract }) in declared.iter().enumerate() {
        let invalid = |problem: &str| Error::Invalid(format!("the output {path:?} {problem}"));
        if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(invalid("must be a path below /out, such as counts.csv or tokens/**"));
        }
        if declared[..index].iter().any(|earlier| earlier.path == *path) {
            return Err(invalid("is declared twice"));
        }
        if let Contract::Rows(rows) = contract {
            rows.validate().map_err(|problem| invalid(&problem))?;
        }
        let glob = GlobBuilder::new(path).literal_separator(true).build();
        set.add(glob.map_err(|cause| invalid(&format!("is not a glob: {}", cause.kind())))?);
    }
    set.build().map_err(|cause| Error::Invalid(cause.to_string()))
}

/// Whether declarations make sense, before anything has run.
pub fn validate(declared: &[Declared]) -> Result<(), Error> {
    matcher(declared).map(drop)
}

/// Holds the `files` of a successful run, which are in `out`, against the declarations. It changes nothing,
/// and answers in their order.
pub fn check(
    declared: &[Declared],
    out: &Path,
    files: &[OutputFile],
) -> Result<Result<Vec<Delivered>, Breach>, Error> {
    let matcher = matcher(declared)?;
    let mut delivered = vec![Delivered::default(); declared.len()];
    for file in files {
        let Some(index) = matcher.matches(&file.path).into_iter().min() else {
            return Ok(Err(Breach::Undeclared { file: file.path.clone() }));
        };
        delivered[index].bytes += file.bytes;
        delivered[index].files.push(file.clone());
    }
    for (Declared { path, contract }, delivered) in declared.iter().zip(&mut delivered) {
        if delivered.files.is_empty() && !path.contains(['*', '?', '[', '{']) {
            return Ok(Err(Breach::Missing { output: path.clone() }));
        }
        match *contract {
            Contract::Artefact { max_bytes } | Contract::Model { max_bytes } => {
                if delivered.bytes > max_bytes {
                    return Ok(Err(Breach::TooLarge { output: path.clone(), max_bytes }));
                }
            }
            Contract::Rows(ref rows) => {
                for file in &delivered.files {
                    let place = out.join(&file.path);
                    let content = File::open(&place).at("read", &place)?;
                    let read = rows.read(path, &file.path, content, delivered.rows);
                    match read.at("read", &place)? {
                        Ok(count) => delivered.rows += count,
                        Err(breach) => return Ok(Err(breach)),
                    }
                }
            }
        }
    }
    Ok(Ok(delivered))
}
