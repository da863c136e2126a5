//! The operations that zoned drives need beyond reads and writes: resetting and finishing zones,
//! and updating slots without overwriting.
//!
//! A *slot* holds a superblock or a seal. On a zoned drive a slot is a whole zone. Each new version
//! is appended to the zone, and the zone is reset when it is full. Slots come in pairs, so the
//! other slot is intact during the reset.

use std::sync::Arc;

use udepot_io::{Buffer, Driver, Zone, ZoneState, position};
use udepot_log::Room;

use super::Array;
use crate::Result;

impl Array {
    /// Reports `count` zones, starting with the zone at `position`. The call blocks for about as
    /// long as a read takes.
    pub(crate) fn zones(&self, position: u64, count: usize) -> Result<Vec<Zone>> {
        let (drive, offset) = self.locate(position);
        let zones = drive.device.report(offset, count);
        zones.map_err(|cause| self.failed(position, "list the zones of", cause))
    }

    pub(crate) fn zone(&self, position: u64) -> Result<Zone> {
        self.zones(position, 1).map(|zones| zones[0])
    }

    /// Empties a zone. Returns false if the zone has worn out.
    pub(crate) async fn reset(&self, driver: &Driver, position: u64) -> Result<bool> {
        let result = driver.reset_zone(position).await;
        // A reset can succeed and still wear the zone out, so check the state whatever the result.
        if self.zone(position)?.state.is_worn_out() {
            return Ok(false);
        }
        result.map(|()| true).map_err(|cause| self.failed(position, "reset a zone of", cause))
    }

    /// Finishes a zone, so that it no longer counts against the drive's limit of open zones. A
    /// failure matters only if the zone is still open.
    pub(crate) async fn finish(&self, driver: &Driver, position: u64) -> Result<()> {
        match driver.finish_zone(position).await {
            Err(cause) if self.zone(position)?.state == ZoneState::Open => {
                Err(self.failed(position, "finish a zone of", cause))
            }
            _ => Ok(()),
        }
    }

    /// Empties all zones of a drive, so that no zone is left open from the drive's earlier use.
    pub(crate) async fn erase(&self, driver: &Driver, drive: usize) -> Result<()> {
        let Some(shape) = self.drives[drive].device.zones() else { return Ok(()) };
        let count = self.drives[drive].size()? / shape.size_bytes;
        for (number, zone) in (0..).zip(self.zones(position(drive, 0), count as usize)?) {
            if matches!(zone.state, ZoneState::Open | ZoneState::Full) {
                self.reset(driver, position(drive, number * shape.size_bytes)).await?;
            }
        }
        Ok(())
    }

    /// The position of the slot that a drive without zones has at `plain_offset`.
    pub(crate) fn slot(&self, drive: usize, plain_offset: u64) -> u64 {
        let zone_bytes = self.drives[drive].device.zones().map_or(0, |zones| zones.size_bytes);
        position(drive, Room { capacity_bytes: 0, zone_bytes }.slot_offset(plain_offset))
    }

    /// Reads the last version that was written to a slot. All versions in a zone have the same
    /// `len`.
    pub(crate) async fn read_slot(&self, driver: &Driver, slot: u64, len: usize) -> Result<Buffer> {
        let read = async |version: u64| {
            let bytes = driver.read(slot + version * len as u64, len).await;
            bytes.map_err(|cause| self.failed(slot, "read the superblock or a seal of", cause))
        };
        if self.locate(slot).0.device.zones().is_none() {
            return read(0).await;
        }
        let Zone { state, written_bytes } = self.zone(slot)?;
        let mut versions = match state {
            ZoneState::Open => return read(written_bytes.saturating_sub(1) / len as u64).await,
            ZoneState::Empty | ZoneState::Offline => return Ok(Buffer::zeroed(len)),
            ZoneState::Full | ZoneState::ReadOnly => 0..written_bytes / len as u64,
        };
        // A drive may finish a zone by itself, and then does not say how far the zone was written.
        // So search for the last version that is not blank.
        while versions.end - versions.start > 1 {
            let middle = versions.start.midpoint(versions.end);
            let is_blank = read(middle).await?.iter().all(|&byte| byte == 0);
            versions = if is_blank { versions.start..middle } else { middle..versions.end };
        }
        read(versions.start).await
    }

    pub(crate) async fn write_slot(
        &self,
        driver: &Driver,
        slot: u64,
        bytes: Arc<Buffer>,
    ) -> Result<()> {
        let Some(shape) = self.locate(slot).0.device.zones() else {
            return self.write(driver, slot, bytes).await;
        };
        let (mut end, len) = (self.zone(slot)?.written_bytes, bytes.len() as u64);
        if end + len > shape.capacity_bytes || !end.is_multiple_of(len) {
            // If the zone has worn out, the write below reports the error.
            self.reset(driver, slot).await?;
            end = 0;
        }
        self.write(driver, slot + end, bytes).await
    }
}
