//! Having the cleaner yield to users' reads.
//!
//! A device serves a small read only after the large transfers that are ahead of it. So while gets
//! reach the device, maintenance cuts each of its reads into small pieces, and a [pass](super::pass)
//! makes its commits as small. Once a write has to wait for the cleaner, speed counts for more, and
//! the transfers are whole again.

use udepot_io::Driver;

use super::Signals;
use crate::engine::Engine;
use crate::volume::Count;

/// Sets the limit on the reads of `driver` as the load changes, until the cleaner stops.
pub(super) async fn pace(engine: &Engine, driver: &Driver, signals: &Signals) {
    let counters = &engine.volume.counters;
    // These 64 KiB take an NVMe drive less time than a read's own latency.
    let piece_bytes = engine.volume.geometry.stripe_bytes();
    let (mut ticks, mut device_hits, mut has_readers, mut is_waited_for) = (0, 0, false, false);
    loop {
        let change = engine.log().until(|log| {
            let now = (log.ticks(), log.need().is_some());
            (now != (ticks, is_waited_for) || signals.has_stopped.get()).then_some(now)
        });
        let (now, is_needed) = change.await;
        if signals.has_stopped.get() {
            return driver.limit_reads(None);
        }
        if std::mem::replace(&mut ticks, now) != now {
            let hits = counters.total(Count::Hits).saturating_sub(counters.total(Count::CacheHits));
            has_readers = std::mem::replace(&mut device_hits, hits) < hits;
        }
        is_waited_for = is_needed;
        driver.limit_reads((has_readers && !is_waited_for).then_some(piece_bytes));
    }
}
