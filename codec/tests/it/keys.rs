use entail_codec::{
    ArchiveId, Error, SealId,
    keys::{Cursor, KeyTree, Leaf, Role, Secret},
};
use proptest::prelude::*;

pub fn tree() -> KeyTree {
    KeyTree::new(ArchiveId([0xA0; 16]), Secret(std::array::from_fn(|i| i as u8)))
}

fn key(tree: &KeyTree, cursor: &mut Cursor, leaf: Leaf) -> Option<[u8; 32]> {
    cursor.key(tree, leaf, Role::Object, SealId([7; 16])).map(|key| key.0)
}

proptest! {
    #![proptest_config(crate::seeded(32))]

    #[test]
    fn destroying_leaves_kills_them_and_no_others(
        doomed in prop::collection::vec((1..4u64, 0..12u64), 0..8),
    ) {
        let (before, mut after) = (tree(), tree());
        let leaves = |some: &[(u64, u64)]| some.iter().map(|&(prefix, at)| Leaf::new(prefix, at)).collect();
        // Two copies, each of which has heard of half.
        let (mut other, half) = (tree(), doomed.len() / 2);
        after.destroy(&leaves(&doomed[..half]));
        other.destroy(&leaves(&doomed[half..]));
        after.intersect(&other);
        other.destroy(&leaves(&doomed));
        prop_assert_eq!(after.fingerprint(), other.fingerprint());
        prop_assert!(after.lacks_all(&leaves(&doomed)));
        let after = KeyTree::from_bytes(&after.to_bytes()).unwrap();
        let mut cursor = Cursor::default();
        for address in (1..4).flat_map(|prefix| (0..12).map(move |counter| (prefix, counter))) {
            let leaf = Leaf::new(address.0, address.1);
            let fresh = key(&before, &mut Cursor::default(), leaf);
            prop_assert_eq!(key(&after, &mut cursor, leaf), fresh.filter(|_| !doomed.contains(&address)));
        }
    }
}

#[test]
fn a_lease_gives_the_trees_own_keys_and_never_a_leaf_twice() {
    let mut lease = tree().lease(9, 3).unwrap();
    for counter in 0..5 {
        let (leaf, leased) = lease.next_key(Role::Object, SealId([7; 16])).unwrap();
        assert_eq!(leaf, Leaf::new(9, (3 << 32) + counter));
        assert_eq!(Some(leased.0), key(&tree(), &mut Cursor::default(), leaf));
    }
}

#[test]
fn leaves_next_to_a_destroyed_one_are_not_leased() {
    let mut tree = tree();
    tree.destroy(&[Leaf::new(9, 5)].into_iter().collect());
    assert!(tree.lease(9, 0).is_none());
    assert!(tree.lease(9, 1).is_some());
}

#[test]
fn the_signing_key_outlives_everything() {
    let mut bare = tree();
    bare.destroy(&vec![(Leaf::at(0), Leaf::at(u128::MAX))].into());
    assert!(!bare.is_live(Leaf::new(0, 1)));
    assert_eq!(bare.signer().public_key(), tree().signer().public_key());
}

#[test]
fn a_key_file_with_any_byte_changed_is_refused() {
    let file = tree().to_bytes();
    for at in 0..file.len() {
        let mut damaged = file.to_vec();
        damaged[at] ^= 1;
        assert!(KeyTree::from_bytes(&damaged).is_err(), "byte {at}");
    }
    assert_eq!(KeyTree::from_bytes(b"").unwrap_err(), Error::Foreign);
}
