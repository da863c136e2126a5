//! GET.

use udepot_log::checksum;
use udepot_log::record::Header;

use super::{Engine, Port, outcome};
use crate::volume::{Count, Extent, Found, Key};
use crate::{Durability, Result, Value, Version};

/// A key's state at one moment.
pub(super) struct Snapshot {
    /// `None` if it is absent or has expired.
    pub(super) live: Option<(Value, Header)>,
    /// Whether that rests on a write that has not landed.
    pub(super) is_pending: bool,
}

impl Engine {
    #[inline]
    pub(crate) async fn get(&self, port: &impl Port, key: &[u8]) -> Result<Option<Value>> {
        self.get_hashed(port, self.key(key)?).await
    }

    #[inline]
    pub(super) async fn get_hashed(&self, port: &impl Port, key: Key<'_>) -> Result<Option<Value>> {
        // Only under `buffer` is a write acknowledged before the index has it.
        let snapshot = self.snapshot(port, key, self.durability == Durability::Buffer).await?;
        let count = if snapshot.live.is_some() { Count::Hits } else { Count::Misses };
        self.volume.counters.add(count, 1);
        Ok(snapshot.live.map(|(value, _)| value))
    }

    /// The key after the writes that have landed or, with `decided`, after all that were decided.
    #[inline]
    pub(super) async fn snapshot(
        &self,
        port: &impl Port,
        key: Key<'_>,
        decided: bool,
    ) -> Result<Snapshot> {
        // The next lookup sees every write that was decided before this time.
        let mut settled_ms = 0;
        loop {
            let pending = if decided { self.log.lock().pending(key) } else { None };
            let is_pending = pending.is_some();
            let found = match pending {
                Some(found) => found,
                None => self.volume.find(port, key, Extent::Whole).await?,
            };
            let Some(found) = found else { return Ok(Snapshot { live: None, is_pending }) };
            let stored = found.stored;
            if let Some(expiry_ms) = self.volume.clock.system_expiry_ms(stored.header.expiry_ms) {
                return Ok(Snapshot {
                    live: Some((self.verify(found, expiry_ms)?, stored.header)),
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
    pub(super) async fn landing(&self) -> Result<()> {
        outcome(self.with_log(|log| log.landing())?).await.map(drop)
    }

    #[inline]
    fn verify(&self, Found { stored, buffer, value }: Found, expiry_ms: u64) -> Result<Value> {
        let header = stored.header;
        if header.is_damaged
            || buffer.get(value.clone()).map(checksum) != Some(header.value_checksum)
        {
            let at = self.volume.geometry.location(stored.place.address);
            return Err(self
                .volume
                .damaged(at, "the key's value is unreadable; put or delete the key"));
        }
        Ok(Value {
            buffer,
            range: value.start as u32..value.end as u32,
            version: Version(header.version()),
            expiry_ms,
            flags: header.flags,
        })
    }
}
