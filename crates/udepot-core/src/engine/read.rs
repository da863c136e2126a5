//! GET.

use std::sync::Arc;

use udepot_log::checksum;

use super::{Engine, Port, outcome};
use crate::sync::atomic::Ordering::SeqCst;
use crate::volume::{Count, Extent, Found, Key, PoolCell, Stage, Stored};
use crate::{Result, Value, Version};

pub(super) const UNREADABLE_VALUE: &str = "the key's value is unreadable; put or delete the key";

/// A key's state at one moment.
pub(super) struct Snapshot {
    /// `None` if it is absent or has expired. The value of a large one is empty.
    pub(super) live: Option<(Value, Stored)>,
    /// Whether that rests on a write that has not landed.
    pub(super) is_pending: bool,
}

impl Engine {
    #[inline]
    pub(crate) async fn get(
        self: &Arc<Self>,
        port: &impl Port,
        pool: &Arc<PoolCell>,
        key: &[u8],
    ) -> Result<Option<Value>> {
        self.check_key(key)?;
        self.get_hashed(port, pool, key, self.hash(pool, self.stage(), key)?).await
    }

    /// `hashed` is what [`hash`](Self::hash) gave.
    #[inline]
    pub(super) async fn get_hashed(
        self: &Arc<Self>,
        port: &impl Port,
        pool: &Arc<PoolCell>,
        key: &[u8],
        hashed: Option<Key<'_>>,
    ) -> Result<Option<Value>> {
        let value = 'found: {
            if let Some(key) = hashed {
                match self.snapshot(port, key, self.stage()).await?.live {
                    Some((_, stored)) if stored.header.large.is_some() => {}
                    live => break 'found live.map(|(value, _)| value),
                }
            }
            // In a box, it adds nothing to the size of the usual get's future.
            Box::pin(self.get_whole(port, pool, key)).await?
        };
        self.volume.counters.add(if value.is_some() { Count::Hits } else { Count::Misses }, 1);
        Ok(value)
    }

    /// The key after the writes that have reached `stage`.
    #[inline]
    pub(super) async fn snapshot(
        &self,
        port: &impl Port,
        key: Key<'_>,
        stage: Stage,
    ) -> Result<Snapshot> {
        let decided = stage == Stage::Decided;
        // The next lookup sees every write that was decided before this time.
        let mut settled_ms = 0;
        loop {
            let pending = if decided { self.log.lock().pending(key) } else { None };
            let is_pending = pending.is_some();
            let found = match pending {
                Some(found) => found,
                None => self.volume.find(port, key, Extent::Whole).await?,
            };
            // Whoever has seen part of a batch returns only once the index has the rest.
            if self.volume.is_landing_batch.load(SeqCst) {
                drop(self.log.lock());
            }
            let Some(found) = found else { return Ok(Snapshot { live: None, is_pending }) };
            let stored = found.stored;
            if let Some(expiry_ms) = self.volume.clock.system_expiry_ms(stored.header.expiry_ms) {
                return Ok(Snapshot {
                    live: Some((self.verify(found, expiry_ms)?, stored)),
                    is_pending,
                });
            }
            if stored.header.expiry_ms <= settled_ms {
                return Ok(Snapshot { live: None, is_pending });
            }
            // A write that was decided before it expired, such as a touch, means that it never did.
            settled_ms = self.volume.clock.now().store_ms;
            let address = stored.place.address;
            let is_pending = self.log.lock().is_pending(key);
            if !is_pending && self.volume.is_indexed(self.volume.fingerprint(key.hash), address) {
                return Ok(Snapshot { live: None, is_pending });
            }
            // The write that failed may be a later one, of another key.
            if is_pending
                && !decided
                && let Err(error) = self.landing().await
                && self.log.lock().is_pending(key)
            {
                return Err(error);
            }
        }
    }

    /// Waits until every write that was decided has landed.
    pub(crate) async fn landing(&self) -> Result<()> {
        outcome(self.with_log(|log| log.landing())?).await.map(drop)
    }

    #[inline]
    fn verify(&self, Found { stored, buffer, value }: Found, expiry_ms: u64) -> Result<Value> {
        let header = stored.header;
        if header.is_damaged
            || buffer.get(value.clone()).map(checksum) != Some(header.value_checksum)
        {
            let at = self.volume.geometry.location(stored.place.address);
            return Err(self.volume.damaged(at, UNREADABLE_VALUE));
        }
        Ok(Value {
            buffer,
            range: value,
            version: Version(header.version()),
            expiry_ms,
            flags: header.flags,
        })
    }
}
