//! Valid values, for seeds.

use entail_api::{
    Class,
    certificate::{Certificate, CutMember, Leaf as Proof, Merkle, Present, Selection, Statement},
};
use entail_codec::{
    ArchiveId, CutId, LabelId, RunId, SealId, StrandId, StripeId, Time, VersionId,
    chunk::{Chunks, Part},
    entry::{Attributes, Content, Entry, EntryPath, Kind, Labels, Xattr},
    keys::{KeyTree, Leaf, LeafSet, Secret},
    order::{Approval, Hash, Order, SignedOrder, Terms},
    root::Run,
    volume::{Index, Label, Placed},
};
use entail_wave::{StripePlan, Tile};

pub const TIME: Time = Time { seconds: 1_800_000_000, nanoseconds: 5 };
pub const KEY: Secret = Secret([7; 32]);
pub const OBJECT: SealId = SealId([2; 16]);
const STRAND: StrandId = StrandId([3; 16]);

pub fn tree() -> KeyTree {
    KeyTree::new(ArchiveId([1; 16]), KEY)
}

pub fn leaf() -> Leaf {
    Leaf::new(5, 9)
}

pub fn part() -> Part {
    let chunks = Chunks::whole(150_000, &[900, 0, 40]);
    Part { leaf: leaf(), object: OBJECT, strand: STRAND, offset: 300, chunks }
}

pub fn run() -> Run {
    Run { id: RunId([4; 16]), entries: 3, parts: vec![part()] }
}

pub fn entries() -> [Entry; 4] {
    let content = Content {
        size: 154_096,
        holes: Vec::from_iter(Some(100..4196)),
        parts: vec![part()],
        blocks: vec![[6; 16]],
        ..Content::default()
    };
    let mut labels = Labels::default();
    labels.set("unit", "7");
    let xattrs = vec![Xattr { name: b"user.k".into(), value: b"v".into() }];
    let attributes = Attributes { mode: 0o644, ctime: Some(TIME), xattrs, ..Attributes::default() };
    [Kind::File(content), Kind::Directory, Kind::Symlink(b"../c".into()), Kind::Deleted].map(
        |kind| Entry {
            path: EntryPath(b"a/b.tif".into()),
            attributes: attributes.clone(),
            labels: labels.clone(),
            kind,
        },
    )
}

pub fn tile() -> Tile {
    Tile::new(STRAND, 300, 70_000, 1, 2)
}

pub fn stripe_plan() -> StripePlan {
    let xorbs = vec![vec![tile()], vec![tile(), tile()]];
    let mut plan = StripePlan::new(StripeId([5; 16]), Default::default(), xorbs, vec![part()]);
    plan.stripe.digests = vec![[8; 32]; 3];
    plan
}

pub fn label() -> Label {
    let (id, barcode) = (LabelId([6; 16]), "E00001L9".into());
    Label { id, archive: tree().archive(), barcode, block_size: Default::default(), time: TIME }
}

pub fn index() -> Index {
    let fragments = vec![Placed { block: 2, member: 2, stripe: stripe_plan().stripe }];
    Index { previous: Some(40), time: TIME, drive: "HU1234".into(), fragments }
}

pub fn order() -> SignedOrder {
    let (collection, authority) = ("scans".into(), "consent withdrawn".into());
    let leaves = LeafSet::from_iter([leaf(), Leaf::new(5, 20)]);
    let terms = Terms { archive: tree().archive(), collection, authority, leaves };
    let (signer, id) = (tree().signer(), Hash::of(&terms));
    let approvals = vec![Approval::new(&signer, id)];
    Order { terms, time: TIME, ordered_by: "owner".into(), selection: id, files: 1, approvals }
        .sign(&signer)
}

pub fn certificate() -> Certificate {
    let (signer, sha256, mut merkle) = (tree().signer(), Hash([9; 32]), Merkle::default());
    let present = Present { path: "a/b".into(), symlink: false, size: 5, sha256, salt: OBJECT };
    [present.hash(), sha256].into_iter().for_each(|leaf| merkle.push(leaf));
    let gone = entail_api::certificate::Attestation::new(&signer, sha256, None, "court order", 1);
    let selection = Selection { salt: OBJECT, selector: "all".into() };
    let statement = Statement {
        archive: tree().archive(),
        key: signer.public_key(),
        cut: CutId([7; 16]),
        versions: vec![CutMember {
            collection: "scans".into(),
            version: 1,
            id: VersionId([8; 16]),
        }],
        class: Class::default(),
        selection: Hash::of(&selection),
        entries: 2,
        bytes: 5,
        root: merkle.root(),
    };
    Certificate {
        citation: statement.citation(),
        signature: statement.sign(&signer),
        statement,
        selection: Some(selection),
        leaves: vec![Proof::Present(present), Proof::Withdrawn(gone)],
    }
}
