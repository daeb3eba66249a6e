//! What crosses a stream's TLS connection.
//!
//! A message is two little-endian 32-bit lengths, then a head in JSON, then data. Each side counts the
//! frames, puts or acks that it has had, and says how many when it connects again.

use std::{io, time::Duration};

use entail_codec::{chunk::Part, hexed};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Cut, Failure, Frame, Span};

/// Puts that may be unanswered. A node always has room for them, and so never stops reading.
pub const PUTS_IN_FLIGHT: usize = 8;
pub const MAX_DATA_BYTES: usize = 2 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromClient {
    /// `holder` is the client's own random number. Once a ticket is used, only its holder can return.
    Hello {
        #[serde(with = "hexed")]
        secret: [u8; 32],
        #[serde(with = "hexed")]
        holder: [u8; 16],
        received: u64,
    },
    /// How many frames it has taken. It is repeated as a sign of life.
    Received(u64),
    Put(Vec<Cut>),
    /// There are no more puts, or no more frames are wanted.
    End,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromNode {
    /// How many puts it has had.
    Welcome(u64),
    Ping,
    /// The tag, offset and length of each span. Their bytes follow, end to end.
    Frame(Vec<(u32, u64, u32)>),
    Sealed(Vec<Part>),
    End,
    Failed(Failure),
}

impl FromClient {
    pub const MAX_HEAD_BYTES: usize = 32 << 20;
}

impl FromNode {
    /// A put can end half a million objects of one byte.
    pub const MAX_HEAD_BYTES: usize = 256 << 20;

    pub fn frame(spans: &[Span]) -> Self {
        let run = |run: &[Span]| {
            let bytes = run.iter().map(|span| span.range.len() as u32).sum();
            (run[0].tag, run[0].offset, bytes)
        };
        let follows = |a: &Span, b: &Span| a.tag == b.tag && a.end() == b.offset;
        Self::Frame(spans.chunk_by(follows).map(run).collect())
    }
}

/// All of a message but its data.
pub fn encode(head: &impl Serialize, data_bytes: usize) -> Vec<u8> {
    let mut message = vec![0; 8];
    serde_json::to_writer(&mut message, head).expect("a Vec takes any head");
    let head_bytes = message.len() as u32 - 8;
    message[..4].copy_from_slice(&head_bytes.to_le_bytes());
    message[4..8].copy_from_slice(&(data_bytes as u32).to_le_bytes());
    message
}

/// Of the head and of the data.
pub fn lengths(start: [u8; 8], max_head_bytes: usize) -> io::Result<(usize, usize)> {
    let both = u64::from_le_bytes(start);
    let (head_bytes, data_bytes) = (both as u32 as usize, (both >> 32) as usize);
    if head_bytes > max_head_bytes || data_bytes > MAX_DATA_BYTES {
        return Err(malformed("a message is too long"));
    }
    Ok((head_bytes, data_bytes))
}

pub fn decode<T: DeserializeOwned>(head: &[u8]) -> io::Result<T> {
    serde_json::from_slice(head).map_err(|_| malformed("a message is malformed"))
}

pub fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

pub fn frame(runs: Vec<(u32, u64, u32)>, data: Vec<u8>) -> io::Result<Frame> {
    let mut end = 0;
    let span = |(tag, offset, bytes): (u32, u64, u32)| {
        end += bytes as usize;
        Span { tag, offset, range: end - bytes as usize..end }
    };
    let spans = Vec::from_iter(runs.into_iter().map(span));
    if end != data.len() || spans.iter().any(|span| span.offset >= 1 << 63) {
        return Err(malformed("a frame's spans are not its data"));
    }
    Ok(Frame { data: data.into(), spans })
}

/// How long each side of a stream waits for the other to connect, or to connect again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Patience(pub u32);

impl Patience {
    pub fn whole(self) -> Duration {
        Duration::from_millis(self.0.max(100).into())
    }

    /// A connection that is silent for this long is given up.
    pub fn silence(self) -> Duration {
        self.whole() / 2
    }

    pub fn ping(self) -> Duration {
        (self.whole() / 8).min(Duration::from_secs(1))
    }
}
