//! Emptying a cache that was down for too long: what was deleted elsewhere meanwhile is still in it.
//!
//! The server notes the time in the deadline of an empty pool, for a key could be evicted. A server
//! that keeps no such note drops the pool, so that the time for which it runs is not taken for downtime.

use std::time::{Duration, SystemTime};

use udepot_core::{Expiry, LocalStore, PoolOptions, Result};

const POOL: &str = "udepot.downtime";
/// How far the deadline lies beyond the time that it stands for.
const LEAD: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
/// The note is this share of the limit old at most, within the bounds below.
const NOTES_PER_LIMIT: u32 = 10;
const NOTE_INTERVALS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(60)];

/// Clears the default pool if it is due. Gives what keeps the note fresh from then on.
pub(crate) async fn check(
    store: &LocalStore,
    limit: Option<Duration>,
) -> Result<Option<impl Future<Output = ()> + use<>>> {
    let (pool, limit) = match (store.pool(POOL), limit) {
        (Ok(_), None) => return store.drop_pool(POOL).await.map(|()| None),
        (Err(_), None) => return Ok(None),
        (Err(_), Some(limit)) => (store.create_pool(POOL, PoolOptions::new()).await?, limit),
        (Ok(pool), Some(limit)) => {
            let then = pool.pool_info()?.clear_at.map(|deadline| deadline - LEAD);
            let down = then.map(|then| then.elapsed().unwrap_or_else(|ahead| ahead.duration()));
            if down.is_none_or(|down| down > limit) {
                let down = down.map_or("an unknown time".into(), |down| {
                    let whole_ms = Duration::from_millis(down.as_millis() as u64);
                    humantime::format_duration(whole_ms).to_string()
                });
                tracing::warn!("the cache was down for {down}, and starts empty");
                store.clear().await?;
            }
            (pool, limit)
        }
    };
    note(&pool).await?;
    let interval = (limit / NOTES_PER_LIMIT).clamp(NOTE_INTERVALS[0], NOTE_INTERVALS[1]);
    Ok(Some(async move {
        loop {
            tokio::time::sleep(interval).await;
            // A store that refuses this misses clients' deletes too, so it is down.
            drop(note(&pool).await);
        }
    }))
}

async fn note(pool: &LocalStore) -> Result<()> {
    pool.clear_at(Expiry::At(SystemTime::now() + LEAD)).await
}
