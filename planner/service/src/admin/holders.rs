//! Tokens and enrolled machines.

use entail_api::{Result, failed};
use entail_codec::order::Hash;
use serde::{Serialize, de::DeserializeOwned};

use crate::catalogue::{Db, args};

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Holder {
    Token,
    Member,
}

impl Db<'_> {
    /// By name, each with the hash of its secret.
    pub fn holders<T: DeserializeOwned>(&mut self, kind: Holder) -> Result<Vec<(Option<Hash>, T)>> {
        let holder = |(secret, body): (Option<String>, String)| {
            let secret = secret.map(|hash| hash.parse().map_err(failed)).transpose()?;
            Ok((secret, serde_json::from_str(&body).map_err(failed)?))
        };
        let sql = "SELECT secret, body FROM holders WHERE kind = $1 ORDER BY name";
        self.all(sql, args![kind.to_string()])?.into_iter().map(holder).collect()
    }

    pub fn save_holder(
        &mut self,
        kind: Holder,
        name: &str,
        secret: Option<Hash>,
        body: &impl Serialize,
    ) -> Result<()> {
        let body = serde_json::to_string(body).map_err(failed)?;
        self.run(
            "INSERT INTO holders (kind, name, secret, body) VALUES ($1, $2, $3, $4)
             ON CONFLICT (kind, name) DO UPDATE SET secret = $3, body = $4",
            args![kind.to_string(), name, secret.map(|hash| hash.to_string()), body],
        )
        .map(drop)
    }
}
