//! The closed grammar that picks entries from a version. `docs/extracts.md` gives it in full.

mod parse;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fmt,
    ops::Range,
    os::unix::ffi::OsStrExt,
    str::FromStr,
};

use entail_codec::entry::{Entry, EntryPath, Escaped, Label};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::{Error, Result, failed, names::as_text};

as_text!(Selector: "prefix(\"scans\") and attr(\"site\", \"north\")");

#[derive(Clone, Debug, Default)]
enum Filter {
    #[default]
    All,
    Prefix(EntryPath),
    Glob(Vec<String>, GlobSet),
    List(BTreeSet<EntryPath>),
    /// The label has one of the values.
    Attr(String, BTreeSet<String>),
    Not(Box<Filter>),
    And(Vec<Filter>),
    Or(Vec<Filter>),
}

/// The `count` files whose keyed hashes are least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub seed: u64,
    pub count: u64,
}

/// Some of a version's entries. Its text is canonical: equal selectors print alike.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    filter: Filter,
    /// Taken from what the filter passes.
    pub sample: Option<Sample>,
    /// Besides those: ranges of bytes, by file.
    pub spans: BTreeMap<EntryPath, Vec<Range<u64>>>,
}

impl Filter {
    /// `*` stops at a `/` and `**` does not. A glob with no `/` matches a name at any depth, and one
    /// that matches a folder takes all below it.
    fn glob(globs: Vec<String>) -> Result<Self> {
        let mut set = GlobSetBuilder::new();
        for glob in &globs {
            let trimmed = glob.trim_end_matches('/');
            let depth = if trimmed.contains('/') { "" } else { "**/" };
            let trimmed = trimmed.trim_start_matches("./").trim_start_matches('/');
            for below in ["", "/**"] {
                let built = GlobBuilder::new(&format!("{depth}{trimmed}{below}"))
                    .literal_separator(true)
                    .build();
                set.add(built.map_err(|error| failed(format!("glob {glob:?}: {}", error.kind())))?);
            }
        }
        Ok(Self::Glob(globs, set.build().map_err(failed)?))
    }

    fn all_of(filters: Vec<Self>) -> Self {
        let flat = |filter| match filter {
            Self::And(inner) => inner,
            Self::All => Vec::new(),
            Self::Prefix(path) if path.0.is_empty() => Vec::new(),
            other => vec![other],
        };
        let mut filters: Vec<_> = filters.into_iter().flat_map(flat).collect();
        if filters.len() > 1 { Self::And(filters) } else { filters.pop().unwrap_or_default() }
    }

    fn matches(&self, entry: &Entry) -> bool {
        match self {
            Self::All => true,
            Self::Prefix(prefix) => entry.path.is_within(prefix),
            Self::Glob(_, set) => set.is_match(OsStr::from_bytes(&entry.path.0)),
            Self::List(paths) => paths.contains(&entry.path),
            Self::Attr(key, values) => entry.labels.get(key).is_some_and(|v| values.contains(v)),
            Self::Not(inner) => !inner.matches(entry),
            Self::And(all) => all.iter().all(|filter| filter.matches(entry)),
            Self::Or(any) => any.iter().any(|filter| filter.matches(entry)),
        }
    }

    /// Paths at or below which all that it passes must lie.
    fn roots(&self) -> Vec<EntryPath> {
        match self {
            Self::Prefix(prefix) => vec![prefix.clone()],
            Self::List(paths) => paths.iter().cloned().collect(),
            Self::Or(any) => any.iter().flat_map(Self::roots).collect(),
            Self::And(all) => {
                let depth = |roots: &Vec<EntryPath>| roots.iter().map(|root| root.0.len()).min();
                all.iter().map(Self::roots).max_by_key(depth).unwrap_or_default()
            }
            _ => vec![EntryPath::default()],
        }
    }

    fn demanded(&self, key: &str) -> Option<&BTreeSet<String>> {
        match self {
            Self::Attr(own, values) if own == key => Some(values),
            Self::And(all) => all.iter().find_map(|filter| filter.demanded(key)),
            _ => None,
        }
    }

    fn is_by_path(&self) -> bool {
        match self {
            Self::Attr(..) => false,
            Self::Not(inner) => inner.is_by_path(),
            Self::And(inner) | Self::Or(inner) => inner.iter().all(Self::is_by_path),
            _ => true,
        }
    }

    fn asks_for(&self, key: &str, value: &str) -> bool {
        match self {
            Self::Attr(own, values) => own == key && values.contains(value),
            Self::And(inner) | Self::Or(inner) => inner.iter().any(|f| f.asks_for(key, value)),
            _ => false,
        }
    }
}

impl Selector {
    /// What lies within `prefix`, and matches one of `globs` if there are any.
    pub fn new(prefix: EntryPath, globs: &[String]) -> Result<Self> {
        let globs = (!globs.is_empty()).then(|| Filter::glob(globs.to_vec())).transpose()?;
        Ok(Self::within(prefix).and(globs.unwrap_or_default()))
    }

    /// A file, or a folder and all below it.
    pub fn within(prefix: EntryPath) -> Self {
        Self::default().and(Filter::Prefix(prefix))
    }

    /// Exactly these paths.
    pub fn listing(paths: impl IntoIterator<Item = EntryPath>) -> Self {
        Self::default().and(Filter::List(paths.into_iter().collect()))
    }

    fn and(self, filter: Filter) -> Self {
        Self { filter: Filter::all_of(vec![self.filter, filter]), ..self }
    }

    pub(crate) fn narrowed(self, other: Self, units: &[String]) -> Result<Self> {
        let unit = || Filter::Attr(Label::Unit.to_string(), units.iter().cloned().collect());
        let other = other.and((!units.is_empty()).then(unit).unwrap_or_default());
        if !self.spans.is_empty() && !other.is_everything() {
            return Err(failed("a selector with a span cannot be narrowed by other options"));
        }
        Ok(self.and(other.filter))
    }

    /// One that has no sample and no span.
    pub fn plain(text: &str) -> Result<Self> {
        let selector = Some(text.parse::<Self>()?).filter(Self::is_plain);
        selector
            .ok_or_else(|| failed("a span or a sample is only for an extract; see 'entail freeze'"))
    }

    /// What both pick. `other` must be plain.
    pub fn confined(self, other: &Self) -> Self {
        self.and(other.filter.clone())
    }

    pub fn is_everything(&self) -> bool {
        matches!(self.filter, Filter::All) && self.is_plain()
    }

    /// Whether [`Self::matches`] says all: it has no sample and no span.
    pub fn is_plain(&self) -> bool {
        self.sample.is_none() && self.spans.is_empty()
    }

    /// Whether it looks at nothing but paths.
    pub fn is_by_path(&self) -> bool {
        self.filter.is_by_path()
    }

    pub fn matches(&self, entry: &Entry) -> bool {
        self.filter.matches(entry)
    }

    /// Paths, in order and none within another, at or below which all that it picks must lie.
    pub fn roots(&self) -> Vec<EntryPath> {
        let mut roots = self.filter.roots();
        roots.extend(self.spans.keys().cloned());
        roots.sort();
        roots.dedup_by(|later, earlier| later.is_within(earlier));
        roots
    }

    /// The values, if any, of which all that it matches must have one.
    pub fn demanded(&self, label: Label) -> Option<&BTreeSet<String>> {
        self.filter.demanded(label.as_ref())
    }

    /// Whether it names this value of a label, other than to leave it out.
    pub fn asks_for(&self, label: Label, value: &str) -> bool {
        self.filter.asks_for(label.as_ref(), value)
    }
}

fn quoted(bytes: impl AsRef<[u8]>) -> String {
    format!("\"{}\"", Escaped(bytes.as_ref()).to_string().replace('"', "\\\""))
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |inner: &Self| match inner {
            Self::And(_) | Self::Or(_) => format!("({inner})"),
            _ => inner.to_string(),
        };
        let (name, arguments): (_, Vec<_>) = match self {
            Self::All => return f.write_str("all"),
            Self::Not(inner) => return write!(f, "not {}", operand(inner)),
            Self::And(all) => return Vec::from_iter(all.iter().map(operand)).join(" and ").fmt(f),
            Self::Or(any) => return Vec::from_iter(any.iter().map(operand)).join(" or ").fmt(f),
            Self::Prefix(path) => ("prefix", vec![quoted(&path.0)]),
            Self::Glob(globs, _) => ("glob", globs.iter().map(quoted).collect()),
            Self::List(paths) => ("list", paths.iter().map(|path| quoted(&path.0)).collect()),
            Self::Attr(key, values) => {
                ("attr", [key].into_iter().chain(values).map(quoted).collect())
            }
        };
        write!(f, "{name}({})", arguments.join(", "))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let filter = match (&self.filter, self.sample) {
            (Filter::Or(any), _) if any.is_empty() => None,
            (filter, None) => Some(filter.to_string()),
            (filter, Some(Sample { seed, count })) => {
                Some(format!("({filter}) and sample({seed}, {count})"))
            }
        };
        let spans = self.spans.iter().flat_map(|(path, ranges)| {
            ranges.iter().map(|at| format!("span({}, {}, {})", quoted(&path.0), at.start, at.end))
        });
        Vec::from_iter(filter.into_iter().chain(spans)).join(" or ").fmt(f)
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse::selector(text)
    }
}
