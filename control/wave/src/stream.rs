//! The frames that carry plaintext between a client and a node.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use bytes::Bytes;
use entail_codec::chunk::Part;
use parking_lot::Mutex;

use crate::Failure;

/// An ingest stream that a node is ready for.
pub enum Inlet {
    Here(Upload),
}

impl Inlet {
    pub fn open(self) -> Result<Upload, Failure> {
        match self {
            Self::Here(upload) => Ok(upload),
        }
    }
}

/// The client's end of an ingest stream. Each [`Put`] gets one [`Ack`]. Once `puts` is dropped and
/// all is staged, `acks` ends; if it could not be staged, its last item says why.
pub struct Upload {
    pub puts: flume::Sender<Put>,
    pub acks: flume::Receiver<Result<Ack, Failure>>,
}

/// Plaintext of one or more objects, end to end.
#[derive(Default)]
pub struct Put {
    pub data: Vec<u8>,
    pub cuts: Vec<Cut>,
}

/// The next bytes of a [`Put`], which continue the open object or start one.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    /// Not 0, and whole chunks unless the object ends.
    pub bytes: usize,
    pub ends_object: bool,
}

pub struct Ack {
    /// The objects that ended in the put.
    pub sealed: Vec<Part>,
    /// The put, to be filled again.
    pub spent: Put,
}

/// Plaintext whose tags have verified.
pub struct Frame {
    pub data: Bytes,
    pub spans: Vec<Span>,
}

#[derive(Clone, Debug)]
pub struct Span {
    pub tag: u32,
    pub offset: u64,
    /// In the frame's data.
    pub range: Range<usize>,
}

/// The node's end of a recall stream. It has a lane for each of the client's threads.
///
/// Frames of one tag keep to one lane, and so keep their order, which lets the client hash as it
/// writes.
#[derive(Clone)]
pub struct Download {
    lanes: Vec<flume::Sender<Frame>>,
    /// The tags that frames lately ended with, and their lanes. Newest first.
    recent: Arc<Mutex<VecDeque<(u32, usize)>>>,
}

/// The client has stopped listening.
#[derive(Debug)]
pub struct Hangup;

impl Download {
    /// For all lanes. A client's thread must have work for as long as its shard may wait for a core.
    const FRAMES_QUEUED: usize = 32;
    const RECENT_TAGS: usize = 64;

    pub fn open(lanes: usize) -> (Self, Vec<flume::Receiver<Frame>>) {
        let (lanes, ends) =
            (0..lanes).map(|_| flume::bounded(Self::FRAMES_QUEUED.div_ceil(lanes))).unzip();
        (Self { lanes, recent: Arc::default() }, ends)
    }

    pub async fn send(&self, frame: Frame) -> Result<(), Hangup> {
        let Some(last) = frame.spans.last() else { return Ok(()) };
        self.lanes[self.lane(last.tag)].send_async(frame).await.map_err(|_| Hangup)
    }

    pub fn is_closed(&self) -> bool {
        self.lanes.iter().any(flume::Sender::is_disconnected)
    }

    fn lane(&self, tag: u32) -> usize {
        let mut recent = self.recent.lock();
        let known = recent.iter().position(|&(seen, _)| seen == tag);
        let lane = known.and_then(|at| recent.remove(at)).map(|(_, lane)| lane);
        // Two long files that have landed in one lane are parted once another lane falls idle.
        let shared =
            |lane: usize| known != Some(0) && recent.front().is_some_and(|&(_, last)| last == lane);
        let crowded = |lane: usize| {
            shared(lane)
                && self.lanes[lane].is_full()
                && self.lanes.iter().any(flume::Sender::is_empty)
        };
        let lane = lane.filter(|&lane| !crowded(lane)).unwrap_or_else(|| {
            let age = |lane| recent.iter().position(|&(_, used)| used == lane);
            (0..self.lanes.len()).max_by_key(|&lane| age(lane).unwrap_or(usize::MAX)).unwrap_or(0)
        });
        recent.push_front((tag, lane));
        recent.truncate(Self::RECENT_TAGS);
        lane
    }
}
