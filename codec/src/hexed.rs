//! Byte arrays that are hexadecimal in JSON, and raw in a record. For `#[serde(with)]`.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

pub fn serialize<S: Serializer, const N: usize>(bytes: &[u8; N], to: S) -> Result<S::Ok, S::Error>
where
    [u8; N]: Serialize,
{
    if to.is_human_readable() { hex::serialize(bytes, to) } else { bytes.serialize(to) }
}

pub fn deserialize<'de, D: Deserializer<'de>, const N: usize>(from: D) -> Result<[u8; N], D::Error>
where
    [u8; N]: Deserialize<'de>,
{
    if !from.is_human_readable() {
        return Deserialize::deserialize(from);
    }
    let mut bytes = [0; N];
    hex::decode_to_slice(String::deserialize(from)?, &mut bytes).map_err(D::Error::custom)?;
    Ok(bytes)
}
