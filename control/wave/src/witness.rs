//! Nodes co-sign what a planner shows them, each with a key that no planner has.

use entail_codec::{
    order::Hash,
    sign::{PublicKey, Signature, Signer},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const WITNESS: &str = "entail witness";

/// A node's word that it was shown a hash, and when.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Witness {
    pub node: String,
    pub key: PublicKey,
    /// Unix seconds, by the node's clock.
    pub time: i64,
    pub signature: Signature,
}

impl Witness {
    pub fn new(signer: &Signer, node: &str, time: i64, hash: Hash) -> Self {
        let signature = signer.sign(WITNESS, &(node, time, hash));
        Self { node: node.to_owned(), key: signer.public_key(), time, signature }
    }

    pub fn saw(&self, hash: Hash) -> bool {
        self.key.signed(WITNESS, &(&self.node, self.time, hash), &self.signature)
    }
}
