//! Who may see what: approvers, Purposes, pledges, loci and tokens.

use std::collections::BTreeMap;

use entail_codec::{
    order::{Approval, Hash},
    sign::PublicKey,
};

use super::{replies, requests, size};
use crate::{Caveats, CollectionName, Moment, Name, VersionRef};

requests! {
    /// Limits on one Purpose, over all its tokens. One that is not given is no limit.
    #[derive(Default, PartialEq)]
    #[serde(default)]
    pub struct Caps {
        /// Distinct files delivered, listed or counted
        #[arg(long, value_name = "N")]
        pub max_leaves: Option<u64>,
        /// Their size
        #[arg(long, value_name = "SIZE", value_parser = size)]
        pub max_bytes: Option<u64>,
        /// Their distinct consent units
        #[arg(long, value_name = "N")]
        pub max_units: Option<u64>,
        /// The share of the files in scope, as the Purpose is requested
        #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(..=100))]
        #[schema(maximum = 100)]
        pub max_percent: Option<u8>,
        /// Distinct questions that count any one file, up to 255
        #[arg(long, value_name = "N")]
        #[schema(maximum = 255)]
        pub max_questions: Option<u8>,
        /// Drive time that its recalls cause
        #[arg(long, value_name = "SECONDS")]
        pub max_drive_seconds: Option<u64>,
        /// Bytes kept on nodes' shelves, times the days for which they are
        #[arg(long, value_name = "SIZE", value_parser = size)]
        pub max_byte_days: Option<u64>,
        /// Time that its transforms run for
        #[arg(long, value_name = "SECONDS")]
        pub max_compute_seconds: Option<u64>,
        /// Bytes that it keeps from being collected: extracts, promotions and scratch
        #[arg(long, value_name = "SIZE", value_parser = size)]
        pub max_pin_bytes: Option<u64>,
        /// Calls of any verb
        #[arg(long, value_name = "N")]
        pub max_calls: Option<u64>,
        #[arg(long, value_name = "N", help = "Calls in any one second")]
        pub max_calls_per_second: Option<u64>,
        /// Jobs and intents at once
        #[arg(long, value_name = "N")]
        pub max_jobs: Option<u64>,
        /// How many times a token may be attenuated, up to 32 [default: 8]
        #[arg(long, value_name = "N")]
        #[schema(maximum = 255)]
        pub max_depth: Option<u8>,
    }

    /// Name the approvers of Purposes, and say how many must sign. A change needs that many of the old ones
    pub struct SetBoard {
        /// What 'entail key approver new' printed for each
        #[arg(value_name = "NAME=KEY", required = true)]
        pub approvers: Vec<crate::Approver>,
        #[arg(long, value_name = "T", help = "How many of them must sign")]
        #[schema(maximum = 255)]
        pub threshold: u8,
        /// What 'entail key approve' printed. May be repeated
        #[arg(long, value_name = "KEY:SIGNATURE")]
        #[serde(default)]
        pub approval: Vec<Approval>,
    }

    /// Ask for a Purpose: what some work may see, where, for how long, and how much of it
    pub struct RequestPurpose {
        /// With no version, every version
        #[arg(value_name = "COLLECTION[@VERSION]", required = true)]
        pub scope: Vec<VersionRef>,
        /// On what grounds, such as IRB-2030-001. It stays on the record, so name no person or path
        #[arg(long, value_name = "TEXT")]
        pub authority: String,
        /// Only the files that this selector picks
        #[arg(long, value_name = "SELECTOR")]
        pub select: Option<String>,
        /// Only these provenance classes [default: all but agent_derived and quarantined]
        #[arg(long = "class", value_name = "CLASS", value_delimiter = ',')]
        #[serde(default)]
        pub classes: Vec<String>,
        /// When it starts [default: once it is approved]
        #[arg(long, value_name = "WHEN")]
        pub from: Option<Moment>,
        /// When it ends: 90d, or 2030-01-31T06:00Z
        #[arg(long, value_name = "WHEN")]
        pub until: Moment,
        /// The sites at which its data may be decrypted [default: any]
        #[arg(long = "locus", value_name = "SITE", value_delimiter = ',')]
        #[serde(default)]
        pub loci: Vec<String>,
        /// Only sites in one of these
        #[arg(long = "jurisdiction", value_name = "TAG", value_delimiter = ',')]
        #[serde(default)]
        pub jurisdictions: Vec<String>,
        /// Those whose pledges it draws on, in equal shares
        #[arg(long = "institution", value_name = "NAME", value_delimiter = ',')]
        #[serde(default)]
        pub institutions: Vec<Name>,
        /// It gets no file and no name: only answers, and outputs that have passed their contract
        #[arg(long)]
        #[serde(default)]
        pub compute_only: bool,
        /// The fewest consent units that an answer may be about [default: 10]
        #[arg(long, value_name = "N")]
        pub min_cell: Option<u32>,
        /// Collections that it may promote into
        #[arg(long = "write", value_name = "COLLECTION", value_delimiter = ',')]
        #[serde(default)]
        pub writes: Vec<CollectionName>,
        #[command(flatten)]
        #[serde(default)]
        pub caps: Caps,
    }

    /// Add approvers' signatures to a Purpose
    pub struct ApprovePurpose {
        pub purpose: Hash,
        /// What 'entail key approve PURPOSE' printed
        #[arg(value_name = "KEY:SIGNATURE", required = true)]
        pub approval: Vec<Approval>,
    }

    /// Show the approvers, pledges, loci and Purposes
    pub struct ListPurposes {}

    /// Make a token for an approved Purpose
    pub struct Mint {
        pub purpose: Hash,
        /// Who or what it is for. Receipts give this name
        pub actor: Name,
    }

    /// Make a token that allows no more than the caller's own. The command needs no planner
    pub struct Attenuate {
        /// Who or what it is for. Receipts give this name
        pub actor: Name,
        #[command(flatten)]
        #[serde(default)]
        pub caveats: Caveats,
    }

    /// Shut out a token and all that were made from it, or a whole Purpose
    pub struct Revoke {
        /// The point that mint or attenuate gave, or a Purpose
        pub point: Hash,
    }

    /// Set what an institution's Purposes may draw, all together
    pub struct Pledge {
        pub institution: Name,
        #[arg(long, value_name = "SECONDS", help = "Drive time [default: no limit]")]
        pub drive_seconds: Option<u64>,
        /// Bytes on shelves, times days [default: no limit]
        #[arg(long, value_name = "SIZE", value_parser = size)]
        pub byte_days: Option<u64>,
        #[arg(long, value_name = "SECONDS", help = "Transforms' time [default: no limit]")]
        pub compute_seconds: Option<u64>,
        /// Bytes kept from being collected [default: no limit]
        #[arg(long, value_name = "SIZE", value_parser = size)]
        pub pin_bytes: Option<u64>,
    }

    /// Say which jurisdictions a site is in, and how much ciphertext its shelf holds
    pub struct DeclareLocus {
        pub site: String,
        #[arg(long = "jurisdiction", value_name = "TAG", value_delimiter = ',', num_args = 0..)]
        pub jurisdictions: Option<Vec<String>>,
        /// It is a folder in the stage's [default: the stage's own size]
        #[arg(long, value_name = "SIZE", value_parser = size)]
        pub shelf_size: Option<u64>,
    }

    /// Show what a Purpose has seen and spent, beside its caps
    pub struct AskCoverage {
        /// [default: the token's]
        pub purpose: Option<Hash>,
    }

    /// Say what this token can do, in what units, and how well costs have been predicted
    pub struct AskCapabilities {}
}

replies! {
    #[derive(Default)]
    pub struct Board {
        pub threshold: u8,
        pub approvers: BTreeMap<String, PublicKey>,
    }

    #[derive(Copy, Eq)]
    pub enum PurposeState {
        Pending,
        /// Approved, and its window has not opened.
        Approved,
        Active,
        Expired,
        Revoked,
    }

    pub struct Purpose {
        /// The hash of its terms, which is what an approver signs.
        pub id: Hash,
        pub state: PurposeState,
        pub approved_by: Vec<String>,
        pub approvals_needed: u8,
        pub requested_by: String,
        /// The request, with its times and versions fixed.
        pub terms: serde_json::Value,
    }

    /// Amounts of what is scarce.
    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct Spending {
        pub drive_seconds: f64,
        pub byte_days: f64,
        pub compute_seconds: f64,
        pub pin_bytes: f64,
    }

    #[derive(Default)]
    pub struct Pledged {
        /// What is not named has no limit.
        pub entitlement: BTreeMap<String, u64>,
        pub drawn: Spending,
    }

    #[derive(Default)]
    pub struct Locus {
        pub jurisdictions: Vec<String>,
        pub shelf_size: Option<u64>,
    }

    pub struct Governance {
        pub board: Board,
        pub pledges: BTreeMap<String, Pledged>,
        pub loci: BTreeMap<String, Locus>,
        pub purposes: Vec<Purpose>,
    }

    pub struct Minted {
        pub token: String,
        /// What revokes it, and all that is made from it.
        pub point: Hash,
        pub depth: u8,
    }

    pub struct Revoked {
        pub point: Hash,
        /// Those that it has ended.
        pub jobs: u64,
    }

    /// Files, their bytes and their consent units, each counted once.
    #[derive(Copy, Default, Eq)]
    pub struct Extent {
        pub leaves: u64,
        pub bytes: u64,
        pub units: u64,
    }

    pub struct Coverage {
        pub purpose: Hash,
        /// Rounded down, for a token of the Purpose.
        pub covered: Extent,
        pub caps: Caps,
        pub spent: Spending,
        pub calls: u64,
    }

    /// How far actual drive time has been from the model, as a share of the model's figure.
    pub struct PastError {
        pub samples: u64,
        pub p50: Option<f64>,
        pub p90: Option<f64>,
    }

    pub struct Capabilities {
        /// Absent for an operator's token, which works under the owner's Purpose.
        pub purpose: Option<Purpose>,
        pub actors: Vec<String>,
        /// The selector that every file which this token sees has passed.
        pub scope: String,
        pub verbs: Vec<String>,
        pub selector_grammar: u32,
        pub cost_model: u32,
        /// Each term of a cost or a cap, with its unit.
        pub scarcity: BTreeMap<String, String>,
        pub limits: BTreeMap<String, u64>,
        pub calibration: PastError,
        /// Signs assertions, receipts and checkpoints.
        pub key: PublicKey,
    }
}
