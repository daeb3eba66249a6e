//! The kinds of [record](crate::catalogue::Record). `docs/format.md` lists those that go to tape.

use entail_api::{
    Citation, Period, Policy,
    certificate::{CutMember, Statement},
    receipt::Checkpoint,
    verbs::Program,
};
use entail_codec::{
    VersionId,
    keys::LeafSet,
    order::{Hash, SignedOrder},
    root::{Root, Run},
    sign::Signature,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{agent::Sealed, catalogue::Kind};

macro_rules! kinds {
    ($($record:ty: $kind:literal, $rides:literal;)*) => {$(
        impl Kind for $record {
            const KIND: &'static str = $kind;
            const RIDES: bool = $rides;
        }
    )*};
}

kinds! {
    Policy: "policy", true;
    BranchRecord: "branch", true;
    LeaseRecord: "lease", false;
    TagRecord: "tag", true;
    NoteRecord: "note", true;
    HoldRecord: "hold", true;
    ExpiryRecord: "expiry", true;
    LitterRecord: "litter", true;
    AdoptionRecord: "adoption", true;
    CutRecord: "cut", false;
    ExtractRecord: "extract", false;
    ReleaseRecord: "release", true;
    OrderRecord: "order", true;
    CheckpointRecord: "checkpoint", true;
    TransformRecord: "transform", true;
    ClosureRecord: "closure", true;
}

/// A version. Its number is only where to look first, since a rescue may have given it another.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pointer {
    pub id: VersionId,
    pub number: u64,
}

impl From<&Root> for Pointer {
    fn from(root: &Root) -> Self {
        Self { id: root.id, number: root.number }
    }
}

#[derive(Serialize, Deserialize)]
pub struct BranchRecord {
    /// Its head until something is committed to it.
    pub from: Option<Pointer>,
    /// Versions up to this were there before it, even if they have its name.
    pub floor: u64,
}

#[derive(Serialize, Deserialize)]
pub struct LeaseRecord {
    pub holder: String,
    pub period: Period,
    pub until: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct TagRecord(pub Pointer);

/// Named by its version's id.
#[derive(Serialize, Deserialize)]
pub struct NoteRecord(pub String);

/// The reason.
#[derive(Serialize, Deserialize)]
pub struct HoldRecord(pub String);

/// Named by its version's id.
#[derive(Serialize, Deserialize)]
pub struct ExpiryRecord(pub Timestamp);

/// The leaves of expired entries that no run has any more. The next order destroys them.
#[derive(Serialize, Deserialize)]
pub struct LitterRecord(pub LeafSet);

/// Named by the id of a root from another history. This is where it was put.
#[derive(Serialize, Deserialize)]
pub struct AdoptionRecord {
    pub number: u64,
    pub branch: String,
}

/// Named by its id, under each of its collections.
#[derive(Serialize, Deserialize)]
pub struct CutRecord {
    pub versions: Vec<CutMember>,
    pub reserved_until: Timestamp,
}

/// Named by its id, under each of its collections. One of the class `cite` is put on tape as it is
/// frozen, with its members.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExtractRecord {
    pub statement: Statement,
    pub signature: Signature,
    /// Sealed as an entry is.
    #[serde(with = "hex")]
    pub selection: Vec<u8>,
    pub members: Run,
    pub frozen: Timestamp,
    pub pinned_until: Option<Timestamp>,
}

/// Named by its extract's id.
#[derive(Serialize, Deserialize)]
pub struct ReleaseRecord(pub Timestamp);

/// Named by its id.
#[derive(Serialize, Deserialize)]
pub struct OrderRecord {
    #[serde(flatten)]
    pub signed: SignedOrder,
    /// Those of its leaves that were the entries of files.
    pub files: LeafSet,
    /// Until then, a node that could not be told may hold some of its keys.
    pub leased_until: Timestamp,
}

/// Named by the hash of its head.
#[derive(Serialize, Deserialize)]
pub struct CheckpointRecord {
    pub checkpoint: Checkpoint,
    /// The id and the commitment of each, in order.
    pub receipts: Vec<(String, Hash)>,
}

/// Named by its id.
#[derive(Clone, Serialize, Deserialize)]
pub struct TransformRecord {
    pub image: Citation,
    pub script: Option<Sealed<String>>,
    pub program: Program,
    /// A Purpose.
    pub registered_by: String,
    pub approved_by: Vec<String>,
}

/// The entries that promoted files are made from: those of all, and those of each group. A file's label
/// `derived_from` is this record's name, a `/`, and its group.
#[derive(Serialize, Deserialize)]
pub struct ClosureRecord {
    pub common: LeafSet,
    pub groups: Vec<LeafSet>,
}
