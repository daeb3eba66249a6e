//! Tells binaries from text.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::key::extension;

const TEXT: [&str; 14] = [
    ".csv",
    ".htm",
    ".html",
    ".json",
    ".jsonl",
    ".markdown",
    ".md",
    ".mdx",
    ".svg",
    ".toml",
    ".tsv",
    ".txt",
    ".yaml",
    ".yml",
];

const MEDIA_TYPES: [(&str, &str); 16] = [
    (".doc", "application/msword"),
    (".docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
    (".epub", "application/epub+zip"),
    (".gif", "image/gif"),
    (".gz", "application/gzip"),
    (".jpeg", "image/jpeg"),
    (".jpg", "image/jpeg"),
    (".mp3", "audio/mpeg"),
    (".mp4", "video/mp4"),
    (".pdf", "application/pdf"),
    (".png", "image/png"),
    (".ppt", "application/vnd.ms-powerpoint"),
    (".pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation"),
    (".xls", "application/vnd.ms-excel"),
    (".xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    (".zip", "application/zip"),
];

/// As much as git looks at.
const SNIFFED_BYTES: u64 = 8000;

pub fn is_wrapper(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
}

pub fn media_type(path: &Path) -> Option<&'static str> {
    let extension = extension(path);
    MEDIA_TYPES.iter().find(|(known, _)| *known == extension).map(|(_, media_type)| *media_type)
}

/// Whether a binary of another known kind has the same stem.
pub fn has_namesake(binary: &Path) -> bool {
    let own = extension(binary);
    MEDIA_TYPES
        .iter()
        .any(|(other, _)| *other != own && binary.with_extension(&other[1..]).exists())
}

pub fn head(path: &Path, bytes: u64) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(bytes.min(SNIFFED_BYTES) as usize);
    File::open(path)?.take(bytes).read_to_end(&mut head).map(|_| head)
}

pub fn is_utf16(head: &[u8]) -> bool {
    head.starts_with(&[0xff, 0xfe]) || head.starts_with(&[0xfe, 0xff])
}

/// By its extension if that is known, and otherwise by a NUL near its start.
pub fn is_binary(path: &Path) -> io::Result<bool> {
    if media_type(path).is_some() || TEXT.contains(&extension(path).as_str()) {
        return Ok(media_type(path).is_some());
    }
    head(path, SNIFFED_BYTES).map(|head| head.contains(&0) && !is_utf16(&head))
}

/// What a checkout has in a binary's place until `git lfs pull`.
pub fn is_lfs_pointer(path: &Path) -> io::Result<bool> {
    const START: &[u8] = b"version https://git-lfs.github.com/spec/";
    Ok(head(path, START.len() as u64)? == START)
}
