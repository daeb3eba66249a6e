//! Proof that someone holds a fragment: a piece of it, and the way from there to its digest.
//!
//! BLAKE3 is a tree of hashes, so the digest that the catalogue already has is all that a verifier
//! needs. It takes no key, and works for parity too.

use std::ops::Range;

use blake3::hazmat::{
    ChainingValue, HasherExt, Mode, left_subtree_len, merge_subtrees_non_root, merge_subtrees_root,
};
use serde::{Deserialize, Serialize};

use crate::{Digest, order::Hash};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Possession {
    /// The KiB that has the byte which was asked for.
    #[serde(with = "hex")]
    #[schema(value_type = String)]
    pub piece: Vec<u8>,
    /// From the root down.
    pub siblings: Vec<Hash>,
}

/// The subtrees beside the way down to a byte, and the piece at which that ends.
fn descend(length: usize, byte: usize) -> (Vec<Range<usize>>, Range<usize>) {
    let (mut siblings, mut own) = (Vec::new(), 0..length);
    while own.len() > blake3::CHUNK_LEN {
        let middle = own.start + left_subtree_len(own.len() as u64) as usize;
        let (left, right) = (own.start..middle, middle..own.end);
        let other;
        (own, other) = if byte < middle { (left, right) } else { (right, left) };
        siblings.push(other);
    }
    (siblings, own)
}

fn subtree(offset: usize, bytes: &[u8]) -> ChainingValue {
    blake3::Hasher::new().set_input_offset(offset as u64).update(bytes).finalize_non_root()
}

impl Possession {
    pub fn prove(fragment: &[u8], byte: u32) -> Self {
        let (siblings, own) = descend(fragment.len(), byte as usize);
        let hash = |range: Range<usize>| Hash(subtree(range.start, &fragment[range]));
        Self { piece: fragment[own].to_vec(), siblings: siblings.into_iter().map(hash).collect() }
    }

    pub fn proves(&self, digest: &Digest, length: u32, byte: u32) -> bool {
        let (siblings, own) = descend(length as usize, byte as usize);
        if (siblings.len(), own.len()) != (self.siblings.len(), self.piece.len()) {
            return false;
        }
        let mut beside = siblings.iter().zip(&self.siblings);
        let Some(top) = beside.next() else { return blake3::hash(&self.piece) == *digest };
        let pair = |below: ChainingValue, (range, Hash(other)): (&Range<usize>, &Hash)| {
            if range.start < own.start { (*other, below) } else { (below, *other) }
        };
        let below = beside.rfold(subtree(own.start, &self.piece), |below, sibling| {
            let (left, right) = pair(below, sibling);
            merge_subtrees_non_root(&left, &right, Mode::Hash)
        });
        let (left, right) = pair(below, top);
        merge_subtrees_root(&left, &right, Mode::Hash) == *digest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_piece_that_was_asked_for_proves_anything() {
        for length in [1, 1024, 1025, 5000, 70_001] {
            let fragment = Vec::from_iter((0..length).map(|at| (at % 251) as u8));
            let digest = blake3::hash(&fragment).into();
            for byte in [0, length / 2, length - 1] {
                let mut proof = Possession::prove(&fragment, byte);
                assert!(proof.proves(&digest, length, byte));
                assert!(byte < 1024 || !proof.proves(&digest, length, byte - 1024));
                proof.piece[0] ^= 1;
                assert!(!proof.proves(&digest, length, byte));
            }
        }
    }
}
