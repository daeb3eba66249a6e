//! Ed25519 signatures. Each is over a purpose and a record, so that one cannot pass for another.

use std::{fmt, str::FromStr};

use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::keys::Secret;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(value_type = String)]
pub struct PublicKey(#[serde(with = "crate::hexed")] pub [u8; 32]);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(value_type = String)]
pub struct Signature(#[serde(with = "hex")] Vec<u8>);

pub struct Signer(Ed25519KeyPair);

fn message(purpose: &str, record: &impl Serialize) -> Vec<u8> {
    crate::encode(&(purpose, record))
}

impl Signer {
    pub fn new(seed: &Secret) -> Self {
        Self(Ed25519KeyPair::from_seed_unchecked(&seed.0).expect("any 32 bytes are a seed"))
    }

    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().try_into().expect("a public key is 32 bytes"))
    }

    pub fn sign(&self, purpose: &str, record: &impl Serialize) -> Signature {
        Signature(self.0.sign(&message(purpose, record)).as_ref().to_vec())
    }
}

impl PublicKey {
    pub fn signed(&self, purpose: &str, record: &impl Serialize, signature: &Signature) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, self.0);
        key.verify(&message(purpose, record), &signature.0).is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.trim()).map(Self)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

impl FromStr for Signature {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::decode(text.trim()).map(Self)
    }
}
