//! Transforms, the recipes that use them, and the tasks that those are for.

use entail_codec::order::{Approval, Hash};
use serde_json::Value;

use super::{Interval, Residency, replies, requests, size};
use crate::{Citation, CollectionName, DerivationId, Moment, Period, Rewrite, Source};

fn json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
}

requests! {
    /// What a transform runs, what it may write, and what it may use.
    #[derive(Default, PartialEq)]
    #[serde(default)]
    pub struct Program {
        /// The command. A script is /transform/script, and the parameters are /params.json [default: the script, or the image's own]
        #[arg(last = true, value_name = "COMMAND")]
        pub entry: Vec<String>,
        /// Whether the same inputs give the same bytes
        #[arg(long, default_value = "nondeterministic")]
        pub determinism: Determinism,
        /// For a statistical one: a transform that reads its output, and exits with 0 to accept it
        #[arg(long, value_name = "TRANSFORM")]
        pub acceptance: Option<Hash>,
        /// What a withdrawal does to its outputs
        #[arg(long, default_value = "mix")]
        pub rule: Rule,
        /// Who has certified that it de-identifies
        #[arg(long, value_name = "TEXT")]
        pub certifier: Option<String>,
        /// What it writes
        #[arg(long, default_value = "artefact")]
        pub contract: ContractKind,
        /// A path or glob below /out. Anything else fails the run. May be repeated [default: anything]
        #[arg(long = "output", value_name = "GLOB")]
        pub outputs: Vec<String>,
        /// For rows, in CSV or in JSON lines (*.jsonl): each is text, integer, number or boolean
        #[arg(long, value_name = "NAME:KIND", value_delimiter = ',')]
        pub columns: Vec<String>,
        /// The column that counts the subjects behind each row
        #[arg(long, value_name = "NAME")]
        pub count_column: Option<String>,
        /// The least that it may hold
        #[arg(long, value_name = "N")]
        pub min_cell: Option<u64>,
        #[arg(long, value_name = "N", help = "[default: 1,000,000]")]
        pub max_rows: Option<u64>,
        /// Of all its outputs [default: 16GiB]
        #[arg(long, value_name = "SIZE", value_parser = size)]
        pub max_output: Option<u64>,
        /// Outputs larger than this wait for an operator's review [default: 0 for a model, else none]
        #[arg(long, value_name = "SIZE", value_parser = size)]
        pub review_above: Option<u64>,
        /// For each run [default: 1h]
        #[arg(long, value_name = "TIME")]
        pub time_limit: Option<Period>,
        /// For each run [default: 2GiB]
        #[arg(long, value_name = "SIZE", value_parser = size)]
        pub memory_limit: Option<u64>,
    }

    /// Store a program that derivations can name
    pub struct RegisterTransform {
        /// An extract of the collection transforms, which has one file: a root file system or an OCI layout, as a tar
        #[arg(long)]
        pub image: Citation,
        /// The text of a script, up to 1 MiB
        #[arg(long)]
        pub script: Option<String>,
        /// The board's signatures, for one that de-identifies
        #[arg(long, value_name = "KEY:SIGNATURE")]
        #[serde(default)]
        pub approval: Vec<Approval>,
        #[command(flatten)]
        #[serde(default)]
        pub program: Program,
    }

    /// List the transforms, and the images that they run on
    pub struct ListTransforms {}

    /// Name what a transform makes of some inputs. It moves no bytes
    pub struct Derive {
        pub transform: Hash,
        /// Citations or derivations. They are /in/0, /in/1 and so on
        #[arg(value_name = "INPUT")]
        #[serde(default)]
        pub inputs: Vec<Source>,
        /// Up to 64 KiB
        #[arg(long, value_name = "JSON", value_parser = json)]
        pub params: Option<Value>,
        /// For a nondeterministic transform: the same key names the same run
        #[arg(long, value_name = "TEXT")]
        pub idem_key: Option<String>,
        /// The task that it is for. With no inputs, it then has the task's scratch as /scratch
        #[arg(long, value_name = "ID")]
        pub task: Option<String>,
    }

    /// Say whether a derivation could be built now, at what cost, and if not, why not
    pub struct Entail {
        pub derivation: DerivationId,
    }

    /// Keep a derivation's bytes until a time
    pub struct Pin {
        pub derivation: DerivationId,
        #[arg(value_name = "WHEN")]
        pub until: Moment,
    }

    /// Let a derivation's bytes go. Its name stays
    pub struct Evict {
        pub derivation: DerivationId,
        /// Even if they are the only copy
        #[arg(long)]
        #[serde(default)]
        pub force: bool,
    }

    /// Put a derivation's files on tape, as a version of a collection
    pub struct Promote {
        pub derivation: DerivationId,
        pub collection: CollectionName,
        /// The folder that they go in [default: the derivation's first 16 digits]
        #[arg(long, value_name = "P")]
        pub under: Option<crate::PathText>,
        /// The same key names the same job [default: the rest of the request]
        #[arg(long, value_name = "TEXT")]
        pub idem_key: Option<String>,
        /// Say what it would take, and change nothing
        #[arg(long)]
        #[serde(default)]
        pub dry_run: bool,
    }

    /// Let a derivation's output leave, or keep it in for good
    pub struct Review {
        pub derivation: DerivationId,
        pub decision: Decision,
    }

    /// Start a piece of work that outlives its agents, with a scratch folder that a locus keeps on tape
    pub struct OpenTask {
        /// The same key names the same task
        #[arg(value_name = "KEY")]
        pub idem_key: String,
        /// The task that it is part of
        #[arg(long, value_name = "ID")]
        pub parent: Option<String>,
        /// The site of its scratch [default: the first that is allowed]
        #[arg(long, value_name = "SITE")]
        pub locus: Option<String>,
        /// Of its scratch [default: 1GiB]
        #[arg(long, value_name = "SIZE", value_parser = size)]
        pub quota: Option<u64>,
        /// It closes once it has been left alone for this long, with no job [default: 3d]
        #[arg(long, value_name = "TIME")]
        pub lease: Option<Period>,
        #[command(flatten)]
        #[serde(default)]
        pub policy: StandingPolicy,
    }

    /// What is done for a task when no agent is there to ask.
    #[derive(Default, PartialEq)]
    #[serde(default)]
    pub struct StandingPolicy {
        /// How often its scratch goes to tape [default: 15m]
        #[arg(long, value_name = "TIME")]
        pub flush_every: Option<Period>,
        /// When a shelf is over nine tenths full
        #[arg(long, default_value = "refuse-new")]
        pub on_stage_pressure: OnPressure,
        /// When it closes, by its lease, its Purpose's end or a release
        #[arg(long, default_value = "hold")]
        pub on_close: OnClose,
        /// Where --on-close promote puts its scratch
        #[arg(long, value_name = "COLLECTION")]
        pub promote_to: Option<CollectionName>,
        /// When an input of one of its derivations is withdrawn
        #[arg(long, default_value = "replay")]
        pub on_input_redacted: OnRedacted,
    }

    /// Show a task, and renew its lease
    pub struct AskTask {
        pub task: String,
    }
}

replies! {
    #[derive(Copy, Eq, Default, clap::ValueEnum)]
    pub enum Determinism {
        /// The same bytes every time. It is built twice to find out
        Bitwise,
        /// Bytes that pass an acceptance test
        Statistical,
        #[default]
        Nondeterministic,
    }

    #[derive(Copy, Eq, Default, clap::ValueEnum)]
    pub enum Rule {
        /// It runs once for each consent unit of its first input, and a withdrawal kills only that run's outputs
        Preserve,
        /// It runs once, and any withdrawal kills all its outputs
        #[default]
        Mix,
        /// A withdrawal leaves its outputs. The board must approve it
        CertifiedDeident,
    }

    #[derive(Copy, Eq, Default, clap::ValueEnum)]
    pub enum ContractKind {
        Rows,
        #[default]
        Artefact,
        Model,
    }

    #[derive(Copy, Eq, clap::ValueEnum)]
    pub enum Decision {
        Approve,
        Reject,
    }

    #[derive(Copy, Eq, Default, clap::ValueEnum)]
    pub enum OnPressure {
        #[default]
        RefuseNew,
        /// Release its jobs that are ready
        Release,
    }

    #[derive(Copy, Eq, Default, clap::ValueEnum)]
    pub enum OnClose {
        /// Its scratch stays in the scratch collection
        #[default]
        Hold,
        /// It is recorded as deleted there, so that the collection's retention can take it
        Expire,
        /// It is also archived to --promote-to
        Promote,
    }

    #[derive(Copy, Eq, Default, clap::ValueEnum)]
    pub enum OnRedacted {
        /// Stay open, and offer the same recipes over what is left
        #[default]
        Replay,
        Abandon,
    }

    #[derive(Copy, Eq, Default)]
    pub enum Proof {
        #[default]
        Claimed,
        Verified,
        Refuted,
    }

    /// Sums over every build of a transform.
    #[derive(Copy, Default)]
    pub struct BuildModel {
        pub builds: u64,
        pub seconds: f64,
        pub input_bytes: u64,
        pub output_bytes: u64,
    }

    pub struct Transform {
        pub id: Hash,
        pub image: Citation,
        pub program: Program,
        /// Whether a claim to be bitwise has been borne out.
        pub proof: Proof,
        pub measured: BuildModel,
        pub registered_by: String,
        pub approved_by: Vec<String>,
    }

    pub struct Transforms(pub Vec<Transform>);

    /// What losing the bytes now would mean.
    #[derive(Copy, Eq)]
    pub enum Recreation {
        /// They are on tape.
        Archived,
        /// They can be built again, bit for bit.
        Exact,
        /// Something like them can be built.
        Equivalent,
        OnlyCopy,
        /// Scratch that is on tape.
        DurableSource,
        /// Scratch that is not.
        Unflushed,
    }

    #[derive(Copy, Eq)]
    pub enum Presence {
        Absent,
        Building,
        Resident,
        /// Some of its files have been withdrawn.
        Partial,
    }

    #[derive(Copy, Eq)]
    pub enum FailureCause {
        /// It broke its contract.
        DeterministicRefusal,
        Resource,
        Plant,
        Unknown,
    }

    pub struct ObservedFailure {
        pub cause: FailureCause,
        pub observations: u64,
        pub last: Moment,
        /// With standard error. Only for the Purpose that ran it, if that may see the inputs.
        pub detail: Option<String>,
    }

    pub struct Derivation {
        pub id: DerivationId,
        pub transform: Hash,
        pub inputs: Vec<Source>,
        /// Absent once they have been destroyed, and for other Purposes.
        pub params: Option<Value>,
        pub presence: Presence,
        pub residency: Option<Residency>,
        pub recreation: Recreation,
        pub rebuildable: bool,
        /// Such as INPUT_REDACTED or NONDETERMINISTIC.
        pub blocking_reason: Option<String>,
        /// When its inputs or its authority run out.
        pub decays_at: Option<Moment>,
        /// Of its first build. It is keyed, so it confirms no guess at the content.
        pub digest: Option<Hash>,
        /// The record of where that ran.
        pub environment: Option<Value>,
        pub review: Option<Decision>,
        pub failures: Vec<ObservedFailure>,
    }

    pub struct Entailment {
        #[serde(flatten)]
        pub derivation: Derivation,
        /// Of building it, and whatever it needs that is absent.
        pub drive_seconds: Interval,
        /// Absent if a transform has never run.
        pub compute_seconds: Option<Interval>,
        pub rewrites: Vec<Rewrite>,
    }

    pub struct Promotion {
        pub collection: CollectionName,
        pub under: crate::PathText,
        /// What it takes on tape, with parity. Absent until it has been built.
        pub tape_bytes: Option<u64>,
        /// Absent for a dry run.
        pub job: Option<super::JobStatus>,
        /// Once it is committed.
        pub version: Option<u64>,
    }

    #[derive(Copy, Eq)]
    pub enum TaskState {
        Open,
        /// It is waiting for its last flush.
        Draining,
        Closed,
    }

    /// What a locus last said of a task's scratch.
    #[derive(Default)]
    pub struct Scratch {
        /// On the locus's machine.
        pub folder: Option<String>,
        pub bytes: u64,
        pub unflushed: bool,
        /// The version of the scratch collection that has its last flush.
        pub durable_through: Option<u64>,
        pub problem: Option<String>,
    }

    pub struct Task {
        pub id: String,
        pub state: TaskState,
        pub parent: Option<String>,
        pub locus: String,
        pub lease_expires: Moment,
        pub policy: StandingPolicy,
        pub quota: u64,
        /// Its scratch is in the folder of that collection which has its id.
        pub collection: CollectionName,
        pub scratch: Scratch,
        pub recreation: Recreation,
        pub jobs: Vec<String>,
        pub derivations: Vec<DerivationId>,
        /// Those of them that have lost an input, and how to get what is left of that.
        pub quarantined: Vec<DerivationId>,
        pub rewrites: Vec<Rewrite>,
    }
}

impl Program {
    pub fn output_limit(&self) -> u64 {
        self.max_output.unwrap_or(16 << 30)
    }

    /// Each column's name and kind.
    pub fn schema(&self) -> impl Iterator<Item = (&str, &str)> {
        self.columns.iter().map(|column| column.rsplit_once(':').unwrap_or((column, "text")))
    }
}
