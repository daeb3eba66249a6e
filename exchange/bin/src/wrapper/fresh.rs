//! The wrapper for a binary that has none.

use std::{fmt::Write, path::Path};

use serde::{Deserialize, Serialize};

use super::{front::ASSET, patch::entries};
use crate::{Pointer, kinds::media_type};

/// What could be read from a binary.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    pub title: Option<String>,
    pub pages: Option<u64>,
    pub text: String,
}

/// A YAML string that any parser, of version 1.1 or 1.2, reads as exactly `text`.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\0'..='\x1f'
        | '\x7f'..='\u{9f}'
        | '\u{2028}'
        | '\u{2029}'
        | '\u{feff}'
        | '\u{fffe}'
        | '\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// A code block, so that nothing in `text` is taken for Markdown or HTML.
fn fenced(text: &str) -> String {
    let text = text.replace('\x0c', "\n");
    let text: String =
        text.chars().filter(|&c| !c.is_control() || matches!(c, '\n' | '\t')).collect();
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let (fence, text) = ("`".repeat(longest.max(2) + 1), text.trim());
    if text.is_empty() { String::new() } else { format!("\n{fence}text\n{text}\n{fence}\n") }
}

pub fn fresh(filename: &str, description: &Description, pointer: &Pointer) -> String {
    let path = Path::new(filename);
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let title = quoted(description.title.as_deref().unwrap_or(&stem));
    let mut fields = vec![
        ("filename", quoted(filename)),
        ("content_type", quoted(media_type(path).unwrap_or("application/octet-stream"))),
    ];
    fields.extend(description.pages.map(|pages| ("pages", pages.to_string())));
    let mut wrapper = format!("---\ntitle: {title}\n{ASSET}:\n");
    for (name, value) in fields.into_iter().chain(entries(pointer)) {
        _ = writeln!(wrapper, "  {name}: {value}");
    }
    wrapper + "---\n" + &fenced(&description.text)
}
