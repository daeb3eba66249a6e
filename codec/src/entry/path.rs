//! Paths, and how any bytes are shown as text.

use std::{cmp::Ordering, fmt};

use serde::{Deserialize, Serialize};

/// A relative path as bytes, with `/` between components. The empty path is the top folder.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EntryPath(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl EntryPath {
    pub fn join(&self, name: &[u8]) -> Self {
        let separator: &[u8] = if self.0.is_empty() || name.is_empty() { b"" } else { b"/" };
        Self([&self.0, separator, name].concat())
    }

    /// The folder and the last component.
    pub fn split(&self) -> (&[u8], &[u8]) {
        match self.0.iter().rposition(|&byte| byte == b'/') {
            Some(slash) => (&self.0[..slash], &self.0[slash + 1..]),
            None => (&[], &self.0),
        }
    }

    /// Whether this is `folder` or lies below it.
    pub fn is_within(&self, folder: &Self) -> bool {
        let rest = self.0.strip_prefix(folder.0.as_slice());
        folder.0.is_empty() || matches!(rest, Some([] | [b'/', ..]))
    }

    /// Whether every component is a real name, so that the path cannot lead out of its folder.
    pub fn is_plain(&self) -> bool {
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        self.0.is_empty() || self.0.split(|&byte| byte == b'/').all(is_name)
    }
}

/// Component by component, which is the order of a depth-first walk.
impl Ord for EntryPath {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |byte: &u8| if *byte == b'/' { 0 } else { *byte };
        let same = self.0.iter().zip(&other.0).take_while(|(a, b)| a == b).count();
        self.0.get(same).map(rank).cmp(&other.0.get(same).map(rank))
    }
}

impl PartialOrd for EntryPath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for EntryPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(if self.0.is_empty() { b"." } else { &self.0 }).fmt(f)
    }
}

impl fmt::Debug for EntryPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Shows any bytes as one line of text that cannot steer a terminal, and loses none of them.
pub struct Escaped<'a>(pub &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for piece in self.0.utf8_chunks() {
            for c in piece.valid().chars() {
                if c.is_control() || c == '\\' {
                    write!(f, "{}", c.escape_default())?;
                } else {
                    fmt::Write::write_char(f, c)?;
                }
            }
            write!(f, "{}", piece.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// Undoes [`Escaped`]. Quotes may be escaped too. An error is the position of a bad escape.
pub fn unescape(text: &str) -> Result<Vec<u8>, usize> {
    let (mut bytes, mut rest) = (Vec::new(), text);
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.as_bytes());
        let mut read = || {
            let (kind, after) = escape.split_at_checked(1)?;
            if kind == "u" {
                let (digits, after) = after.strip_prefix('{')?.split_once('}')?;
                let c = char::from_u32(u32::from_str_radix(digits, 16).ok()?)?;
                bytes.extend(c.to_string().as_bytes());
                return Some(after);
            } else if kind == "x" {
                let (digits, after) = after.split_at_checked(2)?;
                bytes.push(u8::from_str_radix(digits, 16).ok()?);
                return Some(after);
            }
            bytes.push(b"\n\r\t\\\"'"["nrt\\\"'".find(kind)?]);
            Some(after)
        };
        rest = read().ok_or(text.len() - escape.len() - 1)?;
    }
    Ok([&bytes, rest.as_bytes()].concat())
}
