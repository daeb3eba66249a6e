//! The vectors printed in docs/format.md. If one fails, stored archives no longer open.

use entail_codec::{
    block::{Carries, Trailer},
    chunk::{Chunks, Cipher, Compression, Part},
    entry::{Attributes, Content, Entry, EntryPath, Kind, Labels, SealedEntry, Xattr},
    keys::{Cursor, Leaf, Role},
    root::{Anchor, Root, Run},
    stripe::{StrandRange, Stripe},
    volume::{Index, Label, Placed},
    *,
};

use crate::{keys::tree, parity::member};

const TIME: Time = Time { seconds: 1_800_000_000, nanoseconds: 5 };

fn vectors() -> Vec<(&'static str, Vec<u8>)> {
    let (leaf, object) = (Leaf::new(0x0102_0304_0506_0708, 9), SealId([0xB0; 16]));
    let key = |role| Cursor::default().key(&tree(), leaf, role, object).unwrap();
    let chunks = Chunks::whole(5, &[]);
    let mut chunk = [&b"hello"[..], &[0; 16]].concat();
    Cipher::new(&key(Role::Object), object).seal(chunks.get(0), &mut chunk);

    let strand = StrandId([0xC0; 16]);
    let part = Part { leaf, object, strand, offset: 300, chunks };
    let mut labels = Labels::default();
    labels.set("unit", "7");
    let entry = Entry {
        path: EntryPath(b"a/b".into()),
        attributes: Attributes {
            mode: 0o644,
            uid: 1000,
            gid: 100,
            mtime: TIME,
            ctime: None,
            inode: 2,
            device: Some(1),
            xattrs: vec![Xattr { name: b"user.k".into(), value: b"v".into() }],
        },
        labels,
        kind: Kind::File(Content {
            size: 4101,
            sha256: [0x55; 32],
            holes: Vec::from_iter(Some(0..4096)),
            parts: vec![part.clone()],
            ..Content::default()
        }),
    };
    let sealed = SealedEntry::seal(&entry, [0x5A; 16], 7, (leaf, object, &key(Role::Entry)));
    assert_eq!(decode::<SealedEntry>(&sealed).unwrap().open(&key(Role::Entry)).unwrap().1, entry);
    let root = Root {
        id: VersionId([0x11; 16]),
        parent: None,
        merged: None,
        branch: "main".into(),
        note: String::new(),
        changed: true,
        collection: CollectionId([0x22; 16]),
        name: "photos".into(),
        number: 1,
        time: TIME,
        compression: Compression::Zstd { level: 3 },
        next_ordinal: 8,
        files: 1,
        bytes: 4101,
        runs: vec![Run { id: RunId([0x33; 16]), entries: 1, parts: vec![part.clone()] }],
    };

    let label = Label {
        id: LabelId([0xD0; 16]),
        archive: tree().archive(),
        barcode: "E00001L9".into(),
        block_size: Default::default(),
        time: TIME,
    };
    let record = label.to_record();
    assert_eq!(Label::from_record(&record, crc32c(&record)).unwrap(), label);
    let stripe = Stripe {
        id: StripeId([0xE0; 16]),
        code: Default::default(),
        xorbs: vec![vec![StrandRange { strand, range: 300..321 }], vec![]],
        digests: vec![[1; 32], [2; 32], [3; 32]],
        anchors: vec![part],
    };
    let mut block = [&chunk[..], &[0xEE; 128]].concat();
    let carries = Carries::Fragment { stripe: stripe.id, member: 0 };
    let trailer = Trailer { label: label.id, carries, position: 2, index: 0, total_bytes: 21 };
    let length = trailer.finish(&mut block, 21);
    let fragments = vec![Placed { block: 2, member: 0, stripe }];
    let index = Index { previous: None, time: TIME, drive: "HU1234".into(), fragments };

    let xorbs = [Vec::from_iter(0..64), Vec::from_iter(100..140), vec![0xFF; 3]];
    let parity = |target| member("3+2".parse().unwrap(), target, &[0, 1, 2], &xorbs);
    vec![
        ("key file", tree().to_bytes().to_vec()),
        ("object key", key(Role::Object).0.into()),
        ("entry key", key(Role::Entry).0.into()),
        ("chunk", chunk),
        ("entry", encode(&entry)),
        ("sealed entry", sealed),
        ("root anchor", encode(&Anchor::Root(root))),
        ("parity 0", parity(3)),
        ("parity 1", parity(4)),
        ("block", block[..length].into()),
        ("label start", record[..72].into()),
        ("label trailer", record[4032..].into()),
        ("index", encode(&index)),
    ]
}

#[test]
fn the_specification_prints_what_the_codec_writes() {
    let mut listing = String::new();
    for (name, bytes) in vectors() {
        for (row, bytes) in bytes.chunks(32).enumerate() {
            listing += &format!("{:14}{}\n", if row == 0 { name } else { "" }, hex::encode(bytes));
        }
    }
    let specification = include_str!("../../../docs/format.md");
    assert!(specification.contains(&listing), "docs/format.md has other vectors than:\n{listing}");
}
