//! The Markdown file that stands for a binary.

mod fresh;
mod front;
mod patch;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use self::front::Front;
pub use self::{
    fresh::{Description, fresh},
    patch::patch,
};
use crate::{
    Key, Object, Pointer,
    key::{extension, parse_sha256},
    kinds::{has_namesake, head, is_wrapper, media_type},
    shown,
};

/// What a wrapper says of its binary.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    pub pointer: Option<Pointer>,
    pub filename: Option<String>,
    /// Of the publisher's file.
    pub sha256: Option<[u8; 32]>,
    /// It says `optimized: false`, which must stay true.
    pub verbatim: bool,
}

/// Reads a wrapper, or as much of its start as holds the front matter.
pub fn claims(text: &[u8]) -> Result<Claims> {
    let Some(front) = Front::find(text)? else { return Ok(Claims::default()) };
    let fields = front.fields()?;
    let number = |names: &[&str]| -> Result<Option<u64>> {
        let parse = |(name, text): (&str, &str)| {
            text.parse().ok().with_context(|| format!("{name} is not a whole number"))
        };
        fields.first(names)?.map(parse).transpose()
    };
    let text = |name| anyhow::Ok(fields.first(&[name])?.map(|(_, text)| text));
    let digest = |(name, text): (&str, &str)| {
        parse_sha256(text.trim_start_matches("sha256:"))
            .with_context(|| format!("{name} is not 64 hexadecimal digits"))
    };
    let sha256 = fields.first(&["source_sha256", "sha256"])?.map(digest).transpose()?;
    let verbatim = text("optimized")?.is_some_and(|said| said.eq_ignore_ascii_case("false"));
    let pointer = |key: &str| {
        let key: Key = key.parse().context("binary_key")?;
        for name in ["binary_sha256", "optimized_sha256"] {
            let said = fields.first(&[name])?.map(digest).transpose()?;
            ensure!(said.is_none_or(|said| said == key.sha256), "{name} and binary_key disagree");
        }
        let source = sha256.or(verbatim.then_some(key.sha256));
        let source = key.with(source.context("it has binary_key but no source_sha256")?);
        let mut sizes = [
            number(&["binary_bytes", "optimized_bytes"])?,
            number(&["source_bytes", "size_bytes"])?,
        ];
        if source == key {
            sizes = [sizes[0].or(sizes[1]), sizes[1].or(sizes[0])];
            ensure!(sizes[0] == sizes[1], "binary_bytes and source_bytes disagree");
        }
        let [Some(bytes), Some(source_bytes)] = sizes else {
            bail!("it has binary_key, but not both binary_bytes and source_bytes");
        };
        Ok(Pointer {
            working: Object { key, bytes },
            source: Object { key: source, bytes: source_bytes },
        })
    };
    Ok(Claims {
        pointer: text("binary_key")?.map(pointer).transpose()?,
        filename: text("filename")?.map(String::from),
        sha256,
        verbatim,
    })
}

/// The start of a file, as far as its front matter goes.
fn read_front(path: &Path) -> Result<Vec<u8>> {
    const USUALLY_BYTES: u64 = 4096;
    let mut start = head(path, USUALLY_BYTES)?;
    if start.len() as u64 == USUALLY_BYTES && Front::may_pass(&start) {
        start = head(path, front::BYTES_MAX as u64 + 1)?;
    }
    Ok(start)
}

pub(crate) fn read(path: &Path) -> Result<Claims> {
    let is_file = path.symlink_metadata()?.is_file();
    ensure!(is_file, "it is a link or a folder, and a wrapper must be a file");
    claims(&read_front(path)?)
}

/// For any Markdown file. Only one that mentions a key has to make sense.
pub(crate) fn pointer(path: &Path) -> Result<Option<Pointer>> {
    let start = read_front(path)?;
    let mentions_key = || String::from_utf8_lossy(&start).replace('\0', "").contains("binary_key");
    match claims(&start) {
        Err(_) if !mentions_key() => Ok(None),
        claims => Ok(claims?.pointer),
    }
}

/// `report.md` and `report.pdf.md`, for `report.pdf`.
fn names(binary: &Path) -> [PathBuf; 2] {
    let mut long = OsString::from(binary);
    long.push(".md");
    [binary.with_extension("md"), long.into()]
}

/// The file of that name, in whichever case its extension is.
fn existing(wrapper: &Path) -> Option<PathBuf> {
    let mut spellings = ["md", "MD", "Md"].into_iter().map(|case| wrapper.with_extension(case));
    spellings.find(|path| path.symlink_metadata().is_ok())
}

/// Where the wrapper of `binary` is or belongs, and what it says if it exists. That is the `.md` with the
/// same stem, unless another binary has it; `rivals` says that the caller knows of one that could.
pub(crate) fn of(binary: &Path, rivals: bool) -> Result<(PathBuf, Option<Claims>)> {
    ensure!(!is_wrapper(binary), "it is Markdown, which stays in the corpus");
    let ([short, long], rivals) = (names(binary), rivals || has_namesake(binary));
    let open = |path: PathBuf| {
        let claims = read(&path).with_context(|| shown(&path))?;
        anyhow::Ok((path, claims))
    };
    let is_ours = |claims: &Claims| match (&claims.pointer, &claims.filename) {
        (Some(pointer), _) => Some(pointer.source.key.suits(binary)),
        (None, Some(name)) if rivals || media_type(Path::new(name)).is_some() => {
            Some(extension(Path::new(name)) == extension(binary))
        }
        (None, _) => None,
    };
    if let Some((path, claims)) = existing(&long).map(open).transpose()? {
        ensure!(is_ours(&claims) != Some(false), "{} belongs to another binary", shown(&path));
        return Ok((path, Some(claims)));
    }
    let Some((path, claims)) = existing(&short).map(open).transpose()? else {
        return Ok((if rivals { long } else { short }, None));
    };
    match is_ours(&claims) {
        Some(false) => Ok((long, None)),
        None if rivals => bail!(
            "{} could belong to another binary beside it; if it is this one's, rename it to {}",
            shown(&path),
            shown(&long)
        ),
        _ => Ok((path, Some(claims))),
    }
}
