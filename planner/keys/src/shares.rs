//! Shamir shares of a key that unwraps the file.

use std::{collections::BTreeMap, path::PathBuf};

use entail_api::{Result, failed};
use entail_codec::keys::Secret;
use serde::{Deserialize, Serialize};
use vsss_rs::Gf256;
use zeroize::Zeroizing;

use crate::typed;

const KIND: &str = "share";
/// The set, the share's number, and a byte for each of the key's.
const SHARE_BYTES: usize = 4 + 1 + 32;

/// One dealing of shares.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    set: [u8; 4],
    pub threshold: u8,
    pub count: u8,
}

#[derive(Clone)]
pub struct Share {
    set: [u8; 4],
    /// Its number comes first.
    point: Zeroizing<Vec<u8>>,
    /// For messages: its title, or the file that it was read from.
    name: String,
}

impl Share {
    pub fn load(files: &[PathBuf]) -> Result<Vec<Self>> {
        let mut shares = Vec::new();
        for file in files {
            for &[a, b, c, d, ref point @ ..] in typed::read::<SHARE_BYTES>(KIND, file)?.iter() {
                let (point, name) = (point.to_vec().into(), file.display().to_string());
                shares.push(Self { set: [a, b, c, d], point, name });
            }
        }
        Ok(shares)
    }

    pub fn text(&self) -> Zeroizing<String> {
        typed::write(KIND, &self.name, &Zeroizing::new([&self.set[..], &self.point].concat()))
    }
}

impl Split {
    pub(crate) fn deal(threshold: u8, count: u8) -> Result<(Self, Secret, Vec<Share>)> {
        if !(2..=count).contains(&threshold) {
            return Err(failed(format!(
                "a threshold of {threshold} with {count} shares: it must be from 2 to their number"
            )));
        }
        let (set, key) = (rand::random(), Secret(rand::random()));
        let points = Gf256::split_bytes(threshold.into(), count.into(), key.0, rand::rng());
        let share = |point: Vec<u8>| Share {
            set,
            name: format!(
                "Entail key share {} of {count}. Any {threshold} open the key file.",
                point[0]
            ),
            point: point.into(),
        };
        let shares = points.map_err(failed)?.into_iter().map(share).collect();
        Ok((Self { set, threshold, count }, key, shares))
    }

    pub(crate) fn combine(self, shares: &[Share]) -> Result<Secret> {
        if let Some(stray) = shares.iter().find(|share| share.set != self.set) {
            return Err(failed(format!(
                "{} is not one of this key file's present shares: it is of another archive, or \
                 from before a reshare",
                stray.name
            )));
        }
        let distinct: BTreeMap<_, _> =
            shares.iter().map(|share| (share.point[0], share.point.to_vec())).collect();
        if distinct.len() < self.threshold.into() {
            let (threshold, given) = (self.threshold, distinct.len());
            return Err(failed(format!("it takes {threshold} different shares, not {given}")));
        }
        let points = Zeroizing::new(Vec::from_iter(distinct.into_values()));
        let key = Zeroizing::new(Gf256::combine_bytes(&*points).map_err(failed)?);
        key[..].try_into().map(Secret).map_err(failed)
    }
}
