//! Coverage: the union of what a Purpose has seen, and how often it has asked about each file.
//!
//! A leaf is a path's ordinal in its collection. A consent unit is a number, whose name is sealed under
//! the key of one of its own files, so that it goes when that is withdrawn.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use entail_api::{
    Error, Result,
    verbs::{Caps, Extent},
};
use entail_codec::{
    SealId,
    entry::{Label, SealedEntry},
    keys::{Cursor, Leaf, Role},
    order::Hash,
};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize, de::Error as _};

use super::{Book, Principal, Rules};
use crate::{Shared, Store, runs::Held, store::damaged};

/// A span's bytes are counted in blocks of this many.
const BLOCK_BYTES: u64 = 1 << 20;

#[derive(Clone, Default, PartialEq)]
pub struct Bitmap(pub RoaringTreemap);

impl Serialize for Bitmap {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (mut compact, mut bytes) = (self.0.clone(), Vec::new());
        compact.optimize();
        compact.serialize_into(&mut bytes).expect("a vector takes any bytes");
        to.serialize_str(&STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Bitmap {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(from)?).map_err(D::Error::custom)?;
        RoaringTreemap::deserialize_from(&bytes[..]).map(Self).map_err(D::Error::custom)
    }
}

/// A collection and a unit's name, sealed.
#[derive(Serialize, Deserialize)]
pub struct Unit(#[serde(with = "hex")] Vec<u8>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Seen {
    pub extent: Extent,
    units: Bitmap,
    collections: BTreeMap<String, Marks>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Marks {
    leaves: Bitmap,
    /// The files and blocks whose bytes have been counted.
    weighed: Bitmap,
    /// Those that at least 1, 2, 3... questions have counted.
    asked: Vec<Bitmap>,
}

#[derive(Clone, Copy)]
struct Counted {
    ordinal: u64,
    size: u64,
    /// In the tally's units, from 1.
    unit: u32,
    collection: u16,
}

/// Files, in the order in which they were met.
#[derive(Default)]
pub struct Tally {
    collections: Vec<String>,
    files: Vec<Counted>,
    spans: HashMap<usize, Range<u64>>,
    /// For each collection, by name.
    numbers: Vec<HashMap<String, u32>>,
    /// Each with the key of one of its files.
    units: Vec<(u16, String, Leaf)>,
}

/// What seeing some files would add to an empty coverage.
#[derive(Clone, Default)]
pub struct Claim {
    units: RoaringTreemap,
    collections: BTreeMap<String, Share>,
}

#[derive(Clone, Default)]
struct Share {
    leaves: RoaringTreemap,
    weighed: RoaringTreemap,
    /// The bytes of each of those, in order.
    weights: Vec<(u64, u64)>,
    bytes: u64,
}

impl Tally {
    /// Returns a number that is the same for the files of one subject: their unit, or else the file itself.
    pub fn add(&mut self, collection: &str, held: &Held, span: Option<Range<u64>>) -> u64 {
        let at = self.collections.iter().position(|own| own == collection).unwrap_or_else(|| {
            self.collections.push(collection.to_owned());
            self.numbers.push(HashMap::new());
            self.numbers.len() - 1
        });
        let unit = held.entry.labels.get(Label::Unit).map_or(0, |name| {
            self.numbers[at].get(name).copied().unwrap_or_else(|| {
                self.units.push((at as u16, name.to_owned(), held.leaf));
                *self.numbers[at].entry(name.to_owned()).or_insert(self.units.len() as u32)
            })
        });
        self.spans.extend(span.map(|span| (self.files.len(), span)));
        let size = held.entry.content().map_or(0, |content| content.size);
        let file = *self.files.push_mut(Counted {
            ordinal: held.ordinal,
            size,
            unit,
            collection: at as u16,
        });
        Self::subject(&file)
    }

    fn subject(file: &Counted) -> u64 {
        if file.unit > 0 {
            file.unit.into()
        } else {
            u64::from(file.collection + 1) << 48 | file.ordinal
        }
    }

    pub fn len(&self) -> usize {
        self.files.len()
    }

    /// Whether it is about at least so many subjects.
    pub fn has_subjects(&self, least: u64) -> bool {
        itertools::Itertools::unique(self.files.iter().map(Self::subject))
            .take(least as usize)
            .count() as u64
            == least
    }

    pub fn bytes(&self) -> u64 {
        (0..self.len()).flat_map(|at| self.weights(at)).map(|(_, bytes)| bytes).sum()
    }

    /// The whole file, or each block of a span.
    fn weights(&self, at: usize) -> impl Iterator<Item = (u64, u64)> {
        let (Counted { ordinal, size, .. }, span) = (self.files[at], self.spans.get(&at));
        let blocks = span
            .into_iter()
            .flat_map(|span| span.start / BLOCK_BYTES..span.end.div_ceil(BLOCK_BYTES));
        let block = move |number: u64| {
            (1 << 63 | ordinal << 27 | number, (size - number * BLOCK_BYTES).min(BLOCK_BYTES))
        };
        blocks.map(block).chain(span.is_none().then_some((ordinal, size)))
    }

    /// The archive's number for each of its own units.
    fn number_units(&self, store: &Store, book: &mut Book) -> Result<Vec<u64>> {
        if self.units.is_empty() {
            return Ok(Vec::new());
        }
        let (tree, mut cursor) = (store.keys()?, Cursor::default());
        let mut numbers =
            book.unit_numbers.take().filter(|(own, _)| Arc::ptr_eq(own, &tree)).map(|(_, all)| all);
        if numbers.is_none() {
            let numbers = numbers.insert(HashMap::new());
            for Unit(bytes) in book.units.all()?.values() {
                let sealed: SealedEntry<'_> = entail_codec::decode(bytes).map_err(damaged)?;
                let key = cursor.key(&tree, sealed.leaf, Role::Entry, sealed.id);
                let name = key.map(|key| sealed.open_as(&key)).transpose().map_err(damaged)?;
                numbers.extend(name.map(|name| (name, sealed.ordinal)));
            }
        }
        let (mut numbers, mut own) = (numbers.unwrap_or_default(), Vec::new());
        for (collection, name, leaf) in &self.units {
            let name = (self.collections[usize::from(*collection)].clone(), name.clone());
            let next = book.units.all()?.len() as u64;
            own.push(numbers.get(&name).copied().unwrap_or_else(|| {
                let id = SealId(rand::random());
                let key = cursor.key(&tree, *leaf, Role::Entry, id);
                let sealed = key
                    .map(|key| SealedEntry::seal(&name, rand::random(), next, (*leaf, id, &key)));
                // If it has just been withdrawn, its number is still taken.
                let nothing = || {
                    entail_codec::encode(&SealedEntry {
                        leaf: *leaf,
                        id,
                        ordinal: next,
                        sealed: &[],
                    })
                };
                book.units.put(&format!("{next:012x}"), Unit(sealed.unwrap_or_else(nothing)));
                *numbers.entry(name).or_insert(next)
            }));
        }
        book.unit_numbers = Some((tree, numbers));
        Ok(own)
    }

    pub fn claim(&self, shared: &Shared) -> Result<Claim> {
        let numbers = self.number_units(&shared.store, &mut shared.agency.ledger.book())?;
        let mut shares = vec![Share::default(); self.collections.len()];
        for (at, file) in self.files.iter().enumerate() {
            let share = &mut shares[usize::from(file.collection)];
            share.leaves.insert(file.ordinal);
            share.weights.extend(self.weights(at));
        }
        shares.iter_mut().for_each(Share::weigh);
        Ok(Claim {
            units: numbers.into_iter().collect(),
            collections: self.collections.iter().cloned().zip(shares).collect(),
        })
    }

    /// How many of its first files fit in what the caps leave.
    pub fn fitting(&self, shared: &Shared, principal: &Principal) -> Result<usize> {
        let mut book = shared.agency.ledger.book();
        let numbers = self.number_units(&shared.store, &mut book)?;
        let mut seen = book.seen.get(&principal.purpose)?.cloned().unwrap_or_default();
        drop(book);
        let mut marks = Vec::from_iter(
            self.collections.iter().map(|name| seen.collections.remove(name).unwrap_or_default()),
        );
        let overflows = |(at, file): (usize, &Counted)| {
            let (marks, before) = (&mut marks[usize::from(file.collection)], seen.extent);
            let Extent { leaves, bytes, units } = &mut seen.extent;
            *leaves += u64::from(marks.leaves.0.insert(file.ordinal));
            if principal.caps.max_bytes.is_some() {
                *bytes += self
                    .weights(at)
                    .filter(|(key, _)| marks.weighed.0.insert(*key))
                    .map(|(_, own)| own)
                    .sum::<u64>();
            }
            *units +=
                u64::from(file.unit > 0 && seen.units.0.insert(numbers[file.unit as usize - 1]));
            excess(before, seen.extent, &principal.caps).is_some()
        };
        Ok(self.files.iter().enumerate().position(overflows).unwrap_or(self.len()))
    }
}

impl Share {
    fn weigh(&mut self) {
        // Of two versions of a path, the larger counts.
        self.weights.sort_unstable_by_key(|&(key, bytes)| (key, !bytes));
        self.weights.dedup_by_key(|(key, _)| *key);
        let keys = self.weights.iter().map(|&(key, _)| key);
        self.weighed = RoaringTreemap::from_sorted_iter(keys).expect("they have just been sorted");
        self.bytes = self.weights.iter().map(|(_, bytes)| bytes).sum();
    }

    /// Unless it is to be `exact`, it may be too high.
    fn new_bytes(&self, weighed: &RoaringTreemap, exact: bool) -> u64 {
        match self.weighed.intersection_len(weighed) {
            all if all == self.weighed.len() => 0,
            some if some == 0 || !exact => self.bytes,
            _ => {
                let mut weights = self.weights.iter();
                let new = (&self.weighed - weighed).into_iter();
                new.filter_map(|key| weights.find(|(own, _)| *own == key))
                    .map(|(_, bytes)| bytes)
                    .sum()
            }
        }
    }
}

impl Claim {
    pub fn absorb(&mut self, other: &Self) {
        self.units |= &other.units;
        for (name, more) in &other.collections {
            let share = self.collections.entry(name.clone()).or_default();
            share.leaves |= &more.leaves;
            share.weights.extend(&more.weights);
            share.weigh();
        }
    }

    /// The same for the same files. It names none of them.
    pub fn fingerprint(&self) -> Hash {
        let shares =
            self.collections.iter().map(|(name, share)| (name, Bitmap(share.leaves.clone())));
        Hash::of(&Vec::from_iter(shares))
    }
}

impl Seen {
    pub fn has(&self, collection: &str, ordinal: u64) -> bool {
        self.collections.get(collection).is_some_and(|marks| marks.leaves.0.contains(ordinal))
    }

    fn with(&self, claim: &Claim, exact: bool) -> Extent {
        let (mut extent, nothing) = (self.extent, Marks::default());
        extent.units += claim.units.difference_len(&self.units.0);
        for (name, share) in &claim.collections {
            let marks = self.collections.get(name).unwrap_or(&nothing);
            extent.leaves += share.leaves.difference_len(&marks.leaves.0);
            extent.bytes += share.new_bytes(&marks.weighed.0, exact);
        }
        extent
    }
}

/// The first measure that grows past its cap: its name, and the cap.
fn excess(before: Extent, after: Extent, caps: &Caps) -> Option<(&'static str, u64)> {
    let measures = [
        ("leaves", before.leaves, after.leaves, caps.max_leaves),
        ("units", before.units, after.units, caps.max_units),
        ("bytes", before.bytes, after.bytes, caps.max_bytes),
    ];
    let past = |(name, before, after, cap): (_, u64, u64, Option<u64>)| {
        cap.filter(|&cap| after > cap && after > before).map(|cap| (name, cap))
    };
    measures.into_iter().find_map(past)
}

impl Rules {
    /// What has been seen. Whoever may list it gains nothing from the exact figure.
    pub fn shown(&self, seen: Extent) -> Extent {
        if self.compute_only { self.blurred(seen) } else { seen }
    }

    fn blurred(&self, Extent { leaves, bytes, units }: Extent) -> Extent {
        Extent { leaves: self.blur(leaves), bytes: self.blur_bytes(bytes), units: self.blur(units) }
    }
}

impl Book {
    pub fn check_coverage(
        &mut self,
        principal: &Principal,
        rules: &Rules,
        claim: &Claim,
    ) -> Result<()> {
        let nothing = Seen::default();
        let seen = self.seen.get(&principal.purpose)?.unwrap_or(&nothing);
        let (before, mut after) = (seen.extent, seen.with(claim, false));
        if excess(before, after, &principal.caps).is_some_and(|(name, _)| name == "bytes") {
            after = seen.with(claim, true);
        }
        let Some((name, cap)) = excess(before, after, &principal.caps) else { return Ok(()) };
        let more = Extent {
            leaves: after.leaves - before.leaves,
            bytes: after.bytes - before.bytes,
            units: after.units - before.units,
        };
        let pick = |extent: Extent| match name {
            "leaves" => extent.leaves,
            "units" => extent.units,
            _ => extent.bytes,
        };
        let (covered, new) = (pick(rules.shown(before)), pick(rules.blurred(more)));
        let message = format!(
            "the Purpose has covered {covered} {name}, this would add up to {new}, and its cap is {cap}"
        );
        let figures = [("covered", covered), ("new", new), ("cap", cap)]
            .map(|(what, n)| (format!("{name}_{what}"), n));
        Err(Error::refused(
            "COVERAGE",
            message,
            &figures.each_ref().map(|(what, n)| (what.as_str(), *n)),
        ))
    }

    /// It must have been checked, under the same lock.
    pub fn cover(&mut self, principal: &Principal, claim: &Claim) -> Result<()> {
        let nothing = Seen::default();
        let seen = self.seen.get(&principal.purpose)?.unwrap_or(&nothing);
        let extent = seen.with(claim, true);
        if extent != seen.extent && !principal.is_owner() {
            let seen = self.seen.edit_or_default(&principal.purpose)?;
            seen.extent = extent;
            seen.units.0 |= &claim.units;
            for (name, share) in &claim.collections {
                let marks = seen.collections.entry(name.clone()).or_default();
                marks.leaves.0 |= &share.leaves;
                marks.weighed.0 |= &share.weighed;
            }
        }
        Ok(())
    }

    pub fn charge(&mut self, principal: &Principal, rules: &Rules, claim: &Claim) -> Result<()> {
        self.check_coverage(principal, rules, claim).and_then(|()| self.cover(principal, claim))
    }

    /// Counts a question against each of its files, unless it has been asked before.
    pub fn charge_question(
        &mut self,
        principal: &Principal,
        question: &str,
        claim: &Claim,
    ) -> Result<()> {
        let Some(cap) = principal.caps.max_questions.map(usize::from) else { return Ok(()) };
        let name = super::id_for("q", &(&principal.purpose, question, claim.fingerprint()));
        if self.questions.get(&name)?.is_some() {
            return Ok(());
        }
        let seen = self.seen.edit_or_default(&principal.purpose)?;
        let spent = |(name, share): (&String, &Share)| {
            let last =
                seen.collections.get(name).and_then(|marks| marks.asked.get(cap.checked_sub(1)?));
            cap == 0 || last.is_some_and(|last| !last.0.is_disjoint(&share.leaves))
        };
        if claim.collections.iter().any(spent) {
            let message = format!(
                "some of these files have been counted by {cap} different questions, which is the Purpose's cap; those can be asked again"
            );
            return Err(Error::refused("DIFFERENCING", message, &[("questions_cap", cap as u64)]));
        }
        for (name, share) in &claim.collections {
            let (asked, mut carry) = (
                &mut seen.collections.entry(name.clone()).or_default().asked,
                share.leaves.clone(),
            );
            for Bitmap(layer) in asked.iter_mut() {
                let again = &carry & &*layer;
                *layer |= std::mem::replace(&mut carry, again);
            }
            asked.extend((!carry.is_empty()).then_some(Bitmap(carry)));
        }
        self.questions.put(&name, ());
        Ok(())
    }
}
