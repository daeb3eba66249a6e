//! Tiles on their way from one node's stage to another's.

use std::collections::VecDeque;

use entail_wave::{Cancel, Cause, Download, Failure, Frame, Hangup, Span, Ticket, Tile};

use crate::{Engine, net::Sink, node_failure, shard::Task, stage::Slot, unless_cancelled};

const WRITES_IN_FLIGHT: usize = 4;

impl Engine {
    /// Sends each tile as one frame, and waits until they have all been taken.
    pub fn offer(
        &self,
        tiles: Vec<Tile>,
        download: Download,
        cancel: &Cancel,
    ) -> Result<(), Failure> {
        self.stage.has_all(&tiles)?;
        let (stage, pool, cancel) = (self.stage.clone(), self.pool.clone(), cancel.clone());
        let send = async move || {
            let mut sink = Sink::new(download);
            for (tile, tag) in tiles.iter().zip(0..) {
                let (read, mut buffer) = (stage.read_tile(tile).await?, pool.take());
                buffer[..read.len()].copy_from_slice(&read);
                let spans = vec![Span { tag, offset: 0, range: 0..read.len() }];
                sink.send(Frame { data: bytes::Bytes::from_owner(buffer), spans }).await?;
            }
            sink.close().await
        };
        self.next_shard().spawn(async move || unless_cancelled(&cancel, send()).await).join()
    }

    /// Copies another node's offer of `tiles`, and tells `staged` of each copy. They do not count
    /// against the stage's size, since they have been counted against the other's.
    pub fn fetch(
        &self,
        ticket: &Ticket,
        tiles: &[Tile],
        cancel: &Cancel,
        mut staged: impl FnMut(Tile),
    ) -> Result<(), Failure> {
        let (shard, mut expected) = (self.next_shard(), tiles.iter());
        let (mut writes, mut stored) = (VecDeque::<Task<_>>::new(), Ok(()));
        let mut finish = |write: Task<Result<Tile, Failure>>| write.join().map(&mut staged);
        let received = ticket.receive(|frame, _| {
            cancel.check().map_err(|_| Hangup)?;
            let Some(Frame { data, .. }) = frame else { return Ok(false) };
            let Some(&tile) = expected.next().filter(|tile| tile.bytes as usize == data.len())
            else {
                stored = Err(node_failure("another node sent other tiles than were expected"));
                return Err(Hangup);
            };
            let (stage, data) = (self.stage.clone(), data.clone());
            writes.push_back(shard.spawn(async move || {
                let slot = stage.extra_slot();
                let crc32c = slot.write(Slot::filled(&data), data.len()).await?;
                Ok(Tile::new(tile.strand, tile.offset, tile.bytes, crc32c, slot.keep()))
            }));
            if writes.len() > WRITES_IN_FLIGHT {
                stored = writes.pop_front().map_or(Ok(()), &mut finish);
            }
            stored.as_ref().map(|()| true).map_err(|_| Hangup)
        });
        writes.into_iter().map(finish).fold(stored, Result::and).and(received)?;
        let short = || Failure::new(Cause::Unreachable, "another node's offer ended early");
        expected.next().map_or(Ok(()), |_| Err(short()))
    }
}
