//! A safetensors file starts with a 64-bit length, and that much JSON about its tensors.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Header, malformed};
use crate::report::shown;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Deserialize)]
struct Tensor {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: (u64, u64),
}

pub fn read(mut file: impl Read, file_bytes: u64) -> io::Result<Header> {
    let (mut length, mut text) = ([0; 8], Vec::new());
    let header_bytes = file.read_exact(&mut length).map(|()| u64::from_le_bytes(length)).ok();
    let header_bytes = header_bytes.filter(|&it| it <= MAX_HEADER_BYTES && it + 8 <= file_bytes);
    let header_bytes = header_bytes.ok_or_else(|| malformed("it has no safetensors header"))?;
    file.take(header_bytes).read_to_end(&mut text)?;
    let garbled =
        |error| malformed(format!("its header is malformed: {}", shown(&format!("{error}"))));
    let mut tensors: BTreeMap<String, &RawValue> =
        serde_json::from_slice(&text).map_err(garbled)?;
    tensors.remove("__metadata__");
    let (mut header, mut data_bytes) = (Header::default(), 0);
    for tensor in tensors.into_values() {
        let Tensor { dtype, shape, data_offsets } =
            serde_json::from_str(tensor.get()).map_err(garbled)?;
        header.add(&dtype, &shape)?;
        data_bytes = data_offsets.1.max(data_bytes);
    }
    match data_bytes.saturating_add(8 + header_bytes) {
        due if due == file_bytes => Ok(header),
        due => Err(malformed(format!("it has {file_bytes} bytes, but its header says {due}"))),
    }
}
