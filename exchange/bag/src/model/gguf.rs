//! A GGUF file starts with typed keys and values, and then each tensor's shape and type.

use std::io::{self, Read, Take};

use serde_json::{Value, json};

use super::{Header, malformed};

/// The largest vocabularies take a fiftieth of this.
const MAX_HEADER_BYTES: u64 = 1 << 30;
const MAX_KEYS: u64 = 1 << 16;
const MAX_DIMENSIONS: u64 = 8;
const MAX_NESTING: u32 = 8;
/// Longer strings, such as chat templates, are passed over.
const MAX_KEPT_BYTES: u64 = 1024;
const FLOAT: u64 = 6;
const BOOL: u64 = 7;
const DOUBLE: u64 = 12;
const STRING: u64 = 8;
const ARRAY: u64 = 9;

/// By number, from ggml's docs/gguf.md. The empty ones have been withdrawn.
const TENSOR_TYPES: [&str; 40] = [
    "F32", "F16", "Q4_0", "Q4_1", "", "", "Q5_0", "Q5_1", "Q8_0", "Q8_1", "Q2_K", "Q3_K", "Q4_K",
    "Q5_K", "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S",
    "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M", "BF16", "", "", "", "TQ1_0", "TQ2_0", "",
    "", "", "MXFP4",
];

struct Reader<R> {
    file: Take<R>,
    big_endian: bool,
    /// Of a length or a count. Version 1 has shorter ones.
    count_bytes: usize,
}

impl<R: Read> Reader<R> {
    fn number(&mut self, bytes: usize) -> io::Result<u64> {
        let mut number = [0; 8];
        self.file.read_exact(&mut number[..bytes])?;
        self.big_endian.then(|| number[..bytes].reverse());
        Ok(u64::from_le_bytes(number))
    }

    /// Of things that take a byte or more each.
    fn count(&mut self) -> io::Result<u64> {
        let count = self.number(self.count_bytes)?;
        (count <= self.file.limit()).then_some(count).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn string(&mut self) -> io::Result<Option<String>> {
        let (length, mut bytes) = (self.count()?, Vec::new());
        let mut string = self.file.by_ref().take(length);
        if length > MAX_KEPT_BYTES {
            return io::copy(&mut string, &mut io::sink()).map(|_| None);
        }
        string.read_to_end(&mut bytes).map(|_| String::from_utf8(bytes).ok())
    }

    /// Of an array only the length is kept. No fact that is wanted is a negative integer.
    fn value(&mut self, kind: u64, depth: u32) -> io::Result<Option<Value>> {
        let (bytes, signed) = match kind {
            0 | 1 | 7 => (1, kind == 1),
            2 | 3 => (2, kind == 3),
            4..=6 => (4, kind == 5),
            10..=12 => (8, kind == 11),
            STRING => return Ok(self.string()?.map(Value::from)),
            ARRAY if depth < MAX_NESTING => {
                let (kind, length) = (self.number(4)?, self.count()?);
                (0..length).try_for_each(|_| self.value(kind, depth + 1).map(drop))?;
                return Ok(Some(json!({ "length": length })));
            }
            ARRAY => return Err(malformed(format!("the limit is arrays {MAX_NESTING} deep"))),
            _ => {
                return Err(malformed(format!(
                    "its header has a value of the unknown type {kind}"
                )));
            }
        };
        let number = self.number(bytes)?;
        let is_negative = signed && number >> (8 * bytes - 1) == 1;
        Ok(match kind {
            FLOAT => {
                serde_json::Number::from_f64(f32::from_bits(number as u32).into()).map(Into::into)
            }
            DOUBLE => serde_json::Number::from_f64(f64::from_bits(number)).map(Into::into),
            BOOL => Some((number != 0).into()),
            _ => (!is_negative).then(|| number.into()),
        })
    }

    /// Also returns the offset of the last tensor's data.
    fn header(&mut self) -> io::Result<(Header, u64)> {
        if self.number(4)? != u64::from(u32::from_le_bytes(*b"GGUF")) {
            return Err(malformed("it has no GGUF header"));
        }
        let version = self.number(4)? as u32;
        self.big_endian = version.swap_bytes() < version;
        self.count_bytes = match version.min(version.swap_bytes()) {
            1 => 4,
            2 | 3 => 8,
            version => return Err(malformed(format!("GGUF version {version} is not 1, 2 or 3"))),
        };
        let (mut header, tensors, keys) = (Header::default(), self.count()?, self.count()?);
        if keys > MAX_KEYS {
            return Err(malformed(format!("the limit is {MAX_KEYS} keys in a header")));
        }
        for _ in 0..keys {
            let (key, kind) = (self.string()?, self.number(4)?);
            header.metadata.extend(key.zip(self.value(kind, 0)?));
        }
        let mut last_offset = 0;
        for _ in 0..tensors {
            let (_name, dimensions) = (self.string()?, self.number(4)?);
            if dimensions > MAX_DIMENSIONS {
                return Err(malformed(format!("the limit is {MAX_DIMENSIONS} dimensions")));
            }
            let shape: io::Result<Vec<_>> =
                (0..dimensions).map(|_| self.number(self.count_bytes)).collect();
            let (shape, kind) = (shape?, self.number(4)?);
            match TENSOR_TYPES.get(kind as usize).filter(|name| !name.is_empty()) {
                Some(name) => header.add(name, &shape)?,
                None => header.add(&format!("GGML_TYPE_{kind}"), &shape)?,
            }
            last_offset = self.number(8)?.max(last_offset);
        }
        Ok((header, last_offset))
    }
}

pub fn read(file: impl Read, file_bytes: u64) -> io::Result<Header> {
    let file = file.take(file_bytes.min(MAX_HEADER_BYTES));
    match (Reader { file, big_endian: false, count_bytes: 8 }).header() {
        Ok((header, last_offset)) if last_offset < file_bytes => Ok(header),
        Ok(_) => Err(malformed("it ends before its last tensor")),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(malformed("its header is cut short, or is past the limit of 1 GiB"))
        }
        Err(error) => Err(error),
    }
}
