//! Takes the head to one extent after another, in the quickest order, and learns from the times.

use std::ops::{ControlFlow, Range};

use entail_codec::block::BlockSize;
use entail_device::{RECORD_SLACK_BYTES, Read};
use entail_order::{Approach, CostModel, Orderer, Step};
use entail_wave::Activity;

use crate::{Tape, TapeError};

impl Tape<'_> {
    /// `visit` reads an extent, by its index, and says whether to go on. One that is no longer `wanted`
    /// when its turn comes is passed by.
    pub(crate) fn tour(
        &mut self,
        extents: &[Range<u64>],
        block_size: BlockSize,
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(&mut Self, usize) -> Result<ControlFlow<()>, TapeError>,
    ) -> Result<(), TapeError> {
        let (geometry, published) = (self.geometry, CostModel::published(self.geometry.media()));
        let mut head = self.drive.position()?;
        let mut steps =
            entail_order::plan(geometry, &self.experience.fit.model(), head, extents).steps;
        let order: Vec<_> = steps.iter().map(|step| step.extent).collect();
        let par_s = entail_order::price(geometry, &published, head, extents, &order);
        let mut orderer = Orderer::Solver;
        if self.experience.rivalry.choose(extents.len()) == Orderer::Drive
            && let Some(order) = self.drive.recommended_order(extents)?
        {
            orderer = Orderer::Drive;
            steps = order
                .into_iter()
                .map(|extent| Step { extent, approach: Approach::Locate })
                .collect();
        }
        self.meter.set_out(geometry, steps.iter().map(|step| extents[step.extent].clone()));
        let (mut positioning_s, mut passed_by) = (0.0, false);
        for Step { extent, approach } in steps {
            if !wanted(extent) {
                passed_by = true;
                continue;
            }
            // A short gap may have grown long.
            let approach = if passed_by { Approach::Locate } else { approach };
            self.turn_to(Activity::Positioning);
            let (started, start) = (self.drive.now(), extents[extent].start);
            // Whatever goes wrong on the way, the read that follows locates again, and takes the blame
            // for its own blocks.
            let located = match approach {
                Approach::ReadThrough => self.pass_over(head..start, block_size).map(|_| false),
                Approach::Locate => self.drive.locate(start).map(|()| true).map_err(Into::into),
            };
            let located = located.or_else(|error| error.spoils_only_blocks().map(|_| false))?;
            let seconds = (self.drive.now() - started).as_secs_f64();
            if located {
                self.experience.fit.observe(geometry, head, start, seconds);
            }
            (head, positioning_s) = (extents[extent].end, positioning_s + seconds);
            if visit(self, extent)?.is_break() {
                return Ok(());
            }
            self.meter.extent_done();
        }
        if passed_by {
            return Ok(());
        }
        let measured_s = positioning_s + published.rewind_s(geometry, head);
        self.experience.rivalry.observe(orderer, extents.len(), par_s, measured_s);
        Ok(())
    }

    /// Reads blocks without looking at them, and returns their length.
    fn pass_over(&mut self, blocks: Range<u64>, block_size: BlockSize) -> Result<u64, TapeError> {
        let (mut buffer, mut bytes) = (Vec::new(), 0);
        for block in blocks {
            buffer.resize(block_size.record_bytes() + RECORD_SLACK_BYTES, 0);
            if let Read::Record { length, .. } =
                self.read_at(block, &mut buffer, block_size.record_bytes())?
            {
                bytes += length as u64;
            }
        }
        Ok(bytes)
    }

    /// Reads extents as a recall would, and returns their length. It is for measuring a drive.
    pub fn sample(
        &mut self,
        extents: &[Range<u64>],
        block_size: BlockSize,
    ) -> Result<u64, TapeError> {
        let mut bytes = 0;
        self.tour(
            extents,
            block_size,
            |_| true,
            |tape, extent| {
                bytes += tape.pass_over(extents[extent].clone(), block_size)?;
                Ok(ControlFlow::Continue(()))
            },
        )?;
        Ok(bytes)
    }
}
