//! Cartridges describe themselves: this reads them with the codec and the key file alone.

use std::collections::BTreeMap;

use entail_codec::{
    Digester, StrandId,
    block::Carries,
    chunk::{Cipher, Part},
    crc32c, decode,
    keys::{Cursor, KeyTree, Role},
    root::Anchor,
    volume::{Index, Label, Placed},
};

use crate::{rig::Rig, tape::Tape};

/// Sealed bytes, by where they start.
type Strands = BTreeMap<(StrandId, u64), Vec<u8>>;

/// Follows the chain of indexes back from the last, and checks each fragment against it.
fn fragments(rig: &Rig, tape: &Tape) -> Vec<(Placed, Vec<u8>)> {
    let starts = tape.trailers().filter(|t| t.carries == Carries::Index && t.index == 0);
    let (mut next, mut found) = (starts.last().map(|trailer| trailer.position), Vec::new());
    while let Some(block) = next {
        let index: Index = decode(&tape.payload(rig, block)).unwrap();
        assert!(rig.serials().contains(&index.drive));
        for placed in index.fragments {
            let (Placed { block, member, stripe }, mut digester) = (&placed, Digester::default());
            let bytes = tape.payload(rig, *block);
            digester.update(&bytes);
            assert_eq!(
                tape.trailer(*block).carries,
                Carries::Fragment { stripe: stripe.id, member: *member }
            );
            assert_eq!(bytes.len() as u32, stripe.member_bytes((*member).into()));
            assert_eq!(digester.finish(), stripe.digests[usize::from(*member)]);
            found.push((placed, bytes));
        }
        next = index.previous;
    }
    found
}

fn open(keys: &KeyTree, strands: &Strands, part: &Part) -> Vec<u8> {
    let pieces = strands.range((part.strand, 0)..=(part.strand, u64::MAX));
    let mut strand: Vec<u8> = pieces.flat_map(|(_, bytes)| bytes.clone()).collect();
    let key = Cursor::default().key(keys, part.leaf, Role::Object, part.object).unwrap();
    let (cipher, mut rest) = (Cipher::new(&key, part.object), &mut strand[part.offset as usize..]);
    let mut plain = Vec::new();
    for chunk in part.chunks.iter() {
        let sealed = rest.split_off_mut(..chunk.sealed_bytes()).unwrap();
        plain.extend_from_slice(cipher.open(chunk, sealed).unwrap());
    }
    plain
}

#[test]
fn the_indexes_describe_every_stripe_and_point_to_the_roots() {
    let rig = Rig::with(|_, spec| spec.cartridge_bytes = Some(8 << 20));
    ["a", "b", "c"].into_iter().for_each(|folder| rig.archive_sample(folder));
    let (mut stripes, mut strands) = (BTreeMap::new(), Strands::new());
    for barcode in rig.used() {
        let tape = Tape::read(&rig, &barcode.0);
        let label = Label::from_record(&tape.records[0], crc32c(&tape.records[0])).unwrap();
        assert_eq!((&label.barcode, label.archive), (&barcode.0, rig.home.store.archive()));
        assert!(tape.trailers().all(|trailer| trailer.label == label.id));
        for (Placed { member, stripe, .. }, bytes) in fragments(&rig, &tape) {
            let mut rest = &bytes[..];
            for piece in stripe.xorbs.get(usize::from(member)).into_iter().flatten() {
                let sealed = rest.split_off(..(piece.range.end - piece.range.start) as usize);
                strands.insert((piece.strand, piece.range.start), sealed.unwrap().to_vec());
            }
            let (first, members) = stripes.entry(stripe.id).or_insert((stripe.clone(), Vec::new()));
            assert_eq!(*first, stripe, "every member has the whole descriptor");
            members.push(usize::from(member));
        }
    }
    let keys = rig.home.store.keyring.tree().unwrap();
    let mut versions = Vec::new();
    for (stripe, mut members) in stripes.into_values() {
        members.sort();
        assert_eq!(
            members,
            Vec::from_iter((0..3).filter(|&member| stripe.member_bytes(member) > 0))
        );
        for part in &stripe.anchors {
            let Ok(Anchor::Root(root)) = decode(&open(&keys, &strands, part)) else {
                panic!("{part:?}")
            };
            let mut parts = root.runs.iter().flat_map(|run| &run.parts);
            assert!(parts.all(|part| !open(&keys, &strands, part).is_empty()));
            versions.push((root.number, root.files, root.runs.len()));
        }
    }
    versions.sort();
    assert_eq!(versions, [(1, 5, 1), (2, 10, 2), (3, 15, 3)]);
}
