//! Plain records, straight between a drive and a client's stream.

use std::ops::{ControlFlow, Range};

use entail_codec::{block::BlockSize, crc32c};
use entail_device::{Fault, RECORD_SLACK_BYTES, Read};
use entail_wave::{
    Ack, Activity, Cancel, Download, Failure, Frame, MAX_RAW_RECORD_BYTES, Put, RawStep, Span,
    Upload, wire::PUTS_IN_FLIGHT,
};

use crate::{Engine, Tape, TapeError, net::Sink, node_failure, pool::Pool, unless_cancelled};

const FRAMES_QUEUED: usize = 16;

/// The node's end of a stream of records to write. The stream ends when it is dropped.
#[derive(Clone)]
pub struct RawInflow {
    puts: flume::Receiver<Put>,
    replies: flume::Sender<Result<Ack, Failure>>,
}

impl RawInflow {
    pub fn open() -> (Self, Upload) {
        let ((puts, queue), (replies, acks)) = (flume::bounded(PUTS_IN_FLIGHT), flume::unbounded());
        (Self { puts: queue, replies }, Upload { puts, acks })
    }

    pub fn fail(self, failure: Failure) {
        self.replies.send(Err(failure)).ok();
    }

    fn next(&self, cancel: &Cancel) -> Result<Put, Failure> {
        loop {
            match self.puts.recv_timeout(Cancel::POLL) {
                Ok(put) => return Ok(put),
                Err(flume::RecvTimeoutError::Timeout) => cancel.check()?,
                Err(_) => return Err(node_failure("the client sent fewer records than it said")),
            }
        }
    }
}

/// Where records that have been read go.
#[derive(Clone)]
pub struct RawOutflow {
    frames: flume::Sender<Frame>,
    pool: Pool,
}

impl Engine {
    /// Also returns what waits until the consumer has taken all, once every clone has been dropped.
    pub fn raw_outflow(
        &self,
        download: Download,
        cancel: &Cancel,
    ) -> (RawOutflow, impl FnOnce() -> Result<(), Failure> + use<>) {
        let ((frames, queue), cancel) = (flume::bounded(FRAMES_QUEUED), cancel.clone());
        let send = async move || {
            let mut sink = Sink::new(download);
            while let Ok(frame) = queue.recv_async().await {
                sink.send(frame).await?;
                sink.newly_taken_bytes();
            }
            sink.close().await
        };
        let task = self.next_shard().spawn(async move || unless_cancelled(&cancel, send()).await);
        (RawOutflow { frames, pool: self.pool.clone() }, || task.join())
    }
}

/// Blocks of one extent that have yet to be delivered.
#[derive(Clone)]
pub struct RawUnread {
    pub tag: u32,
    /// The first of the whole extent.
    pub origin: u64,
    pub blocks: Range<u64>,
}

impl Tape<'_> {
    /// What cannot be read stays in `unread`, and is reported at the end, so that another drive may try.
    pub fn read_raw(
        &mut self,
        unread: &mut Vec<RawUnread>,
        record_bytes: usize,
        out: &RawOutflow,
    ) -> Result<(), TapeError> {
        let extents = Vec::from_iter(unread.iter().map(|extent| extent.blocks.clone()));
        let longest = BlockSize::try_from(MAX_RAW_RECORD_BYTES as u32).expect("it is a block size");
        let mut last_damage = Ok(());
        let visit = |tape: &mut Self, at: usize| {
            while let RawUnread { tag, origin, ref blocks } = unread[at]
                && let Some(block) = blocks.clone().next()
            {
                let offset = (block - origin) * record_bytes as u64;
                match tape.send_raw(block, record_bytes, (tag, offset), out) {
                    Ok(true) => {}
                    Ok(false) => unread[at].blocks.end = block,
                    Err(error) => {
                        last_damage = Err(error.spoils_only_blocks()?);
                        unread.push(RawUnread { tag, origin, blocks: block..block + 1 });
                    }
                }
                unread[at].blocks.start += 1;
            }
            Ok(ControlFlow::Continue(()))
        };
        let toured = self.tour(&extents, longest, |_| true, visit);
        unread.retain(|extent| !extent.blocks.is_empty());
        toured.and(last_damage)
    }

    /// Returns false past the end of the data.
    fn send_raw(
        &mut self,
        block: u64,
        record_bytes: usize,
        (tag, offset): (u32, u64),
        out: &RawOutflow,
    ) -> Result<bool, TapeError> {
        let mut buffer = out.pool.take();
        let length = match self.read_at(block, &mut buffer, record_bytes) {
            Ok(Read::Record { length, .. }) => length,
            Ok(Read::Filemark) => return Ok(true),
            Ok(Read::EndOfData) => return Ok(false),
            Ok(Read::TooLong) => {
                let most = record_bytes.min(self.drive.max_record_bytes());
                let problem = format!("it is longer than the {most} bytes that could be read");
                return Err(TapeError::Block { position: block, problem });
            }
            Err(TapeError::Device(error))
                if matches!(error.fault(), Fault::PastEndOfData | Fault::NoEndOfData) =>
            {
                return Ok(false);
            }
            Err(error) => return Err(error),
        };
        let spans = vec![Span { tag, offset, range: 0..length }];
        let frame = Frame { data: bytes::Bytes::from_owner(buffer), spans };
        Ok(out.frames.send(frame).map(|()| true).map_err(|_| Failure::hung_up())?)
    }

    /// It writes past the early warning, since its client has measured the room.
    pub fn write_raw(&mut self, steps: &[RawStep], inflow: &RawInflow) -> Result<(), TapeError> {
        for step in steps {
            self.cancel.check()?;
            match *step {
                RawStep::Locate { partition, block } => {
                    self.turn_to(Activity::Positioning);
                    self.drive.locate_in(partition, block)?;
                }
                RawStep::Records(count) => (0..count).try_for_each(|_| self.take_raw(inflow))?,
                RawStep::Filemarks(count) => self.drive.write_filemarks(count.into())?,
                RawStep::Attribute { id, format, ref value } => {
                    self.drive.write_attribute(0, id, format, value)?;
                }
                RawStep::Coherency { partition, count, set, ref client } => {
                    self.drive.write_coherency(partition, count, set, client)?;
                }
            }
        }
        Ok(self.drive.write_filemarks(0)?)
    }

    fn take_raw(&mut self, inflow: &RawInflow) -> Result<(), TapeError> {
        let mut put = inflow.next(self.cancel)?;
        let length = match put.cuts[..] {
            [cut] if cut.bytes <= put.data.len() => cut.bytes,
            _ => return Err(node_failure("a client sent a put that is not one record").into()),
        };
        put.data.resize(put.data.len().max(length + RECORD_SLACK_BYTES), 0);
        let crc32c = crc32c(&put.data[..length]);
        self.write_with_crc(&mut put.data, length, crc32c)?;
        inflow.replies.send(Ok(Ack { sealed: Vec::new(), spent: put })).ok();
        Ok(())
    }
}
