//! Parsers for each encoding, which also demand that what was accepted survives being written again.

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use serde::{Serialize, de::DeserializeOwned};

use crate::Seeds;

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("it is plain data")
}

pub fn texts<T: ToString>(all: impl IntoIterator<Item = T>) -> Seeds {
    all.into_iter().map(|text| text.to_string().into_bytes()).collect()
}

pub fn json<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let value = serde_json::from_slice(bytes).ok()?;
    serde_json::from_slice::<T>(&to_json(&value)).expect("what was written is read");
    Some(value)
}

pub fn postcard<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let value = entail_codec::decode(bytes).ok()?;
    let written = entail_codec::encode(&value);
    let again: T = entail_codec::decode(&written).expect("what was written is read");
    assert_eq!(entail_codec::encode(&again), written);
    Some(value)
}

pub fn text<T: FromStr<Err: Debug> + Display>(bytes: &[u8]) -> Option<T> {
    let value: T = str::from_utf8(bytes).ok()?.parse().ok()?;
    let written = value.to_string();
    let again: T = written.parse().unwrap_or_else(|error| panic!("{written:?}: {error:?}"));
    assert_eq!(again.to_string(), written);
    Some(value)
}

/// For bytes that were given to several parsers.
pub fn any(accepted: impl IntoIterator<Item = bool>) -> Option<()> {
    accepted.into_iter().any(|accepted| accepted).then_some(())
}
