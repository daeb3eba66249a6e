//! An order to destroy keys. It names no path, so it can outlive what it destroys.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{
    ArchiveId, Error, Time,
    keys::LeafSet,
    sign::{PublicKey, Signature, Signer},
};

const APPROVAL: &str = "entail approval";
const ORDER: &str = "entail order";

/// What an approver agrees to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub archive: ArchiveId,
    pub collection: String,
    pub authority: String,
    pub leaves: LeafSet,
}

/// A SHA-256.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(value_type = String)]
pub struct Hash(#[serde(with = "crate::hexed")] pub [u8; 32]);

/// An approver's signature on the hash of some terms. As text it is `KEY:SIGNATURE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Approval {
    pub key: PublicKey,
    pub signature: Signature,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub terms: Terms,
    pub time: Time,
    pub ordered_by: String,
    /// A salted hash of the selector. Only whoever gave the order has the salt.
    pub selection: Hash,
    pub files: u64,
    pub approvals: Vec<Approval>,
}

/// An order under the archive's own signature.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedOrder {
    pub order: Order,
    pub signature: Signature,
}

impl Hash {
    pub fn of(record: &impl Serialize) -> Self {
        Self(Sha256::digest(crate::encode(record)).into())
    }
}

impl Approval {
    pub fn new(approver: &Signer, terms: Hash) -> Self {
        Self { key: approver.public_key(), signature: approver.sign(APPROVAL, &terms) }
    }

    pub fn is_for(&self, terms: Hash) -> bool {
        self.key.signed(APPROVAL, &terms, &self.signature)
    }
}

impl Order {
    pub fn sign(self, archive: &Signer) -> SignedOrder {
        SignedOrder { signature: archive.sign(ORDER, &self), order: self }
    }
}

impl SignedOrder {
    pub fn id(&self) -> Hash {
        Hash::of(&self.order.terms)
    }

    pub fn is_signed_by(&self, archive: PublicKey) -> bool {
        archive.signed(ORDER, &self.order, &self.signature)
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Hash {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.trim()).map(Self)
    }
}

impl fmt::Display for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.key, self.signature)
    }
}

impl FromStr for Approval {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = |(key, signature): (&str, &str)| {
            Some(Self { key: key.parse().ok()?, signature: signature.parse().ok()? })
        };
        text.split_once(':').and_then(parse).ok_or(Error::Malformed)
    }
}
