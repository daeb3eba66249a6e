//! Random 128-bit names. Callers draw the bytes.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(utoipa::ToSchema)]
        #[schema(value_type = String)]
        pub struct $name(#[serde(with = "crate::hexed")] pub [u8; 16]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&hex::encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = hex::FromHexError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                hex::FromHex::from_hex(text).map(Self)
            }
        }
    )*};
}

ids! {
    /// One key tree, and every cartridge labelled under it.
    ArchiveId,
    CollectionId,
    /// Some versions, of one collection or several.
    CutId,
    /// One life of a cartridge: reuse gives it a new one.
    LabelId,
    RunId,
    /// Drawn by whoever seals an object or an entry, and mixed into its cipher key.
    SealId,
    /// An append-only sequence of sealed chunks.
    StrandId,
    StripeId,
    VersionId,
}
