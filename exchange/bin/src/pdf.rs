//! Reads a PDF's text with Poppler, and makes a smaller copy with Ghostscript if the text survives that.

use std::{
    collections::HashMap,
    fmt, io,
    path::{Path, PathBuf},
};

use unicode_normalization::UnicodeNormalization;

use crate::{
    kinds::head,
    tool::{Tool, Trouble},
    wrapper::Description,
};

/// Images at 150 dpi. The three omissions are all that would differ between two runs.
pub const GHOSTSCRIPT_OPTIONS: [&str; 10] = [
    "-q",
    "-dSAFER",
    "-dBATCH",
    "-dNOPAUSE",
    "-sDEVICE=pdfwrite",
    "-dPDFSETTINGS=/ebook",
    // Otherwise it turns each page to suit most of its text.
    "-dAutoRotatePages=/None",
    "-dOmitInfoDate=true",
    "-dOmitID=true",
    "-dOmitXMP=true",
];

/// With less text than this, the images are the content.
const SCAN_CHARACTERS: u64 = 200;
const TEXT_KEPT_MIN: f64 = 0.98;
const TEXT_BYTES_MAX: u64 = 64 << 20;
const GHOSTSCRIPT_BYTES_MAX: u64 = 8 << 30;
const INPUT: &str = "in.pdf";
const OUTPUT: &str = "out.pdf";

/// Why a PDF is stored as it came.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verbatim {
    Unasked,
    Absent { program: &'static str },
    Slow { program: &'static str },
    Failed { program: &'static str, said: String },
    NoHeader,
    Encrypted,
    Scan,
    NoSmaller,
    LosesPages,
    LosesText { kept: f64 },
}

impl fmt::Display for Verbatim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unasked => write!(f, "optimisation is off for it"),
            Self::Absent { program: "gs" } => {
                write!(f, "Ghostscript is not installed ('apt install ghostscript')")
            }
            Self::Absent { program } => {
                write!(f, "{program} is not installed ('apt install poppler-utils')")
            }
            Self::Slow { program } => write!(f, "{program} ran past the time limit"),
            Self::Failed { program, said } => {
                write!(f, "it is broken, or too much for the memory limit ({program}: {said})")
            }
            Self::NoHeader => write!(f, "it is broken: it does not start as a PDF does"),
            Self::Encrypted => write!(f, "it is encrypted"),
            Self::Scan => {
                write!(f, "it is a scan, with under {SCAN_CHARACTERS} characters of text")
            }
            Self::NoSmaller => write!(f, "Ghostscript's copy is no smaller"),
            Self::LosesPages => write!(f, "Ghostscript's copy has other pages"),
            Self::LosesText { kept } => {
                write!(
                    f,
                    "Ghostscript's copy keeps only {:.1}% of the text",
                    (kept * 1e3).floor() / 10.0
                )
            }
        }
    }
}

enum Stop {
    Verbatim(Verbatim),
    Io(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

fn refuse_if(condition: bool, why: Verbatim) -> Result<(), Stop> {
    if condition { Err(Stop::Verbatim(why)) } else { Ok(()) }
}

/// How often each character occurs, but for spaces, and with ligatures spelt out.
fn census(text: &str) -> HashMap<char, u64> {
    let (mut ascii, mut others) = ([0; 128], HashMap::new());
    for c in text.chars() {
        match ascii.get_mut(c as usize) {
            Some(count) => *count += 1,
            None => c.nfkd().for_each(|part| *others.entry(part).or_default() += 1),
        }
    }
    for (c, count) in (0u8..).map(char::from).zip(ascii) {
        *others.entry(c).or_default() += count;
    }
    others.retain(|c, _| !c.is_whitespace());
    others
}

/// The share of the characters of `before` that `after` has. Lengths alone would not do: a font that has
/// lost its map to Unicode gives as many characters as it did, but the wrong ones.
pub fn text_kept(before: &str, after: &str) -> f64 {
    let (before, after) = (census(before), census(after));
    let kept = before.iter().map(|(c, count)| after.get(c).map_or(0, |left| *left.min(count)));
    kept.sum::<u64>() as f64 / before.values().sum::<u64>().max(1) as f64
}

fn run(tool: &Tool, program: &'static str, arguments: &[&str], bytes: u64) -> Result<String, Stop> {
    tool.run(program, arguments, bytes).map_err(|trouble| match trouble {
        Trouble::Absent => Stop::Verbatim(Verbatim::Absent { program }),
        Trouble::Slow => Stop::Verbatim(Verbatim::Slow { program }),
        Trouble::Failed(said) if said.contains("Incorrect password") => {
            Stop::Verbatim(Verbatim::Encrypted)
        }
        Trouble::Failed(said) => Stop::Verbatim(Verbatim::Failed { program, said }),
        Trouble::Io(error) => Stop::Io(error),
    })
}

fn extract(tool: &Tool, name: &str) -> Result<String, Stop> {
    run(tool, "pdftotext", &["-enc", "UTF-8", name, "-"], TEXT_BYTES_MAX)
}

/// Returns whether it is encrypted, though it opens without a password.
fn describe(tool: &Tool, description: &mut Description) -> Result<bool, Stop> {
    let facts = run(tool, "pdfinfo", &["-enc", "UTF-8", INPUT], TEXT_BYTES_MAX)?;
    let values =
        |label| facts.lines().filter_map(move |line| line.strip_prefix(label)).map(str::trim);
    let title = values("Title:").next().filter(|title| !title.is_empty());
    description.title = title.map(|title| title.chars().take(500).collect());
    // The document's own text comes first, and could imitate these two.
    description.pages = values("Pages:").next_back().and_then(|pages| pages.parse().ok());
    description.text = extract(tool, INPUT)?;
    Ok(values("Encrypted:").any(|answer| answer.starts_with("yes")))
}

fn shrink(tool: &Tool, text: &str) -> Result<PathBuf, Stop> {
    let [input, output] = [INPUT, OUTPUT].map(|name| tool.folder.join(name));
    refuse_if(census(text).values().sum::<u64>() < SCAN_CHARACTERS, Verbatim::Scan)?;
    // Ghostscript would run anything else as a PostScript program.
    refuse_if(head(&input, 5)? != b"%PDF-", Verbatim::NoHeader)?;
    let target = format!("-sOutputFile={OUTPUT}");
    run(
        tool,
        "gs",
        &[&GHOSTSCRIPT_OPTIONS[..], &[&target, INPUT]].concat(),
        GHOSTSCRIPT_BYTES_MAX,
    )?;
    let bytes = output.metadata().map_or(0, |found| found.len());
    refuse_if(bytes == 0, Verbatim::LosesPages)?;
    refuse_if(bytes >= input.metadata()?.len(), Verbatim::NoSmaller)?;
    let after = extract(tool, OUTPUT)?;
    let (kept, pages) = (text_kept(text, &after), |text: &str| text.matches('\x0c').count());
    refuse_if(kept < TEXT_KEPT_MIN, Verbatim::LosesText { kept })?;
    refuse_if(pages(text) != pages(&after), Verbatim::LosesPages)?;
    Ok(output)
}

/// What can be read from `pdf`, and a smaller copy in the tool's folder, which must be empty.
pub(crate) fn examine(
    tool: &Tool,
    pdf: &Path,
    optimise: bool,
) -> io::Result<(Description, Result<PathBuf, Verbatim>)> {
    // A fixed name, since Ghostscript gives a meaning to % and @ in one.
    std::os::unix::fs::symlink(pdf, tool.folder.join(INPUT))?;
    let mut description = Description::default();
    let smaller = describe(tool, &mut description).and_then(|encrypted| {
        refuse_if(encrypted, Verbatim::Encrypted)?;
        refuse_if(!optimise, Verbatim::Unasked)?;
        shrink(tool, &description.text)
    });
    match smaller {
        Ok(copy) => Ok((description, Ok(copy))),
        Err(Stop::Verbatim(why)) => Ok((description, Err(why))),
        Err(Stop::Io(error)) => Err(error),
    }
}
