//! What is read from a cartridge.

use std::hint::black_box;

use entail_codec::{chunk::Part, crc32c, decode, encode};

use crate::{Seeds, forms::*, sample};

/// With its last four bytes made the checksum of the rest.
fn checksummed(record: &[u8]) -> Option<Vec<u8>> {
    let (body, _) = record.split_last_chunk::<4>()?;
    Some([body, &crc32c(body).to_le_bytes()].concat())
}

fn use_part(part: &Part) {
    if part.is_sound() {
        let (plain_bytes, mut whole) = (part.chunks.plain_bytes(), part.touching(0..1));
        whole.join(&part.touching(plain_bytes / 2..plain_bytes));
        black_box((part.strand_range(), whole.chunks.take_within(70_000)));
    }
}

pub mod trailer {
    use entail_codec::block::{Carries, Trailer};

    use super::*;

    pub fn seeds() -> Seeds {
        let fragment = Carries::Fragment { stripe: sample::stripe_plan().stripe.id, member: 1 };
        let block = |carries| {
            let (label, mut record) = (sample::label().id, vec![1; 128]);
            Trailer { label, carries, position: 9, index: 0, total_bytes: 5 }
                .finish(&mut record, 5);
            record
        };
        [Carries::Label, Carries::Index, fragment].map(block).into()
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let record = checksummed(bytes)?;
        let (trailer, mut again) = (Trailer::parse(&record, crc32c(&record)).ok()?, [0; 64]);
        trailer.finish(&mut again, 0);
        assert_eq!(Trailer::parse(&again, crc32c(&again)), Ok(trailer));
        Some(())
    }
}

pub mod label {
    use entail_codec::volume::Label;

    use super::*;

    pub fn seeds() -> Seeds {
        vec![sample::label().to_record()]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let record = checksummed(bytes)?;
        black_box(Label::from_record(&record, crc32c(&record)).ok()?.block_size.blocks(u32::MAX));
        Some(())
    }
}

pub mod index {
    use entail_codec::{block::BlockSize, volume::Index};

    use super::*;

    pub fn seeds() -> Seeds {
        vec![encode(&sample::index())]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        for placed in postcard::<Index>(bytes)?.fragments.iter().filter(|it| it.is_sound()) {
            black_box(
                BlockSize::default().blocks(placed.stripe.member_bytes(placed.member.into())),
            );
            placed.stripe.anchors.iter().for_each(use_part);
        }
        Some(())
    }
}

pub mod anchor {
    use entail_codec::{
        CollectionId, VersionId,
        chunk::Compression,
        root::{Anchor, Root},
    };

    use super::*;

    pub fn seeds() -> Seeds {
        let root = Root {
            id: VersionId([1; 16]),
            parent: Some((VersionId([2; 16]), 1)),
            merged: Some(2),
            collection: CollectionId([3; 16]),
            name: "scans".into(),
            branch: "retouch".into(),
            number: 3,
            time: sample::TIME,
            note: "as scanned".into(),
            compression: Compression::Zstd { level: 1 },
            next_ordinal: 4,
            files: 3,
            bytes: 150_000,
            runs: vec![sample::run()],
            changed: true,
        };
        let records = Anchor::Records { collection: "scans".into(), parts: vec![sample::part()] };
        vec![encode(&Anchor::Root(root)), encode(&records)]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        match postcard(bytes)? {
            Anchor::Root(root) => root.runs.iter().flat_map(|run| &run.parts).for_each(use_part),
            Anchor::Records { parts, .. } => parts.iter().for_each(use_part),
        }
        Some(())
    }
}

pub mod sealed_entry {
    use entail_codec::{
        entry::SealedEntry,
        keys::{Cursor, Role},
    };

    use super::*;

    pub fn seeds() -> Seeds {
        let (leaf, id) = (sample::leaf(), sample::OBJECT);
        let key = Cursor::default().key(&sample::tree(), leaf, Role::Entry, id).expect("it lives");
        sample::entries()
            .map(|entry| SealedEntry::seal(&entry, [1; 16], 7, (leaf, id, &key)))
            .into()
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let sealed: SealedEntry<'_> = decode(bytes).ok()?;
        let key = Cursor::default().key(&sample::tree(), sealed.leaf, Role::Entry, sealed.id)?;
        let (_, entry) = sealed.open(&key).ok()?;
        assert!(sample::entries().contains(&entry), "an altered entry has opened");
        Some(())
    }
}

pub mod entry {
    use entail_api::Want;
    use entail_codec::entry::{Entry, Escaped, unescape};

    use super::*;

    pub fn seeds() -> Seeds {
        sample::entries().iter().map(encode).collect()
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let entry = postcard(bytes).filter(Entry::is_sound)?;
        assert_eq!(unescape(&Escaped(&entry.path.0).to_string()).as_ref(), Ok(&entry.path.0));
        black_box((entry.path.split(), Want::of(0, &entry)));
        if let Some(content) = entry.content() {
            content.parts.iter().for_each(use_part);
            black_box((content.data_bytes(), content.probes(entry.labels.get("unit")).count()));
            assert!(content.span(content.size / 3..content.size).is_sound());
        }
        Some(())
    }
}

pub mod members {
    use entail_codec::order::Hash;
    use entail_planner::{Member, Span, Spot};

    use super::*;

    pub fn seeds() -> Seeds {
        let member = |span| Member {
            spot: Spot { version: 0, run: 1, start: 90, span },
            leaf: Hash([1; 32]),
        };
        vec![encode(&vec![
            member(None),
            member(Some(Span { bytes: 5..9, masked: [2; 32] }.into())),
        ])]
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        postcard::<Vec<Member>>(bytes).map(drop)
    }
}

pub mod records {
    use entail_api::Policy;
    use entail_planner::{Kind, Record, records::*};
    use jiff::Timestamp;

    use super::*;

    fn seed(body: impl Kind) -> Vec<u8> {
        to_json(&[Record::new("scans", "name", Some(&body)).expect("it is plain data")])
    }

    pub fn seeds() -> Seeds {
        let (now, certificate, signed) = (Timestamp::now(), sample::certificate(), sample::order());
        let pointer = Pointer { id: certificate.statement.versions[0].id, number: 1 };
        let splits = vec!["train=a/b".parse().expect("it is a split")];
        vec![
            seed(Policy { splits, pool: vec!["E0*".into()], ..Policy::default() }),
            seed(BranchRecord { from: Some(pointer), floor: 2 }),
            seed(TagRecord(pointer)),
            seed(ExpiryRecord(now)),
            seed(OrderRecord {
                files: signed.order.terms.leaves.clone(),
                signed,
                leased_until: now,
            }),
            seed(ExtractRecord {
                statement: certificate.statement,
                signature: certificate.signature,
                selection: sealed_entry::seeds().remove(0),
                members: sample::run(),
                frozen: now,
                pinned_until: Some(now),
            }),
        ]
    }

    fn read(record: &Record) -> Option<()> {
        macro_rules! read_as {
            ($($kind:ty),*) => {$(record.read::<$kind>().ok()?;)*};
        }
        read_as!(BranchRecord, LeaseRecord, TagRecord, NoteRecord, HoldRecord, ExpiryRecord);
        read_as!(LitterRecord, AdoptionRecord, CutRecord, ReleaseRecord);
        black_box(record.read::<Policy>().ok()?.map(|it| it.split_of(&sample::entries()[0])));
        black_box(record.read::<ExtractRecord>().ok()?.map(|it| it.statement.citation()));
        if let Some(OrderRecord { signed, files, .. }) = record.read().ok()? {
            let (mut tree, leaves) = (sample::tree(), &signed.order.terms.leaves);
            black_box((signed.is_signed_by(tree.signer().public_key()), leaves.minus(&files)));
            tree.destroy(leaves);
            black_box(tree.signer());
        }
        Some(())
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        json::<Vec<Record>>(bytes)?.iter().try_for_each(read)
    }
}

/// The chunk's plain length less one, in two bytes, and then what is stored.
pub mod zstd_chunk {
    use entail_codec::chunk::{Packer, Unpacker};

    use super::*;

    pub fn seeds() -> Seeds {
        let packed = |(level, lines): (u8, u32)| {
            let plain = String::from_iter((0..lines).map(|n| format!("line {}\n", n * n % 977)));
            let mut stored = vec![0; plain.len()];
            let stored_bytes = Packer::new(level).pack(plain.as_bytes(), &mut stored);
            [&(plain.len() as u16 - 1).to_le_bytes(), &stored[..stored_bytes.into()]].concat()
        };
        [(1, 40), (19, 7000)].map(packed).into()
    }

    pub fn run(bytes: &[u8]) -> Option<()> {
        let (length, stored) = bytes.split_first_chunk()?;
        let mut plain = vec![0; usize::from(u16::from_le_bytes(*length)) + 1];
        Unpacker::default().unpack(stored, &mut plain).ok()
    }
}
