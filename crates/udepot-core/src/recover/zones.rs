//! Bringing zones into line with the log, after a crash or after another program has used the
//! drive.
//!
//! A zone cannot be overwritten, so whatever a crash left beyond the log's end stays there. The
//! lane continues after those leftovers, and a checkpoint records the lane's new position before
//! anything is written there.
//!
//! This file also writes recovery's own checkpoint, which stores without zones use too.

use std::sync::Arc;

use udepot_io::{Buffer, Driver, Zone, ZoneState};
use udepot_log::checkpoint::Summary;
use udepot_log::{Location, Sequence, Space, UsageTable};

use crate::trace::reached;
use crate::volume::{Chain, SavedOrders, Volume, Window};
use crate::{Error, Result, Shortage};

/// Makes the changes to zones and the checkpoint that a recovered store needs before it takes
/// writes.
pub(super) struct Tidier<'a> {
    pub(super) volume: &'a Volume,
    pub(super) driver: &'a Driver,
    pub(super) usage_table: &'a mut UsageTable,
    pub(super) space: &'a mut Space,
}

impl Tidier<'_> {
    /// Returns the state of each segment's zone, and retires the free zones that have worn out.
    pub(super) fn segment_scan(&mut self) -> Result<Vec<Zone>> {
        let Volume { array, placement, geometry, .. } = self.volume;
        let (segments, mut zones): (Vec<_>, _) = (geometry.segments().collect(), Vec::new());
        for run in
            segments.chunk_by(|&one, &next| placement.device_of(one) == placement.device_of(next))
        {
            zones.extend(array.zones(placement.start(run[0]), run.len())?);
        }
        for (segment, zone) in geometry.segments().zip(&zones) {
            if zone.state.is_worn_out() && self.space.is_free(segment) {
                self.space.retire(self.usage_table, segment);
            }
        }
        Ok(zones)
    }

    /// Resets the free zones, and finishes each open zone that no lane writes to. Returns whether
    /// any lane had to skip what a crash left.
    pub(super) async fn tidy(&mut self, zones: &[Zone]) -> Result<bool> {
        let (volume, driver) = (self.volume, self.driver);
        for (segment, zone) in volume.geometry.segments().zip(zones) {
            if zone.state != ZoneState::Empty && self.space.is_free(segment) {
                for worn in volume.recycle(driver, &[segment], Sequence(0)).await? {
                    self.space.retire(self.usage_table, worn);
                }
            } else if zone.state == ZoneState::Open
                && self.usage_table.open_ends().all(|end| end.segment != segment)
            {
                volume.array.finish(driver, volume.placement.start(segment)).await?;
            }
        }
        let mut has_skipped = false;
        for lane in 0..self.usage_table.cursors().len() {
            let Some(cursor) = self.usage_table.cursors()[lane] else { continue };
            let offset = self.resume_offset(cursor, zones[cursor.segment.row()]).await?;
            if offset != cursor.offset {
                reached("a lane goes on behind what a crash left in its zone", || {
                    offset < volume.geometry.segment_bytes
                });
                self.usage_table.skip_to(lane, offset);
                has_skipped = true;
            }
        }
        Ok(has_skipped)
    }

    /// The offset at which a lane's next commit can go. A torn commit is padded to the length in
    /// its header, so that a reader who trusts that length does not skip a later commit.
    async fn resume_offset(&self, cursor: Location, zone: Zone) -> Result<u32> {
        let (Volume { geometry, array, placement, .. }, driver) = (self.volume, self.driver);
        let written = zone.written_bytes.min(geometry.segment_bytes.into()) as u32;
        let generation = self.usage_table.segment(cursor.segment).generation;
        let (mut window, mut end) = (Window::new(self.volume, driver), Some(cursor));
        while let Some(at) = end.filter(|end| zone.state == ZoneState::Open && end.offset < written)
        {
            end = window.commit(at, generation).await?.map(|commit| commit.end(geometry));
        }
        let Some(end) = end.filter(|_| zone.state == ZoneState::Open) else {
            array.finish(driver, placement.start(cursor.segment)).await?;
            return Ok(geometry.segment_bytes);
        };
        if written < end.offset {
            reached("a torn commit is padded", || true);
            let zeros = Arc::new(Buffer::zeroed((end.offset - written) as usize));
            self.volume.write(driver, Location { offset: written, ..cursor }, zeros).await?;
        }
        Ok(end.offset)
    }

    /// Writes a checkpoint with the number `id`, and calls `publish` to make the checkpoint
    /// current.
    pub(super) async fn checkpoint(
        &mut self,
        id: Sequence,
        publish: impl AsyncFnOnce(Summary) -> Result<()>,
    ) -> Result<()> {
        let (volume, driver, checkpoint_bytes) =
            (self.volume, self.driver, self.usage_table.checkpoint_bytes());
        let mut orders = SavedOrders::of(volume.orders.lock().table());
        let mut segments =
            self.space.begin_checkpoint(self.usage_table, checkpoint_bytes + orders.bytes());
        if segments.is_none() {
            orders = SavedOrders::default();
            segments = self.space.begin_checkpoint(self.usage_table, checkpoint_bytes);
        }
        let segments = segments.ok_or(Error::Full { cause: Shortage::Segments })?;
        let (summary, used) =
            Chain::write((volume, driver), (self.usage_table, orders), id, &segments).await?;
        volume.array.flush(driver).await?;
        publish(summary).await?;
        let zones = if volume.geometry.spread.is_zoned { self.space.checkpoint() } else { &[] };
        let worn = volume.recycle(driver, zones, id).await?;
        self.space.finish_checkpoint(self.usage_table.last(), used);
        worn.into_iter().for_each(|segment| self.space.retire(self.usage_table, segment));
        Ok(())
    }
}
