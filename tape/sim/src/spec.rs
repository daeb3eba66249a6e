//! What a simulated library is made of.

use entail_order::Media;
use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    pub media: Media,
    pub drives: u16,
    /// What data cartridges' barcodes start with: 1 to 3 capital letters. Each library of an archive
    /// needs its own.
    pub barcode_prefix: String,
    /// Rewritable data cartridges, from E00001 on.
    pub cartridges: u16,
    /// A smaller capacity than the medium's. The tape, its wraps and its warnings shrink with it.
    pub cartridge_bytes: Option<u64>,
    /// From W00001 on.
    pub worm_cartridges: u16,
    pub cleaning_cartridges: u16,
    pub empty_slots: u16,
    pub mail_slots: u16,
    /// Without one the cartridges lie on a shelf, to be loaded by hand.
    pub changer: bool,
    pub robot_move_s: f64,
    /// Whether drives check the CRC that comes with each write, as real ones do. Either way a wrong
    /// one is found when the record is read.
    pub check_write_crc: bool,
    /// Decides the wraps' lengths, the noise in times, and the serial numbers.
    pub seed: u64,
    pub pace: Pace,
    pub quirks: Quirks,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            media: Media::Lto9,
            drives: 4,
            barcode_prefix: "E".to_owned(),
            cartridges: 24,
            cartridge_bytes: None,
            worm_cartridges: 0,
            cleaning_cartridges: 1,
            empty_slots: 4,
            mail_slots: 4,
            changer: true,
            robot_move_s: 10.0,
            check_write_crc: true,
            seed: 0,
            pace: Pace::Virtual,
            quirks: Quirks::default(),
        }
    }
}

/// Element addresses leave room for this many drives, and as many mail slots.
pub(crate) const MAX_DRIVES: u16 = 256;
const MAX_SLOTS: u32 = 60_000;
const MIN_CARTRIDGE_BYTES: u64 = 1 << 20;

impl Spec {
    pub(crate) fn slots(&self) -> u32 {
        let kinds =
            [self.cartridges, self.worm_cartridges, self.cleaning_cartridges, self.empty_slots];
        kinds.into_iter().map(u32::from).sum()
    }

    pub(crate) fn capacity_bytes(&self, media: Media) -> u64 {
        self.cartridge_bytes.unwrap_or(media.capacity_bytes())
    }

    pub(crate) fn lacks(&self, feature: Feature) -> bool {
        self.quirks.missing.contains(&feature)
    }

    fn has_sound_prefix(&self) -> bool {
        let prefix = self.barcode_prefix.as_str();
        (1..=3).contains(&prefix.len())
            && prefix.bytes().all(|byte| byte.is_ascii_uppercase())
            && !["W", "CLN"].contains(&prefix)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let needs = if self.drives > MAX_DRIVES || self.mail_slots > MAX_DRIVES {
            format!("at most {MAX_DRIVES} drives and {MAX_DRIVES} mail slots")
        } else if !self.has_sound_prefix() {
            "a barcode prefix of 1 to 3 capital letters, other than W and CLN".to_owned()
        } else if self.slots() > MAX_SLOTS {
            format!("at most {MAX_SLOTS} slots")
        } else if !(MIN_CARTRIDGE_BYTES..=1 << 50).contains(&self.capacity_bytes(self.media)) {
            "cartridges of 1 MiB to 1 PiB".to_owned()
        } else if self.worm_cartridges > 0 && self.media.worm_suffix().is_none() {
            format!("another medium than {} for WORM cartridges", self.media)
        } else if !(0.0..=3600.0).contains(&self.robot_move_s) {
            "a robot that moves in 0 to 3600 s".to_owned()
        } else if !(0.01..=1e12).contains(&self.pace.speedup()) {
            "a speed-up of 0.01 to 1e12".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Refused(format!("a simulated library needs {needs}")))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    /// Nothing sleeps, and the host counts as infinitely fast.
    #[default]
    Virtual,
    /// Data streams at the native rate by the wall clock. All other times are divided.
    RealTime { mechanics_speedup: f64 },
}

impl Pace {
    pub(crate) fn speedup(self) -> f64 {
        match self {
            Self::Virtual => 1.0,
            Self::RealTime { mechanics_speedup } => mechanics_speedup,
        }
    }
}

/// Ways in which real devices fall short. None by default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quirks {
    /// What the drives lack.
    pub missing: Vec<Feature>,
    /// An LTO-9 cartridge calibrates for two hours on its first load.
    pub calibration: bool,
    /// The room between the drive's own early warning and the end, in place of the scaled figure.
    pub early_warning_bytes: Option<u64>,
    /// The adapter's largest transfer, in place of 2 MiB.
    pub max_transfer_bytes: Option<usize>,
    /// The first cartridge starts in the first drive.
    pub cartridge_in_drive: bool,
    pub dvcid: Dvcid,
    /// The changer honours only 16 bits of a reply's length.
    pub length_16_bits: bool,
    /// The changer refuses to report more elements at once.
    pub max_elements: Option<u16>,
    /// The changer takes a cartridge from a drive only after UNLOAD.
    pub needs_unload: bool,
    pub no_barcode_reader: bool,
    pub six_character_barcodes: bool,
    /// Cleaning cartridges take the first slots, and the first barcodes of the data cartridges.
    pub disguised_cleaners: bool,
}

/// Whether the changer tells its drives' serial numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dvcid {
    #[default]
    Works,
    NotWithVolumeTags,
    Absent,
}

/// An optional ability of a drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    Rao,
    WrapPositions,
    BlockProtection,
    AppendOnly,
    /// The programmable one.
    EarlyWarning,
    Reservations,
    CartridgeMemory,
    DriveTimeouts,
    Logs,
    Locate,
}

impl Feature {
    pub const ALL: [Self; 10] = [
        Self::Rao,
        Self::WrapPositions,
        Self::BlockProtection,
        Self::AppendOnly,
        Self::EarlyWarning,
        Self::Reservations,
        Self::CartridgeMemory,
        Self::DriveTimeouts,
        Self::Logs,
        Self::Locate,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CartridgeKind {
    Data,
    Worm,
    Cleaning,
    /// A cleaning cartridge with no cleanings left.
    SpentCleaning,
}

impl CartridgeKind {
    pub(crate) fn holds_data(self) -> bool {
        matches!(self, Self::Data | Self::Worm)
    }
}
