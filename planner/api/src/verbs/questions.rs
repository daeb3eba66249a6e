//! Questions about the catalogue that are charged to a Purpose's coverage.

use entail_codec::{
    order::Hash,
    sign::{PublicKey, Signature},
};

use super::{Pick, replies, requests};
use crate::{Citation, Moment, VersionRef, certificate::CutMember};

requests! {
    /// Get a signed answer about some files, without their names. They all count as seen
    pub struct Ask {
        pub question: Question,
        #[arg(value_name = "COLLECTION[@VERSION]", required = true)]
        pub versions: Vec<VersionRef>,
        #[command(flatten)]
        #[serde(default)]
        pub pick: Pick,
        /// For a histogram, a quantile or distinct: an attribute, or size
        #[arg(long, value_name = "NAME")]
        pub field: Option<String>,
        /// The edges of a histogram's bins [default: a bin for each value]
        #[arg(long, value_name = "N", value_delimiter = ',', allow_negative_numbers = true)]
        #[serde(default)]
        pub bins: Vec<f64>,
        /// Which quantile, from 0 to 1 [default: 0.5]
        #[arg(long, value_name = "Q")]
        pub q: Option<f64>,
    }

    /// List a page of an extract's files. They count as seen
    pub struct Enumerate {
        pub citation: Citation,
        /// The next_cursor of the reply before
        #[arg(long, value_name = "N", default_value_t)]
        #[serde(default)]
        pub cursor: u64,
        /// Up to 20,000 [default: 1000]
        #[arg(long, value_name = "N")]
        pub count: Option<u32>,
    }
}

replies! {
    #[derive(Copy, Eq, clap::ValueEnum)]
    pub enum Question {
        Count,
        Exists,
        Histogram,
        Quantile,
        Distinct,
    }

    /// What does not apply to the question, or is about too few consent units, is absent.
    #[derive(Default)]
    pub struct Finding {
        /// Of files; for distinct, of values.
        pub count: Option<u64>,
        pub exists: Option<bool>,
        pub cells: Vec<Cell>,
        /// A number.
        pub quantile: Option<String>,
    }

    pub struct Cell {
        pub value: String,
        pub count: u64,
    }

    pub struct Asserted {
        /// In canonical form.
        pub question: String,
        pub versions: Vec<CutMember>,
        pub purpose: String,
        pub time: Moment,
        pub answer: Finding,
        /// Counts are rounded down to a multiple of it.
        pub min_cell: u64,
        /// Whether the whole answer was held back.
        pub suppressed: bool,
        pub receipt: String,
    }

    pub struct Assertion {
        pub asserted: Asserted,
        pub key: PublicKey,
        pub signature: Signature,
    }

    pub struct Listed {
        pub member: u64,
        pub collection: String,
        pub path: String,
        pub size: u64,
        pub sha256: Hash,
        pub labels: std::collections::BTreeMap<String, String>,
    }

    pub struct Listing {
        pub members: Vec<Listed>,
        pub next_cursor: Option<u64>,
        pub receipt: String,
    }
}
