//! The kinds of LTO cartridge, with IBM's published figures for each.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A cartridge format. WORM cartridges share the format of their rewritable twins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Media {
    Lto7,
    /// An LTO-7 cartridge initialised at 9 TB by an LTO-8 drive.
    Lto7M,
    Lto8,
    Lto9,
    Lto10,
    /// The 40 TB LTO-10 cartridge.
    Lto10P,
}

struct Facts {
    name: &'static str,
    suffix: &'static str,
    worm_suffix: Option<&'static str>,
    density_code: u8,
    capacity_tb: u64,
    wraps: u32,
    native_mb_per_s: u64,
}

impl Media {
    pub const ALL: [Self; 6] =
        [Self::Lto7, Self::Lto7M, Self::Lto8, Self::Lto9, Self::Lto10, Self::Lto10P];

    fn facts(self) -> Facts {
        let (name, suffix, worm_suffix, density_code, capacity_tb, wraps, native_mb_per_s) =
            match self {
                Self::Lto7 => ("LTO-7", "L7", Some("LX"), 0x5C, 6, 112, 300),
                Self::Lto7M => ("LTO-7M", "M8", None, 0x5D, 9, 168, 300),
                Self::Lto8 => ("LTO-8", "L8", Some("LY"), 0x5E, 12, 208, 360),
                Self::Lto9 => ("LTO-9", "L9", Some("LZ"), 0x60, 18, 280, 400),
                Self::Lto10 => ("LTO-10", "LA", Some("LH"), 0x62, 30, 472, 400),
                Self::Lto10P => ("LTO-10P", "PA", None, 0x63, 40, 472, 400),
            };
        Facts { name, suffix, worm_suffix, density_code, capacity_tb, wraps, native_mb_per_s }
    }

    /// The format that an eight-character barcode announces. Six characters announce none.
    pub fn of_barcode(barcode: &str) -> Option<Self> {
        let suffix = barcode.get(6..)?;
        Self::ALL.into_iter().find(|media| {
            media.facts().suffix == suffix || media.facts().worm_suffix == Some(suffix)
        })
    }

    pub fn of_density_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|media| media.density_code() == code)
    }

    /// The last two characters of a rewritable cartridge's barcode.
    pub fn suffix(self) -> &'static str {
        self.facts().suffix
    }

    pub fn worm_suffix(self) -> Option<&'static str> {
        self.facts().worm_suffix
    }

    pub fn density_code(self) -> u8 {
        self.facts().density_code
    }

    /// Nominal and uncompressed.
    pub fn capacity_bytes(self) -> u64 {
        self.facts().capacity_tb * 1_000_000_000_000
    }

    pub fn wraps(self) -> u32 {
        self.facts().wraps
    }

    /// In a full-height drive.
    pub fn native_bytes_per_s(self) -> u64 {
        self.facts().native_mb_per_s * 1_000_000
    }

    /// Whether a drive of that LTO generation reads and writes this format.
    pub fn fits_drive(self, generation: u8) -> bool {
        matches!(
            (generation, self),
            (7, Self::Lto7)
                | (8, Self::Lto7 | Self::Lto7M | Self::Lto8)
                | (9, Self::Lto8 | Self::Lto9)
                | (10, Self::Lto10 | Self::Lto10P)
        )
    }
}

impl fmt::Display for Media {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.facts().name)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("unknown media {0:?}; use LTO-7, LTO-7M, LTO-8, LTO-9, LTO-10 or LTO-10P")]
pub struct UnknownMedia(String);

impl FromStr for Media {
    type Err = UnknownMedia;

    /// Takes `LTO-9`, `lto9` or the barcode suffix `L9`.
    fn from_str(text: &str) -> Result<Self, UnknownMedia> {
        let plain = |name: &str| name.replace(['-', ' ', '_'], "").to_ascii_uppercase();
        let wanted = plain(text);
        Self::ALL
            .into_iter()
            .find(|media| plain(media.facts().name) == wanted || media.suffix() == wanted)
            .ok_or_else(|| UnknownMedia(text.to_owned()))
    }
}

impl TryFrom<String> for Media {
    type Error = UnknownMedia;

    fn try_from(text: String) -> Result<Self, UnknownMedia> {
        text.parse()
    }
}

impl From<Media> for String {
    fn from(media: Media) -> Self {
        media.to_string()
    }
}
