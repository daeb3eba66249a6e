//! What a node shows of itself to operators.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Barcode, Welcome};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Health {
    pub name: String,
    pub site: String,
    pub archive: Welcome,
    /// If so, drives' times are modelled.
    pub simulated: bool,
    /// Drawn at each start.
    pub boot: String,
    /// The latest planner's.
    pub epoch: u64,
    pub lease_ms: u64,
    pub stopping: bool,
    pub running_waves: usize,
    /// Mounts that are waiting for a drive.
    pub queued_mounts: usize,
    pub stage_tiles: usize,
    pub stage_used_tiles: usize,
    /// Plaintext that consumers have taken since the start.
    pub delivered_bytes: u64,
    /// Since the start, from the robot's first move for each cartridge until it is back.
    pub drive_seconds: f64,
    pub drives: Vec<LiveDrive>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LiveDrive {
    pub serial: String,
    /// `ready`, `drained`, `fenced` or `absent`.
    pub service: String,
    /// Why it is fenced or absent.
    pub reason: Option<String>,
    pub barcode: Option<Barcode>,
    pub activity: Activity,
    pub wave: Option<String>,
    /// By the wall clock, over about a second.
    pub bytes_per_s: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub mounts: u64,
    pub backhitches: u64,
    /// The TapeAlert flags that its last job raised.
    pub alerts: Vec<String>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Activity {
    #[default]
    Empty,
    Mounting,
    /// With a cartridge inside.
    Idle,
    Positioning,
    Reading,
    Writing,
    Unmounting,
    Cleaning,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LiveSlot {
    pub address: u16,
    /// `slot`, `mail slot`, `drive` or `picker`.
    pub kind: String,
    /// Empty if the cartridge has no readable barcode.
    pub barcode: Option<Barcode>,
}

/// The way that one drive takes through one cartridge for a wave.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TapePath {
    pub wave: Option<String>,
    pub drive: String,
    pub barcode: Barcode,
    pub media: String,
    pub wraps: u32,
    /// In reading order, and no more than [`Self::MAX_LEGS`] of them.
    pub legs: Vec<Leg>,
    pub extents: usize,
    pub extents_done: usize,
}

impl TapePath {
    pub const MAX_LEGS: usize = 1000;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Leg {
    pub from: Spot,
    pub to: Spot,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Spot {
    pub block: u64,
    /// Even wraps run away from the load point, odd ones back to it.
    pub wrap: u64,
    /// From 0 at the load point to 1 at the far end.
    pub along: f32,
}
