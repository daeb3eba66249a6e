//! What validation finds.

use std::fmt;

use entail_codec::entry::{EntryPath, Escaped};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Fault {
    /// From the folder that was validated, with anything unprintable escaped.
    pub file: String,
    pub line: Option<u64>,
    pub message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub valid: bool,
    /// Whether it is the root of a tape.
    pub tape: bool,
    pub bags: u64,
    /// How many of them were held to the ARCHI profile.
    pub archi_bags: u64,
    /// Of their payloads.
    pub files: u64,
    pub bytes: u64,
    pub faults: Vec<Fault>,
    /// Odd, but legal.
    pub warnings: Vec<Fault>,
}

impl Report {
    pub(crate) fn about(&mut self, file: EntryPath) -> Remarks<'_> {
        Remarks { report: self, file }
    }

    pub(crate) fn settled(mut self) -> Self {
        self.faults.sort();
        self.warnings.sort();
        Self { valid: self.faults.is_empty(), ..self }
    }
}

/// Takes what is found in one file.
pub(crate) struct Remarks<'a> {
    report: &'a mut Report,
    file: EntryPath,
}

impl Remarks<'_> {
    pub fn fault(&mut self, line: impl Into<Option<u64>>, message: impl fmt::Display) {
        self.remark(true, line, message);
    }

    pub fn warn(&mut self, line: impl Into<Option<u64>>, message: impl fmt::Display) {
        self.remark(false, line, message);
    }

    pub fn remark(
        &mut self,
        is_fault: bool,
        line: impl Into<Option<u64>>,
        message: impl fmt::Display,
    ) {
        let list = if is_fault { &mut self.report.faults } else { &mut self.report.warnings };
        let (file, line) = (self.file.to_string(), line.into());
        list.push(Fault { file, line, message: message.to_string() });
    }
}

/// Someone else's text, fit for a message.
pub(crate) fn shown(text: &str) -> Escaped<'_> {
    Escaped(&text.as_bytes()[..text.floor_char_boundary(1024)])
}
