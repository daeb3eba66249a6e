//! Reads a selector. An error gives its position, and what was expected there.

use entail_codec::entry::{EntryPath, Escaped, Label, Labels, Provenance, unescape};

use super::{Filter, Sample, Selector};
use crate::{Error, Result, failed, parse_path};

const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 32;
/// Every entry is tried against each. A list counts as one.
const MAX_TERMS: usize = 1000;
const TERMS: &str =
    "all, prefix, glob, list, attr, unit, split, author, provenance_class, span, sample, not or (";

struct Parser<'a> {
    text: &'a str,
    at: usize,
    terms: usize,
    selector: Selector,
}

pub fn selector(text: &str) -> Result<Selector> {
    if text.len() > MAX_BYTES {
        return Err(failed("a selector is at most 16 MiB"));
    }
    let mut parser = Parser { text, at: 0, terms: 0, selector: Selector::default() };
    let filter = parser.any(0)?;
    if !parser.rest().is_empty() {
        return Err(parser.expected("'and', 'or' or the end"));
    }
    for ranges in parser.selector.spans.values_mut() {
        ranges.sort_by_key(|range| (range.start, range.end));
        ranges.dedup();
    }
    Ok(Selector { filter, ..parser.selector })
}

impl<'a> Parser<'a> {
    /// From the next token on.
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest();
        &rest[..rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len())]
    }

    fn expected(&mut self, what: &str) -> Error {
        let found = match String::from_iter(self.rest().chars().take(16)) {
            found if found.is_empty() => "the end".to_owned(),
            found => format!("'{}'", Escaped(found.as_bytes())),
        };
        let position = self.text[..self.at].chars().count() + 1;
        let message =
            format!("selector, at character {position}: expected {what}, but found {found}");
        Error::refused("BAD_SELECTOR", message, &[("position", position as u64)])
    }

    fn expected_at(&mut self, at: usize, what: &str) -> Error {
        self.at = at;
        self.expected(what)
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let found = self.word().eq_ignore_ascii_case(keyword);
        self.at += if found { keyword.len() } else { 0 };
        found
    }

    fn has(&mut self, mark: char) -> bool {
        let found = self.rest().starts_with(mark);
        self.at += usize::from(found);
        found
    }

    fn mark(&mut self, mark: char) -> Result<()> {
        if self.has(mark) { Ok(()) } else { Err(self.expected(&format!("'{mark}'"))) }
    }

    fn number(&mut self) -> Result<u64> {
        let word = self.word();
        let number = word.parse().map_err(|_| self.expected("a whole number"))?;
        self.at += word.len();
        Ok(number)
    }

    /// A quoted string, if `read` can make something of it.
    fn string<T>(&mut self, what: &str, read: impl Fn(Vec<u8>) -> Option<T>) -> Result<T> {
        let (rest, start) = (self.rest(), self.at);
        let quote = rest.chars().next().filter(|c| "\"'".contains(*c));
        let quote = quote.ok_or_else(|| self.expected(&format!("{what}, in quotes")))?;
        let mut escaped = false;
        let closes = |c: char| {
            let closes = c == quote && !escaped;
            escaped = c == '\\' && !escaped;
            closes
        };
        let length = rest[1..].find(closes);
        let length = length.ok_or_else(|| self.expected_at(self.text.len(), "a closing quote"))?;
        let bytes = unescape(&rest[1..][..length])
            .map_err(|at| self.expected_at(start + 1 + at, r"an escape such as \\, \n or \xff"))?;
        let value = read(bytes).ok_or_else(|| self.expected(what))?;
        self.at += length + 2;
        Ok(value)
    }

    fn text(&mut self) -> Result<String> {
        self.string("some text", |bytes| String::from_utf8(bytes).ok())
    }

    fn path(&mut self) -> Result<EntryPath> {
        self.string("a path with no '..'", |bytes| parse_path(&bytes).ok())
    }

    fn several<T, C: FromIterator<T>>(&mut self, one: fn(&mut Self) -> Result<T>) -> Result<C> {
        let mut items = vec![one(self)?];
        while self.has(',') {
            items.push(one(self)?);
        }
        Ok(items.into_iter().collect())
    }

    fn any(&mut self, depth: usize) -> Result<Filter> {
        let mut filters = Vec::new();
        loop {
            let start = self.at;
            if depth == 0 && self.keyword("span") {
                self.span()?;
                if self.word().eq_ignore_ascii_case("and") {
                    return Err(self.expected("'or' or the end, after a span"));
                }
            } else {
                filters.push(self.all(depth)?);
            }
            if depth == 0 && self.selector.sample.is_some() && filters.len() > 1 {
                return Err(self.expected_at(start, "parentheses around what is sampled"));
            }
            if !self.keyword("or") {
                return Ok(if filters.len() == 1 {
                    filters.remove(0)
                } else {
                    Filter::Or(filters)
                });
            }
        }
    }

    fn all(&mut self, depth: usize) -> Result<Filter> {
        let mut filters = Vec::new();
        loop {
            if depth == 0 && self.selector.sample.is_none() && self.keyword("sample") {
                self.mark('(')?;
                let (seed, (), count) = (self.number()?, self.mark(',')?, self.number()?);
                self.selector.sample = Some(Sample { seed, count });
                self.mark(')')?;
            } else {
                filters.push(self.term(depth)?);
            }
            if !self.keyword("and") {
                return Ok(Filter::all_of(filters));
            }
        }
    }

    fn span(&mut self) -> Result<()> {
        self.mark('(')?;
        let (path, (), start, ()) =
            (self.path()?, self.mark(',')?, self.number()?, self.mark(',')?);
        let (at, end) = (self.at, self.number()?);
        if end <= start {
            return Err(self.expected_at(at, "an end after the span's start"));
        }
        self.selector.spans.entry(path).or_default().push(start..end);
        self.mark(')')
    }

    fn term(&mut self, depth: usize) -> Result<Filter> {
        self.terms += 1;
        if depth > MAX_DEPTH || self.terms > MAX_TERMS {
            return Err(self.expected("at most 1000 terms, nested at most 32 deep"));
        } else if self.keyword("all") {
            return Ok(Filter::All);
        } else if self.keyword("not") {
            return Ok(Filter::Not(Box::new(self.term(depth + 1)?)));
        } else if self.has('(') {
            let inner = self.any(depth + 1)?;
            return self.mark(')').map(|()| inner);
        }
        let name = self.word();
        let arguments: fn(&mut Self) -> Result<Filter> = match &*name.to_ascii_lowercase() {
            "prefix" => |this| this.path().map(Filter::Prefix),
            "list" => |this| this.several(Self::path).map(Filter::List),
            "glob" => |this| {
                let start = this.at;
                Filter::glob(this.several(Self::text)?)
                    .map_err(|error| this.expected_at(start, &format!("a sound pattern ({error})")))
            },
            "attr" => |this| {
                let (key, ()) = (this.text()?, this.mark(',')?);
                this.labelled(Labels::key(&key))
            },
            "unit" => |this| this.labelled(Label::Unit),
            "split" => |this| this.labelled(Label::Split),
            "author" | "author_in" => |this| this.labelled(Label::Author),
            "provenance_class" | "provenance_class_in" => |this| this.labelled(Label::Class),
            "span" => {
                return Err(
                    self.expected("a term; a span may only be joined by the outermost 'or'")
                );
            }
            "sample" => {
                return Err(
                    self.expected("a term; one sample may be joined by the outermost 'and'")
                );
            }
            _ => return Err(self.expected(TERMS)),
        };
        self.at += name.len();
        self.mark('(')?;
        let filter = arguments(self)?;
        self.mark(')').map(|()| filter)
    }

    fn labelled(&mut self, key: impl ToString) -> Result<Filter> {
        let class = |this: &mut Self| {
            let read = |bytes| String::from_utf8(bytes).ok()?.parse::<Provenance>().ok();
            this.string(Provenance::CHOICES, read).map(|class| class.to_string())
        };
        let key = key.to_string();
        let values = self.several(if key == Label::Class.as_ref() { class } else { Self::text })?;
        Ok(Filter::Attr(key, values))
    }
}
