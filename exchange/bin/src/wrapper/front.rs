//! Finds a Markdown file's YAML front matter, and the fields in it.

use anyhow::{Result, anyhow, bail, ensure};
use saphyr_parser::{Event, Parser, ScalarStyle};

use crate::kinds::is_utf16;

pub const BYTES_MAX: usize = 1 << 20;
const NESTING_MAX: usize = 64;
pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The mapping that describes the binary.
pub const ASSET: &str = "binary_asset";

pub struct Front {
    /// Where each line of YAML starts in the file, and then the closing fence.
    pub starts: Vec<usize>,
    /// The file's line on which the opening fence is.
    fence_line: usize,
    /// With line feeds, and in UTF-8.
    pub yaml: String,
}

#[derive(PartialEq, Eq)]
pub enum Value {
    Empty,
    Text(String),
    /// One that no alias can refer to.
    Mapping,
    Other,
}

pub struct Field {
    pub name: String,
    pub value: Value,
    /// Counts in [`Front::starts`].
    pub line: usize,
}

#[derive(Default)]
pub struct Fields {
    pub top: Vec<Field>,
    pub asset: Vec<Field>,
}

/// Each with its ending: LF, CRLF or CR.
pub fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = text.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        let end =
            end.map_or(text.len(), |end| end + 1 + usize::from(text[end..].starts_with(b"\r\n")));
        let line;
        (line, text) = text.split_at(end);
        Some(line).filter(|line| !line.is_empty())
    })
}

fn is_empty(event: &Event) -> bool {
    matches!(event, Event::Scalar(text, ScalarStyle::Plain, ..) if matches!(&**text, "" | "~" | "null"))
}

/// A mapping or a sequence that is being read.
struct Open {
    is_mapping: bool,
    /// The key whose value comes next, with its line.
    key: Option<(String, usize)>,
}

impl Front {
    /// Whether front matter might go on beyond `start`.
    pub fn may_pass(start: &[u8]) -> bool {
        let whole_lines = start.iter().rposition(|byte| matches!(byte, b'\n' | b'\r'));
        whole_lines.is_none_or(|end| Self::find(&start[..end]).is_err())
    }

    pub fn find(text: &[u8]) -> Result<Option<Self>> {
        ensure!(!is_utf16(text), "it is in UTF-16; save it as UTF-8");
        let mut at = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let mut lines = lines(&text[at..]).zip(1..).map(|(line, number)| {
            at += line.len();
            (at - line.len(), line, number)
        });
        let first = lines.by_ref().find(|(_, line, _)| !line.trim_ascii().is_empty());
        let Some((_, b"---", fence_line)) =
            first.map(|(start, line, number)| (start, line.trim_ascii_end(), number))
        else {
            return Ok(None);
        };
        let mut front = Self { starts: Vec::new(), fence_line, yaml: String::new() };
        for (start, line, _) in lines {
            ensure!(start + line.len() <= BYTES_MAX, "its front matter is longer than 1 MiB");
            front.starts.push(start);
            if matches!(line.trim_ascii_end(), b"---" | b"...") {
                return Ok(Some(front));
            }
            front.yaml += String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']);
            front.yaml.push('\n');
        }
        bail!("the front matter that opens on line {fence_line} has no closing ---")
    }

    /// Everything that it says, less empty values.
    pub fn events(&self) -> Option<Vec<Event<'_>>> {
        let events = Parser::new_from_str(&self.yaml).map(|parsed| Some(parsed.ok()?.0));
        events.filter(|event| !event.as_ref().is_some_and(is_empty)).collect()
    }

    pub fn fields(&self) -> Result<Fields> {
        let (mut fields, mut open) = (Fields::default(), Vec::<Open>::new());
        for parsed in Parser::new_from_str(&self.yaml) {
            let (event, span) = parsed.map_err(|error| {
                let line = self.fence_line + error.marker().line();
                anyhow!("line {line}: its front matter is not YAML: {}", error.info())
            })?;
            let value = match &event {
                empty if is_empty(empty) => Value::Empty,
                Event::Scalar(text, ..) => Value::Text(text.trim().into()),
                Event::MappingStart(0, _) => Value::Mapping,
                Event::MappingStart(..) | Event::SequenceStart(..) | Event::Alias(_) => {
                    Value::Other
                }
                Event::MappingEnd | Event::SequenceEnd => {
                    open.pop();
                    continue;
                }
                _ => continue,
            };
            let (depth, is_mapping) = (open.len(), matches!(event, Event::MappingStart(..)));
            match open.last_mut() {
                None if is_mapping || value == Value::Empty => {}
                None => bail!("its front matter is not a mapping of names to values"),
                Some(Open { is_mapping: false, .. }) => {}
                Some(Open { key: key @ None, .. }) => {
                    let name = if let Value::Text(name) = value { name } else { String::new() };
                    *key = Some((name, span.start.line().saturating_sub(1)));
                }
                Some(Open { key, .. }) => {
                    let field = key.take().map(|(name, line)| Field { name, value, line });
                    let in_asset = fields.top.last().is_some_and(|parent| parent.name == ASSET);
                    match depth {
                        1 => fields.top.extend(field),
                        2 if in_asset => fields.asset.extend(field),
                        _ => {}
                    }
                }
            }
            if is_mapping || matches!(event, Event::SequenceStart(..)) {
                ensure!(depth < NESTING_MAX, "its front matter is nested over {NESTING_MAX} deep");
                open.push(Open { is_mapping, key: None });
            }
        }
        only(&fields.top, ASSET)?;
        Ok(fields)
    }
}

pub fn only<'a>(fields: &'a [Field], name: &str) -> Result<Option<&'a Value>> {
    let mut named = fields.iter().filter(|field| field.name == name);
    let first = named.next();
    ensure!(named.next().is_none(), "it has {name} twice; remove one");
    Ok(first.map(|field| &field.value))
}

impl Fields {
    /// The first of `names` that has some text. They are looked for under [`ASSET`], and at the top too if
    /// the key is there.
    pub fn first<'n>(&self, names: &[&'n str]) -> Result<Option<(&'n str, &str)>> {
        let top = if only(&self.top, "binary_key")?.is_some() { &self.top[..] } else { &[] };
        for name in names {
            if let Some(Value::Text(text)) = only(&self.asset, name)?.or(only(top, name)?)
                && !text.is_empty()
            {
                return Ok(Some((name, text)));
            }
        }
        Ok(None)
    }
}
