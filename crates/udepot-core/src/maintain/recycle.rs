//! Telling the drive about segments that nothing needs. A zone is reset before its segment is free,
//! and an ordinary drive's segment is discarded some time after it is free.

use udepot_io::Driver;
use udepot_log::{SegmentId, Space};

use super::Signals;
use crate::Result;
use crate::engine::Engine;
use crate::log::Log;
use crate::trace::reached;
use crate::volume::{Count, Volume};

/// Discards go at this rate at most: a gibibyte a second.
const BYTES_PER_MS: u32 = 1 << 20;
/// After a discard, the drive gets no other for this many times as long as the discard took.
const REST_RATIO: u64 = 9;
/// After an idle spell, discards may catch up on at most this much time.
const CREDIT_MS: u64 = 50;

/// Resets the zones of `segments`, if the drive has zones, has `release` free the segments, and
/// takes worn-out zones out of use.
pub(super) async fn recycle(
    engine: &Engine,
    driver: &Driver,
    segments: &[SegmentId],
    release: impl FnOnce(&mut Space),
) -> Result<()> {
    let worn = match engine.volume.geometry.spread.is_zoned {
        true => engine.volume.recycle(driver, segments, engine.log().with(Log::draw)).await?,
        false => Vec::new(),
    };
    reached("a zone is retired", || !worn.is_empty());
    engine.log().with(|log| {
        log.change_accounts(|accounts| {
            release(accounts.space_mut());
            worn.into_iter().for_each(|segment| accounts.retire_zone(segment));
        });
        log.notify();
    });
    Ok(())
}

/// Discards free segments until the cleaner stops. It takes one segment at a time, and only one
/// that writers can spare.
pub(super) async fn discard(engine: &Engine, driver: &Driver, signals: &Signals) {
    let Volume { array, placement, geometry, clock, counters, .. } = &*engine.volume;
    let drives = placement.drives.iter();
    let mut discards: Vec<_> = drives.map(|&drive| array.drives[drive].device.discards()).collect();
    let (bytes, now_ms, mut due_ms) = (geometry.segment_bytes, || clock.now().store_ms, 0);
    while discards.contains(&true) {
        let lent = engine.log().until(|log| {
            if signals.has_stopped.get() || log.health().check_health().is_err() {
                return Some(None);
            }
            let checkpoint_bytes = Some(log.checkpoint_bytes()).filter(|_| due_ms <= now_ms())?;
            let segment = log.change_accounts(|accounts| {
                accounts.space_mut().lend(checkpoint_bytes, |device| discards[device])
            })?;
            engine.volume.set_generation(segment, log.draw());
            Some(Some(segment))
        });
        let Some(segment) = lent.await else { return };
        let (start, began_ms) = (placement.start(segment), now_ms());
        match driver.discard(start, bytes as usize).await {
            Ok(()) => counters.add(Count::DiscardedBytes, bytes as usize),
            Err(cause) => {
                tracing::warn!(
                    "{}: it gets no more",
                    array.failed(start, "send a discard to", cause)
                );
                discards[placement.device_of(segment)] = false;
            }
        }
        let took_ms = now_ms() - began_ms;
        let cost_ms = u64::from(bytes.div_ceil(BYTES_PER_MS)).max((1 + REST_RATIO) * took_ms);
        due_ms = due_ms.max(began_ms.saturating_sub(CREDIT_MS)) + cost_ms;
        engine.log().with(|log| {
            reached("a write waits for a discard", || log.need().is_some());
            log.change_accounts(|accounts| accounts.space_mut().take_back(segment));
            log.notify();
        });
    }
}
