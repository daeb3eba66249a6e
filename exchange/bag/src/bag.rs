//! One bag within a store: finding its files by name, and reading them as text.

use std::{cell::OnceCell, collections::HashMap};

use encoding_rs::{Encoding, UTF_8};
use entail_codec::entry::EntryPath;
use unicode_normalization::UnicodeNormalization;

use crate::{
    report::{Remarks, Report},
    store::{Item, Kind, Store},
};

/// Ten million files' SHA-512s fit.
pub const MANIFEST_BYTES: u64 = 2 << 30;
pub const TEXT_BYTES: u64 = 64 << 20;

pub struct Bag<'a> {
    pub store: &'a dyn Store,
    pub root: EntryPath,
    /// All below the root.
    pub items: &'a [Item],
    by_name: HashMap<&'a [u8], usize>,
    by_composed_name: OnceCell<HashMap<String, usize>>,
    pub encoding: &'static Encoding,
}

impl<'a> Bag<'a> {
    pub fn at(store: &'a dyn Store, root: EntryPath) -> Self {
        let after = &store.items()[store.items().partition_point(|item| item.path <= root)..];
        let items = &after[..after.partition_point(|item| item.path.is_within(&root))];
        let (by_name, by_composed_name) = Default::default();
        let mut bag = Self { store, root, items, by_name, by_composed_name, encoding: UTF_8 };
        bag.by_name = (0..items.len()).map(|at| (bag.name(at), at)).collect();
        bag
    }

    /// From the bag's own top.
    pub fn name(&self, at: usize) -> &'a [u8] {
        &self.items[at].path.0[self.root.0.len() + usize::from(!self.root.0.is_empty())..]
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name.as_bytes()).copied()
    }

    pub fn kind(&self, name: &str) -> Option<Kind> {
        self.find(name).map(|at| self.items[at].kind)
    }

    /// File systems differ in how they store accents.
    pub fn find_however_composed(&self, name: &str) -> Option<usize> {
        let composed = |at| Some((str::from_utf8(self.name(at)).ok()?.nfc().collect(), at));
        let accented = || (0..self.items.len()).filter(|&at| !self.name(at).is_ascii());
        let names = self.by_composed_name.get_or_init(|| accented().filter_map(composed).collect());
        names.get(&String::from_iter(name.nfc())).copied()
    }

    pub fn is_payload(&self, at: usize) -> bool {
        self.name(at).starts_with(b"data/")
    }

    pub fn about<'r>(&self, name: impl AsRef<[u8]>, report: &'r mut Report) -> Remarks<'r> {
        report.about(self.root.join(name.as_ref()))
    }

    /// `None` if there is no such file, or if it cannot be read, which is a fault.
    pub fn bytes(&self, name: &str, limit_bytes: u64, report: &mut Report) -> Option<Vec<u8>> {
        let item = &self.items[self.find(name)?];
        let read = match item.kind {
            Kind::Folder | Kind::Link => Err("it is not a file".to_owned()),
            _ if item.bytes > limit_bytes => Err(format!("the limit is {} MiB", limit_bytes >> 20)),
            Kind::File => self.store.read(item).map_err(|error| error.to_string()),
        };
        read.map_err(|why| self.about(name, report).fault(None, why)).ok()
    }

    /// Likewise, in the encoding that the bag declares.
    pub fn text(&self, name: &str, limit_bytes: u64, report: &mut Report) -> Option<String> {
        let (bytes, mut about) = (self.bytes(name, limit_bytes, report)?, self.about(name, report));
        let (text, encoding, malformed) = self.encoding.decode(&bytes);
        let is_utf_16 = |encoding: &'static Encoding| !encoding.is_ascii_compatible();
        if encoding != self.encoding && !(is_utf_16(encoding) && is_utf_16(self.encoding)) {
            about.fault(1, format!("it is in {}, not {}", encoding.name(), self.encoding.name()));
        } else if malformed {
            let line = crate::tagfile::lines(&text).find(|(_, line)| line.contains('\u{FFFD}'));
            about.fault(line.map(|(number, _)| number), format!("it is not {}", encoding.name()));
        } else if encoding == UTF_8 && Encoding::for_bom(&bytes).is_some() {
            about.warn(1, "it starts with a byte-order mark, which other tools may refuse");
        }
        Some(text.into_owned())
    }
}
