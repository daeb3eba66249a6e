//! A node's shelf: files of ciphertext that outlast a restart, so that reading them needs no drive.

use entail_codec::SealId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A place on a shelf.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Shelved {
    /// The name of the node's library.
    pub library: String,
    pub file: SealId,
    /// Where in the file offset 0 is, of a xorb or of a strand.
    pub offset: u64,
}
