//! The members of an extract, and the entries and leaves that they stand for.

use std::{ops::Range, sync::Arc};

use entail_api::{
    Result,
    certificate::{CutMember, Present},
    failed,
};
use entail_codec::{
    CutId, RunId, SealId,
    entry::{Entry, EntryPath, Kind, Salt},
    order::Hash,
    root::Run,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    Store,
    agent::coverage::Tally,
    catalogue::{Db, Stored},
    records::Pointer,
    runs::{Held, Picker},
    store::damaged,
};

/// A page's number is that of its first member.
pub const PAGE_MEMBERS: usize = 1024;

/// An entry of a cut, or some of its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spot {
    /// Positions: in the cut, in that version's runs, and in that run.
    pub version: u16,
    pub run: u16,
    pub start: u64,
    pub span: Option<Box<Span>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    pub bytes: Range<u64>,
    /// Their SHA-256, under a mask that dies with the entry's key.
    pub masked: [u8; 32],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub spot: Spot,
    pub leaf: Hash,
}

/// Masks a span's digest, or unmasks it.
pub fn mask(digest: [u8; 32], salt: &Salt, bytes: &Range<u64>) -> [u8; 32] {
    let Hash(mask) = Hash::of(&("entail span", salt, bytes));
    std::array::from_fn(|at| digest[at] ^ mask[at])
}

/// The versions of a cut.
#[derive(Clone)]
pub struct Components {
    pub cut: CutId,
    pub members: Arc<[CutMember]>,
    pub versions: Arc<[Stored]>,
    /// With several versions, each one's paths go below a folder of its own.
    folders: Arc<[EntryPath]>,
}

pub fn folder(member: &CutMember) -> EntryPath {
    let name = member.collection.replace('%', "%25").replace('/', "%2F");
    EntryPath(format!("{name}@{}", member.version).into_bytes())
}

impl Components {
    pub fn load(store: &Store, cut: CutId, members: &[CutMember]) -> Result<Self> {
        let load = |CutMember { collection, version, id }: &CutMember| {
            let found = store
                .catalogue
                .db()
                .pointed_to(collection, Pointer { id: *id, number: *version })?;
            found.ok_or_else(|| {
                failed(format!(
                    "the catalogue does not have {collection}@{version}, which the cut names"
                ))
            })
        };
        let folder = |member| if members.len() > 1 { folder(member) } else { EntryPath::default() };
        Ok(Self {
            cut,
            members: members.into(),
            versions: members.iter().map(load).collect::<Result<_>>()?,
            folders: members.iter().map(folder).collect(),
        })
    }

    /// In order, and each once.
    pub fn collections(&self) -> Vec<String> {
        self.versions.iter().map(|version| version.root.name.clone()).sorted().dedup().collect()
    }

    pub fn run(&self, spot: &Spot) -> Result<RunId> {
        let run = self
            .versions
            .get(usize::from(spot.version))
            .and_then(|v| v.root.runs.get(usize::from(spot.run)));
        run.map(|run| run.id).ok_or_else(|| failed("an extract names a run that its version lacks"))
    }

    /// `None` if it has been withdrawn.
    pub fn open(&self, picker: &mut Picker, spot: &Spot) -> Result<Option<Held>> {
        picker.at(self.run(spot)?, spot.start)
    }

    /// Returns its collection.
    pub fn count(&self, spot: &Spot, held: &Held, tally: &mut Tally) -> &str {
        let collection = &self.versions[usize::from(spot.version)].root.name;
        tally.add(collection, held, spot.span.as_ref().map(|span| span.bytes.clone()));
        collection
    }

    pub fn path(&self, spot: &Spot, path: &EntryPath) -> EntryPath {
        let mut path = self.folders[usize::from(spot.version)].join(&path.0);
        path.0.extend(
            spot.span
                .iter()
                .flat_map(|span| format!("@{}-{}", span.bytes.start, span.bytes.end).into_bytes()),
        );
        path
    }

    /// As a recall of the extract gets it.
    pub fn entry(&self, spot: &Spot, Held { mut entry, salt, .. }: Held) -> Entry {
        entry.path = self.path(spot, &entry.path);
        if let (Some(span), Kind::File(content)) = (&spot.span, &mut entry.kind) {
            *content = content.span(span.bytes.clone());
            (content.sha256, entry.attributes.device) =
                (mask(span.masked, &salt, &span.bytes), None);
        }
        entry
    }

    pub fn leaf(&self, spot: &Spot, held: Held) -> (Entry, Present) {
        let Hash(salt) = Hash::of(&(
            "entail leaf",
            held.salt,
            self.cut,
            spot.span.as_ref().map(|span| &span.bytes),
        ));
        let entry = self.entry(spot, held);
        let (size, sha256) = match &entry.kind {
            Kind::Symlink(target) => (target.len() as u64, Sha256::digest(target).into()),
            _ => entry.content().map(|content| (content.size, content.sha256)).unwrap_or_default(),
        };
        let (symlink, salt) =
            (entry.content().is_none(), SealId(*salt.first_chunk().expect("it has 32")));
        let present =
            Present { path: entry.path.to_string(), symlink, size, sha256: Hash(sha256), salt };
        (entry, present)
    }
}

/// `bytes` are lists of members, end to end, as they are on tape.
pub fn save_members(db: &mut Db<'_>, run: RunId, mut bytes: &[u8]) -> Result<()> {
    db.delete_run(run)?;
    let mut first = 0;
    while !bytes.is_empty() {
        let (page, count) =
            (bytes, entail_codec::take::<Vec<Member>>(&mut bytes).map_err(damaged)?.len());
        db.add_page(run, first, &page[..page.len() - bytes.len()])?;
        first += count as i64;
    }
    Ok(())
}

pub struct Members {
    store: Arc<Store>,
    run: RunId,
    /// The numbers of those that are still to come.
    left: Range<u64>,
    page: std::iter::Skip<std::vec::IntoIter<Member>>,
}

impl Members {
    pub fn new(store: &Arc<Store>, run: &Run, skip: u64) -> Self {
        #[expect(clippy::iter_skip_zero, reason = "it gives the type")]
        let page = Vec::new().into_iter().skip(0);
        Self { store: store.clone(), run: run.id, left: skip..run.entries, page }
    }

    fn load(&mut self, number: u64) -> Result<Member> {
        let (first, bytes) =
            self.store.catalogue.db().page_at(self.run, number as i64)?.unwrap_or_default();
        let members: Vec<Member> = entail_codec::decode(&bytes).unwrap_or_default();
        self.page = members.into_iter().skip((number - first as u64) as usize);
        self.page
            .next()
            .ok_or_else(|| failed("the catalogue has lost some of an extract's members"))
    }
}

impl Iterator for Members {
    type Item = Result<Member>;

    fn next(&mut self) -> Option<Result<Member>> {
        let number = self.left.next()?;
        Some(self.page.next().map_or_else(|| self.load(number), Ok))
    }
}
