//! The key tree: a binary tree, 128 levels deep, in which each node derives its children by HKDF.
//!
//! Holding a node is holding every leaf below it. The key file holds the smallest set of nodes that
//! covers the living leaves, so it changes only when one is destroyed.

use std::fmt;

use hkdf::Hkdf;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use zeroize::{Zeroize, ZeroizeOnDrop, Zeroizing};

use crate::{ArchiveId, Error, FORMAT_VERSION, SealId};

const DEPTH: u8 = 128;
const FILE_MAGIC: &[u8] = b"ENTAIL KEYS\n";

/// A leaf's path from the root, top bit first: a random 64-bit prefix, then a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Leaf([u8; 16]);

impl Leaf {
    pub fn new(prefix: u64, counter: u64) -> Self {
        Self::at(u128::from(prefix) << 64 | u128::from(counter))
    }

    fn at(path: u128) -> Self {
        Self(path.to_be_bytes())
    }

    fn path(self) -> u128 {
        u128::from_be_bytes(self.0)
    }

    /// Which child of the node at `depth` leads here.
    fn turn(self, depth: u8) -> u8 {
        (self.path() >> (DEPTH - 1 - depth)) as u8 & 1
    }

    fn shared_depth(self, other: Self) -> u8 {
        (self.path() ^ other.path()).leading_zeros() as u8
    }
}

/// Key material. It is wiped when dropped and never printed.
#[derive(Clone, Serialize, Deserialize, Zeroize, ZeroizeOnDrop)]
pub struct Secret(pub [u8; 32]);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// What a cipher key seals.
#[derive(Clone, Copy)]
pub enum Role {
    Object,
    Entry,
}

/// A node made ready to derive from.
struct Expander(Hkdf<Sha256>);

impl Expander {
    fn new(secret: &Secret) -> Self {
        Self(Hkdf::from_prk(&secret.0).expect("a secret is as long as the hash"))
    }

    fn expand(&self, info: &[&[u8]]) -> Secret {
        let mut secret = Secret([0; 32]);
        self.0.expand_multi_info(info, &mut secret.0).expect("one hash of output is allowed");
        secret
    }

    fn child(&self, turn: u8) -> Secret {
        self.expand(&[b"entail tree", &[turn]])
    }
}

/// A node of the tree, and so every leaf below it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subtree {
    depth: u8,
    first: Leaf,
    secret: Secret,
}

impl Subtree {
    fn covers(&self, leaf: Leaf) -> bool {
        self.first.shared_depth(leaf) >= self.depth
    }

    fn child(&self, turn: u8) -> Self {
        let first = Leaf::at(self.first.path() | u128::from(turn) << (DEPTH - 1 - self.depth));
        Self { depth: self.depth + 1, first, secret: Expander::new(&self.secret).child(turn) }
    }
}

/// The nodes that cover the living leaves, in address order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyTree {
    archive: ArchiveId,
    nodes: Vec<Subtree>,
}

impl KeyTree {
    pub fn new(archive: ArchiveId, root: Secret) -> Self {
        Self { archive, nodes: vec![Subtree { depth: 0, first: Leaf::at(0), secret: root }] }
    }

    pub fn archive(&self) -> ArchiveId {
        self.archive
    }

    fn covering(&self, leaf: Leaf) -> Option<usize> {
        let index = self.nodes.partition_point(|node| node.first <= leaf).checked_sub(1)?;
        self.nodes[index].covers(leaf).then_some(index)
    }

    /// The `block`th run of 2^32 leaves under `prefix`, for one writer to spend.
    /// `None` if any of them has been destroyed.
    pub fn lease(&self, prefix: u64, block: u32) -> Option<Lease> {
        const LEASE_DEPTH: u8 = DEPTH - 32;
        let first = Leaf::new(prefix, u64::from(block) << 32);
        let mut node = self.nodes[self.covering(first)?].clone();
        while node.depth < LEASE_DEPTH {
            node = node.child(first.turn(node.depth));
        }
        (node.depth == LEASE_DEPTH).then(|| Lease {
            tree: Self { archive: self.archive, nodes: vec![node] },
            cursor: Cursor::default(),
            first,
            spent: 0,
        })
    }

    /// Forgets a leaf for good: its node gives way to the siblings along the path to it.
    pub fn destroy(&mut self, leaf: Leaf) {
        let Some(index) = self.covering(leaf) else { return };
        let mut node = self.nodes[index].clone();
        let mut siblings = Vec::new();
        while node.depth < DEPTH {
            let turn = leaf.turn(node.depth);
            siblings.push(node.child(turn ^ 1));
            node = node.child(turn);
        }
        siblings.sort_by_key(|node| node.first);
        self.nodes.splice(index..=index, siblings);
    }

    /// The key file.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        let body = Zeroizing::new(crate::encode(self));
        let sum = blake3::hash(&body);
        Zeroizing::new([FILE_MAGIC, &[FORMAT_VERSION], sum.as_bytes(), &body].concat())
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut rest = bytes.strip_prefix(FILE_MAGIC).ok_or(Error::Foreign)?;
        let (version, sum): (u8, [u8; 32]) = crate::take(&mut rest)?;
        if version != FORMAT_VERSION {
            return Err(Error::Version(version));
        }
        if blake3::hash(rest) != sum {
            return Err(Error::Checksum);
        }
        let tree: Self = crate::decode(rest)?;
        let sound = tree.nodes.iter().all(|node| node.depth <= DEPTH)
            && tree.nodes.is_sorted_by_key(|node| node.first);
        sound.then_some(tree).ok_or(Error::Malformed)
    }
}

/// Remembers the path to the last leaf of one tree, so that a neighbour costs two steps, not 128.
#[derive(Default)]
pub struct Cursor {
    last: Option<Leaf>,
    /// The depth of `path[0]`.
    top: u8,
    path: Vec<Expander>,
}

impl Cursor {
    /// The cipher key for `id` under `leaf`, or `None` if the leaf has been destroyed.
    pub fn key(&mut self, tree: &KeyTree, leaf: Leaf, role: Role, id: SealId) -> Option<Secret> {
        let node = &tree.nodes[tree.covering(leaf)?];
        match self.last {
            Some(last) if self.top == node.depth && node.covers(last) => {
                self.path.truncate(usize::from(last.shared_depth(leaf) - self.top) + 1);
            }
            _ => (self.top, self.path) = (node.depth, vec![Expander::new(&node.secret)]),
        }
        self.last = Some(leaf);
        for depth in self.top + (self.path.len() - 1) as u8..DEPTH {
            let child = self.path.last()?.child(leaf.turn(depth));
            self.path.push(Expander::new(&child));
        }
        let role: &[u8] = match role {
            Role::Object => b"entail object",
            Role::Entry => b"entail entry",
        };
        Some(self.path.last()?.expand(&[role, &id.0]))
    }
}

/// Leaves that nobody has used, handed out once each.
pub struct Lease {
    tree: KeyTree,
    cursor: Cursor,
    first: Leaf,
    spent: u32,
}

impl Lease {
    /// A new leaf and the cipher key for `id` under it, or `None` when the lease is spent.
    pub fn next_key(&mut self, role: Role, id: SealId) -> Option<(Leaf, Secret)> {
        let leaf = Leaf::at(self.first.path() + u128::from(self.spent));
        self.spent = self.spent.checked_add(1)?;
        Some((leaf, self.cursor.key(&self.tree, leaf, role, id)?))
    }
}
