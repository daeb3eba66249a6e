//! Cartridges, and keeping what is on them safe.

use std::collections::{BTreeMap, BTreeSet};

use entail_codec::order::Hash;
use entail_wave::Barcode;
use jiff::Timestamp;

use super::{Pick, replies, requests};
use crate::{CollectionName, PathText, Period, Source, Version};

requests! {
    /// Is my data safe? Status 0 only if every stripe has its full margin
    pub struct Status {}

    /// Name the cartridges that hold a file
    pub struct Where {
        #[arg(value_name = "COLLECTION[@VERSION]")]
        pub source: Source,
        /// A file, or a folder
        pub path: PathText,
    }

    /// List each file's SHA-256, cartridges and last verification, for an auditor
    pub struct Report {
        #[arg(value_name = "COLLECTION[@VERSION]")]
        pub source: Source,
        #[command(flatten)]
        #[serde(default)]
        pub pick: Pick,
        /// The `next` of the reply before
        #[arg(skip)]
        pub after: Option<PathText>,
    }

    /// Read cartridges back against their digests. Status 1 if there is damage
    #[derive(Default)]
    #[serde(default)]
    pub struct Scrub {
        /// [default: all that are not vaulted or lost]
        pub barcodes: Vec<Barcode>,
        /// Only what this drive wrote
        #[arg(long, value_name = "SERIAL")]
        pub drive: Option<String>,
        /// Only cartridges that have gone this long unchecked, such as 180d
        #[arg(long, value_name = "TIME")]
        pub older_than: Option<Period>,
        /// At most this many cartridges
        #[arg(long, value_name = "N")]
        pub limit: Option<usize>,
    }

    /// Rebuild damaged and lost fragments on other cartridges
    #[derive(Default)]
    #[serde(default)]
    pub struct Repair {
        /// Say what it would cost, and change nothing
        #[arg(long)]
        pub dry_run: bool,
    }

    /// Move live data to other cartridges, and release those that nothing needs any more
    #[derive(Default)]
    #[serde(default)]
    pub struct Repack {
        /// Empty these
        pub barcodes: Vec<Barcode>,
        /// Empty those on which less than this percentage of the data is live
        #[arg(long, value_name = "PERCENT", num_args = 0..=1, default_missing_value = "50",
            value_parser = clap::value_parser!(u8).range(1..=100))]
        pub sparse: Option<u8>,
        /// Empty those that were first written this long ago, such as 10y
        #[arg(long, value_name = "TIME")]
        pub older_than: Option<Period>,
        /// Empty all of this medium, such as LTO-9, onto others
        #[arg(long, value_name = "MEDIA")]
        pub media: Option<String>,
        /// Bring a collection's stripes to its present code, pool and domains
        #[arg(long, value_name = "COLLECTION")]
        pub collection: Option<CollectionName>,
        /// Lay that collection's newest version out in path order, which needs the key file
        #[arg(long, requires = "collection")]
        pub regroup: bool,
        /// Say what it would cost, and change nothing
        #[arg(long)]
        pub dry_run: bool,
    }

    /// Put on tape the tags, policies and orders that are waiting for the next commit
    pub struct Flush {}

    /// Take in whatever the cartridges hold that the catalogue does not know of
    #[derive(Default)]
    #[serde(default)]
    pub struct CatchUp {
        /// Take versions even if some of their files are lost
        #[arg(long)]
        pub partial: bool,
    }

    /// List the pool's cartridges
    pub struct Cartridges {}

    /// Say what a cartridge holds
    pub struct Contents {
        pub barcode: Barcode,
    }

    /// Change what the catalogue says of a cartridge
    pub struct Mark {
        pub barcode: Barcode,
        pub mark: CartridgeMark,
        #[serde(default)]
        pub note: String,
    }

    /// Label blank cartridges now. An archive otherwise does it as it needs them
    pub struct Relabel {
        #[arg(required = true)]
        pub barcodes: Vec<Barcode>,
        /// Destroy whatever they hold. One with fragments of this archive is refused until a repack has released it
        #[arg(long)]
        #[serde(default)]
        pub erase: bool,
    }

    /// Move cartridges from the mail slots into the library
    pub struct Import {
        /// [default: all that are in the pool]
        #[serde(default)]
        pub barcodes: Vec<Barcode>,
    }

    /// Move cartridges to the mail slots. They then count as vaulted
    pub struct Export {
        #[arg(required = true)]
        pub barcodes: Vec<Barcode>,
    }
}

replies! {
    #[derive(Copy, Eq, clap::ValueEnum)]
    pub enum CartridgeMark {
        Freeze,
        Thaw,
        Retire,
        Lost,
        Vaulted,
        Found,
    }

    #[derive(Copy, Eq, strum::Display)]
    #[strum(serialize_all = "snake_case")]
    pub enum Place {
        Slot,
        Drive,
        Picker,
        MailSlot,
        /// Where there is no changer.
        Shelf,
        /// Somewhere that a node's drives can reach.
        Library,
        /// In a library whose node is down.
        Offline,
        Vaulted,
        Lost,
        /// Gone from the library, and nobody has said where.
        Missing,
    }

    pub struct CartridgeInfo {
        pub barcode: Barcode,
        /// `blank` until it has been looked at.
        pub state: String,
        pub place: Place,
        pub library: String,
        pub used_bytes: u64,
        pub label: Option<String>,
        pub note: String,
    }

    pub struct CartridgeList(pub Vec<CartridgeInfo>);

    pub struct Written {
        pub drive: String,
        pub fragments: u64,
        pub damaged: u64,
    }

    pub struct CartridgeContents {
        #[serde(flatten)]
        pub cartridge: CartridgeInfo,
        pub written: Vec<Written>,
        pub data_fragments: u64,
        pub parity_fragments: u64,
        /// What a repack would have to move.
        pub live_bytes: u64,
        /// For each collection, how many of its stripes have a member here.
        pub collections: BTreeMap<String, u64>,
    }

    /// The cartridges that some content depends on.
    #[derive(Default)]
    pub struct Whereabouts {
        /// Those that a healthy recall reads, and how many sealed bytes on each.
        #[schema(value_type = BTreeMap<String, u64>)]
        pub data: BTreeMap<Barcode, u64>,
        /// The others in its stripes, from which it would be rebuilt.
        pub rebuild: BTreeSet<Barcode>,
        /// When the fragment of `data` that has gone longest without it was last read back whole.
        #[schema(value_type = Option<String>)]
        pub verified: Option<Timestamp>,
        pub damaged: bool,
    }

    pub struct AuditedFile {
        pub path: String,
        pub size: u64,
        pub sha256: Hash,
        pub on: Whereabouts,
    }

    pub struct Audit {
        pub version: Version,
        pub files: Vec<AuditedFile>,
        /// If there may be more.
        pub next: Option<PathText>,
    }

    pub struct KeyCopy {
        pub path: String,
        /// Why it does not count as a current copy.
        pub problem: Option<String>,
    }

    pub struct CollectionSafety {
        pub collection: String,
        /// How many more cartridges its weakest stripe can lose. Below 0, data is lost.
        pub margin: i64,
        pub stripes: u64,
        pub stripes_short: u64,
        /// Stripes that were written under another policy; `entail repack --collection` moves them.
        pub stripes_off_policy: u64,
    }

    #[derive(Default)]
    pub struct Safety {
        pub collections: Vec<CollectionSafety>,
        /// The least margin of any stripe that has lost a member.
        pub worst_margin: Option<i64>,
        pub stripes_short: u64,
        pub fragments_to_repair: u64,
        /// In the stage, or in commits that have not ended.
        pub bytes_not_on_tape: u64,
        /// Tags, policies and orders that wait for the next commit, or for `entail flush`.
        pub records_not_on_tape: u64,
        /// Neither in the library nor vaulted.
        pub missing: Vec<Barcode>,
        pub vaulted: Vec<Barcode>,
        /// Vaulted cartridges that a recall is waiting for.
        pub pick_list: Vec<Barcode>,
        /// Those of offsite copies that are still in the library.
        pub to_vault: Vec<Barcode>,
        pub libraries_down: Vec<String>,
        #[schema(value_type = Option<(String, String)>)]
        pub oldest_check: Option<(Barcode, Timestamp)>,
        pub blank_cartridges: u64,
        pub key_copies: Vec<KeyCopy>,
        pub orders_pending: u64,
        /// The catalogue is older than the cartridges, until `entail catch-up` has run.
        pub lagging: bool,
    }

    pub struct ScrubResult {
        pub barcode: Barcode,
        pub fragments: u64,
        pub sound: u64,
        pub bytes: u64,
        pub problem: Option<String>,
    }

    pub struct Scrubs(pub Vec<ScrubResult>);

    /// What moving data is modelled to take.
    #[derive(Default)]
    pub struct Cost {
        pub read_bytes: u64,
        pub written_bytes: u64,
        pub cartridges_read: u64,
        /// If they were all blank.
        pub cartridges_written: u64,
        pub drive_hours: f64,
    }

    #[derive(Default)]
    pub struct Repaired {
        pub fragments: u64,
        pub bytes: u64,
        /// Too few of their stripes' other members are at hand.
        pub beyond_repair: u64,
        pub reasons: BTreeSet<String>,
        pub cost: Cost,
    }

    #[derive(Default)]
    pub struct Repacked {
        /// Copied as they were.
        pub fragments_moved: u64,
        /// Whose live data went into new stripes.
        pub stripes_rewritten: u64,
        /// Nothing needs them. `entail cartridge label --erase` makes one blank.
        pub released: Vec<Barcode>,
        /// WORM cartridges that nothing needs.
        pub retired: Vec<Barcode>,
        pub problems: BTreeSet<String>,
        pub cost: Cost,
    }

    pub struct Flushed {
        pub records: u64,
    }

    #[derive(Default)]
    pub struct Rescued {
        pub cartridges: u64,
        pub stripes: u64,
        pub versions: Vec<Version>,
        pub records: u64,
        /// Cartridges that could not be read, and versions that are not whole.
        pub problems: Vec<String>,
    }
}

impl Place {
    pub fn is_at_hand(self) -> bool {
        matches!(self, Self::Slot | Self::Drive | Self::Picker | Self::Shelf | Self::Library)
    }
}
