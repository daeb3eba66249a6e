//! A transform's declarations, in the sandbox's terms.

use entail_api::verbs::{ContractKind, Program};
use entail_sandbox::{Column, Contract, Declared, Format, Kind, Limits, MinCell, Rows};

const MAX_ROWS: u64 = 1_000_000;

pub fn declared(program: &Program) -> Vec<Declared> {
    let column = |(name, kind): (&str, &str)| {
        let kind = match kind {
            "integer" => Kind::Integer,
            "number" => Kind::Number,
            "boolean" => Kind::Boolean,
            _ => Kind::Text,
        };
        Column { name: name.to_owned(), kind, optional: false }
    };
    let declare = |path: &str| {
        let (max_bytes, cell) =
            (program.output_limit(), program.count_column.clone().zip(program.min_cell));
        let contract = match program.contract {
            ContractKind::Artefact => Contract::Artefact { max_bytes },
            ContractKind::Model => Contract::Model { max_bytes },
            ContractKind::Rows => Contract::Rows(Rows {
                format: if path.ends_with(".jsonl") { Format::JsonLines } else { Format::Csv },
                columns: program.schema().map(column).collect(),
                max_rows: program.max_rows.unwrap_or(MAX_ROWS),
                min_cell: cell.map(|(column, least)| MinCell { column, least }),
            }),
        };
        Declared { path: path.to_owned(), contract }
    };
    let anything = ["**/*.jsonl", "**"].into_iter().filter(|_| program.outputs.is_empty());
    program.outputs.iter().map(String::as_str).chain(anything).map(declare).collect()
}

pub fn limits(program: &Program, scratch_bytes: u64) -> Limits {
    let usual = Limits::default();
    Limits {
        wall: program.time_limit.map_or(usual.wall, |period| period.0.unsigned_abs()),
        memory_bytes: program.memory_limit.unwrap_or(usual.memory_bytes),
        output_bytes: program.output_limit(),
        scratch_bytes,
        ..usual
    }
}
