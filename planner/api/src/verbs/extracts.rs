//! Cuts, and the extracts that are frozen from them.

use entail_codec::CutId;
use jiff::Timestamp;

use super::{Pick, replies, requests};
use crate::{
    Citation, Class, CollectionName, Estimate, VersionRef,
    certificate::{CutMember, Statement},
};

requests! {
    /// Reserve some versions for a day, under one id that extracts can be frozen from
    pub struct MakeCut {
        #[arg(value_name = "COLLECTION[@VERSION]", required = true)]
        pub versions: Vec<VersionRef>,
    }

    /// Give a selection of files a citation. Doing so again gives the same one
    pub struct Freeze {
        #[arg(value_name = "COLLECTION[@VERSION]", required_unless_present = "cut")]
        #[serde(default)]
        pub versions: Vec<VersionRef>,
        /// In place of versions: what 'entail cut' printed
        #[arg(long, value_name = "ID", conflicts_with = "versions")]
        pub cut: Option<CutId>,
        #[command(flatten)]
        #[serde(default)]
        pub pick: Pick,
        /// How long its content is kept
        #[arg(long, default_value_t)]
        #[serde(default)]
        pub class: Class,
        /// If it would pin too much, first copy it into xorbs of its own
        #[arg(long)]
        #[serde(default)]
        pub repack: bool,
    }

    /// Make extracts from others of the same cut
    pub struct Compose {
        pub op: Op,
        #[arg(value_name = "CITATION", required = true)]
        pub inputs: Vec<Citation>,
        /// For sample, split and stratify
        #[arg(long, value_name = "N")]
        pub seed: Option<u64>,
        /// How many files a sample takes, or a stratify for each value
        #[arg(long, value_name = "N")]
        pub count: Option<u64>,
        /// A split's shares, such as 80,10,10
        #[arg(long, value_name = "N", value_delimiter = ',')]
        #[serde(default)]
        pub ratios: Vec<u32>,
        /// The attribute to stratify by
        #[arg(long, value_name = "NAME")]
        pub field: Option<String>,
        /// How long their content is kept
        #[arg(long, default_value_t)]
        #[serde(default)]
        pub class: Class,
        /// If one would pin too much, first copy it into xorbs of its own
        #[arg(long)]
        #[serde(default)]
        pub repack: bool,
    }

    /// Say how an extract lies on tape, and what recalling it would cost
    pub struct AskShape {
        pub citation: Citation,
    }

    /// Say what a citation names, and whether all of it can still be had
    pub struct Resolve {
        pub citation: Citation,
    }

    /// Export what 'entail verify' checks a recalled folder against
    pub struct Certify {
        pub citation: Citation,
        /// How many leaves earlier replies have had
        #[arg(skip)]
        #[serde(default)]
        pub skip: u64,
    }

    /// List the extracts that draw on a collection
    pub struct ListExtracts {
        pub collection: CollectionName,
    }

    /// Let an extract's content be collected, once no version needs it
    pub struct Unpin {
        pub citation: Citation,
    }
}

pub(super) fn only_collection(versions: &[VersionRef]) -> Option<&CollectionName> {
    let first = &versions.first()?.collection;
    versions.iter().all(|version| version.collection == *first).then_some(first)
}

impl Freeze {
    /// For 30 days.
    pub fn all_of(version: VersionRef) -> Self {
        Self {
            versions: vec![version],
            cut: None,
            pick: Pick::default(),
            class: Class::Run,
            repack: false,
        }
    }

    pub(super) fn collection(&self) -> Option<&CollectionName> {
        only_collection(&self.versions).filter(|_| self.cut.is_none())
    }
}

replies! {
    #[derive(Copy, Eq, clap::ValueEnum, strum::Display)]
    #[strum(serialize_all = "snake_case")]
    pub enum Op {
        Union,
        Intersect,
        /// The first, less all the others
        Minus,
        Sample,
        Split,
        Stratify,
    }

    pub struct Cut {
        pub id: CutId,
        pub versions: Vec<CutMember>,
        #[schema(value_type = String)]
        pub reserved_until: Timestamp,
    }

    #[derive(Copy, Eq, strum::Display)]
    #[strum(serialize_all = "snake_case")]
    pub enum Alignment {
        Aligned,
        Partial,
        Orthogonal,
    }

    pub struct Extract {
        pub citation: Citation,
        pub state: ExtractState,
        pub statement: Statement,
        /// Absent for a Purpose, and once anything that it could name has been withdrawn.
        pub selector: Option<String>,
        pub withdrawn: u64,
        #[schema(value_type = String)]
        pub frozen: Timestamp,
        #[schema(value_type = Option<String>)]
        pub pinned_until: Option<Timestamp>,
    }

    pub struct Extracts(pub Vec<Extract>);

    pub struct Shape {
        pub leaves: u64,
        pub bytes: u64,
        /// The sealed chunks that it needs, and all of the xorbs that those are in.
        pub sealed_bytes: u64,
        pub pin_bytes: u64,
        pub pin_amplification: f64,
        pub pack_alignment: Alignment,
        pub xorbs: u64,
        pub contiguous_runs: u64,
        pub cartridges: u64,
        pub sites: u64,
        /// Modelled.
        pub recall: Estimate,
        /// When the fragment that has gone longest without it was last read back.
        #[schema(value_type = Option<String>)]
        pub verified: Option<Timestamp>,
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::Display,
    serde::Serialize,
    serde::Deserialize,
    utoipa::ToSchema,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ExtractState {
    /// Of the class `cite`, and not yet on tape.
    Reserved,
    Pinned,
    PartiallyRedacted,
    Expired,
    Released,
}
