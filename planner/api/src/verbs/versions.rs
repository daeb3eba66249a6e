//! Collections, branches and versions, and what takes data out of them.

use entail_codec::{
    SealId,
    order::{Approval, Hash},
    sign::PublicKey,
};
use jiff::Timestamp;

use super::{Pick, replies, requests};
use crate::{
    Affinity, Citation, CodeText, CollectionName, Domain, Estimate, Name, PathText, Period, Policy,
    Retention, Split, Version, VersionRef,
};

requests! {
    /// List the collections, each with the head of its main branch
    pub struct Collections {}

    /// Show a collection's policy, branches, tags and holds
    pub struct Describe {
        pub collection: CollectionName,
    }

    /// Set how a collection is stored from now on. It need not exist yet
    pub struct Configure {
        pub collection: CollectionName,
        /// K data and M parity cartridges to a stripe
        #[arg(long, value_name = "K+M")]
        pub code: Option<CodeText>,
        /// Barcodes or patterns, which other collections then keep off. With no value, the common pool
        #[arg(long, value_name = "PATTERN", num_args = 0.., value_delimiter = ',')]
        pub pool: Option<Vec<String>>,
        /// What no two members of a stripe may share
        #[arg(long)]
        pub domain: Option<Domain>,
        /// The pool of a complete further copy, to be exported to a vault. With no value, none
        #[arg(long, value_name = "PATTERN", num_args = 0.., value_delimiter = ',')]
        pub offsite: Option<Vec<String>>,
        /// How long 'entail gc' keeps versions: forever, a time such as 90d, or last:N
        #[arg(long, value_name = "CLASS")]
        pub retention: Option<Retention>,
        /// What its data shares cartridges with
        #[arg(long)]
        pub affinity: Option<Affinity>,
        /// Sets of files that are kept apart on tape
        #[arg(long, value_name = "NAME[=FOLDER]", num_args = 0.., value_delimiter = ',')]
        pub splits: Option<Vec<Split>>,
        /// Store identical files once even if their consent units differ
        #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
        pub share_across_units: Option<bool>,
        /// The sites at which a Purpose may have it decrypted. With no value, any
        #[arg(long, value_name = "SITE", num_args = 0.., value_delimiter = ',')]
        pub loci: Option<Vec<String>>,
        /// Such a site must be in one of these. With no value, in any
        #[arg(long, value_name = "TAG", num_args = 0.., value_delimiter = ',')]
        pub jurisdictions: Option<Vec<String>>,
        /// Give no Purpose its files or their names, but only answers and checked outputs
        #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
        pub compute_only: Option<bool>,
        /// Whose Purposes may use its catalogue
        #[arg(long)]
        pub visibility: Option<crate::Visibility>,
        /// The institutions that keep it
        #[arg(long, value_name = "NAME", num_args = 0.., value_delimiter = ',')]
        pub custodians: Option<Vec<Name>>,
        /// The fewest consent units that an answer to a Purpose may be about
        #[arg(long, value_name = "N")]
        pub min_cell: Option<u32>,
    }

    /// List the versions of a collection
    pub struct Versions {
        pub collection: CollectionName,
        /// Only those that were committed to this branch
        #[arg(long, value_name = "NAME")]
        pub branch: Option<Name>,
    }

    /// Start a branch under a lease, or renew its lease
    pub struct OpenBranch {
        #[arg(value_name = "COLLECTION[@VERSION]")]
        pub from: VersionRef,
        pub name: Name,
        /// For how long nobody else may commit to it. Each commit renews that [default: 1h]
        #[arg(long, value_name = "TIME")]
        pub lease: Option<Period>,
        /// Whose lease it is [default: the caller's]
        #[arg(long, value_name = "NAME")]
        pub holder: Option<String>,
    }

    /// End a branch and its lease. Its versions stay
    pub struct CloseBranch {
        pub collection: CollectionName,
        pub name: Name,
        /// Whose lease it is [default: the caller's]
        #[arg(long, value_name = "NAME")]
        pub holder: Option<String>,
    }

    /// Name a version, which also keeps it from expiring
    pub struct Tag {
        #[arg(value_name = "COLLECTION[@VERSION]")]
        pub version: VersionRef,
        pub name: Name,
    }

    /// Remove a tag
    pub struct Untag {
        pub collection: CollectionName,
        pub name: Name,
    }

    /// Set a version's note. Notes are not sealed, and outlive a redaction
    pub struct Note {
        #[arg(value_name = "COLLECTION[@VERSION]")]
        pub version: VersionRef,
        pub text: String,
    }

    /// Bring a branch's changes into another, if they touch different paths
    pub struct Merge {
        #[arg(value_name = "COLLECTION@BRANCH")]
        pub from: VersionRef,
        /// [default: main]
        #[arg(long, value_name = "BRANCH")]
        pub into: Option<Name>,
        /// Whose lease that branch is under [default: the caller's]
        #[arg(long, value_name = "NAME")]
        pub holder: Option<String>,
    }

    /// List what differs between two versions of a collection
    pub struct Diff {
        #[arg(value_name = "COLLECTION@VERSION")]
        pub from: VersionRef,
        /// [default: what that version itself changed]
        #[arg(value_name = "COLLECTION[@VERSION]")]
        pub to: Option<VersionRef>,
        /// The `next` of the reply before
        #[arg(skip)]
        pub after: Option<PathText>,
    }

    /// Model what it would cost to recall so many bytes, archived together
    pub struct Forecast {
        pub collection: CollectionName,
        pub bytes: u64,
    }

    /// Put a collection under a legal hold, which blocks expiry and redaction
    pub struct Hold {
        pub collection: CollectionName,
        pub name: Name,
        #[arg(long, value_name = "TEXT")]
        pub reason: String,
    }

    /// Lift a legal hold
    pub struct LiftHold {
        pub collection: CollectionName,
        pub name: Name,
    }

    /// Expire the versions that retention classes let go, and mark what nothing needs for repack
    pub struct Gc {
        /// [default: all]
        pub collection: Option<CollectionName>,
        /// Say what would expire, and change nothing
        #[arg(long)]
        #[serde(default)]
        pub dry_run: bool,
    }

    /// Withdraw files from every version and extract, for good, by destroying their keys
    pub struct Redact {
        pub collection: CollectionName,
        #[command(flatten)]
        pub pick: Pick,
        /// On what grounds. It stays on the record, so name no person or path
        #[arg(long, value_name = "TEXT")]
        pub authority: String,
        /// What 'entail key approve' printed. A real library needs one
        #[arg(long, value_name = "KEY:SIGNATURE")]
        #[serde(default)]
        pub approval: Vec<Approval>,
        /// Do it. Without this, it only shows what would be destroyed
        #[arg(long)]
        #[serde(default)]
        pub yes: bool,
    }

    /// List the orders that have destroyed keys
    pub struct Redactions {
        /// [default: all]
        pub collection: Option<CollectionName>,
    }
}

replies! {
    pub struct VersionList(pub Vec<Version>);

    pub struct Branch {
        pub name: String,
        pub head: Option<u64>,
        /// While it is under a lease.
        pub holder: Option<String>,
        #[schema(value_type = Option<String>)]
        pub leased_until: Option<Timestamp>,
    }

    pub struct Description {
        pub collection: String,
        pub policy: Policy,
        pub branches: Vec<Branch>,
        pub tags: std::collections::BTreeMap<String, u64>,
        /// Each with its reason.
        pub holds: std::collections::BTreeMap<String, String>,
    }

    pub struct Merged {
        pub version: Version,
        /// With none, no version was made.
        pub changed_entries: u64,
    }

    #[derive(Copy, Eq, strum::Display)]
    #[strum(serialize_all = "snake_case")]
    pub enum Change {
        Added,
        Deleted,
        Modified,
        /// Only its mode, times or labels differ.
        Attributes,
    }

    pub struct Difference {
        pub path: String,
        pub change: Change,
        /// Of a file, afterwards.
        pub size: Option<u64>,
        pub sha256: Option<Hash>,
    }

    pub struct Differences {
        pub from: Option<u64>,
        pub to: u64,
        pub changes: Vec<Difference>,
        /// For a Purpose: how many more files in its scope differ, rounded down. It has not seen them.
        pub unlisted: u64,
        /// If there may be more.
        pub next: Option<PathText>,
    }

    /// What a recall of data that is stored together is modelled to cost.
    pub struct ReadCost {
        pub split: Option<String>,
        pub bytes: u64,
        pub estimate: Estimate,
    }

    #[derive(Default)]
    pub struct Collected {
        pub expired: Vec<String>,
        /// Collections that were left alone, and why.
        pub spared: Vec<String>,
        /// Sealed bytes on tape that nothing needs any more.
        pub freed_bytes: u64,
    }

    #[derive(Copy, Eq, strum::Display)]
    #[strum(serialize_all = "snake_case")]
    pub enum OrderState {
        /// Nothing has been destroyed.
        Preview,
        /// Some copy of the key file, or a node's lease, may still have the keys.
        Pending,
        Done,
    }

    /// The record of an order, which outlives the data.
    pub struct OrderRecord {
        /// The hash of its terms, which is what an approver signs.
        pub id: Hash,
        pub collection: String,
        pub state: OrderState,
        #[schema(value_type = String)]
        pub time: Timestamp,
        pub authority: String,
        pub ordered_by: String,
        pub approvers: Vec<PublicKey>,
        pub files: u64,
        pub selection: Hash,
        /// What it is waiting for.
        pub pending: Vec<String>,
        pub on_tape: bool,
    }

    pub struct Orders(pub Vec<OrderRecord>);

    pub struct Redaction {
        pub order: OrderRecord,
        pub selector: String,
        /// With the selector, it gives the order's `selection`. Nobody else is told it.
        pub salt: SealId,
        /// The first of the paths.
        pub paths: Vec<String>,
        pub entries: u64,
        pub objects: u64,
        pub bytes: u64,
        /// Objects that stay, because an entry that is not withdrawn has them too.
        pub shared_objects: u64,
        /// Other files that have had one of the paths, and stay.
        pub other_entries: u64,
        /// What can no longer be searched of these goes too, whatever it is.
        pub expired_versions: u64,
        pub versions: Vec<u64>,
        pub extracts: Vec<Citation>,
        /// For each other collection, how many files that were promoted from these go too.
        pub promoted: std::collections::BTreeMap<String, u64>,
    }
}

impl Differences {
    /// With none yet.
    pub fn between(from: Option<u64>, to: u64) -> Self {
        Self { from, to, changes: Vec::new(), unlisted: 0, next: None }
    }
}
