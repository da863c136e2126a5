//! GET.

use std::sync::Arc;

use udepot_io::Buffer;
use udepot_log::{Address, checksum};

use super::{Engine, IoContext, check_length};
use crate::pending::{Decided, Staged};
use crate::volume::{Count, Extent, Found, Key, PoolCell, Stage, Stored};
use crate::{Part, Result, Value, Version};

pub(super) const UNREADABLE_VALUE: &str = "the key's value is unreadable; put or delete the key";

/// A key's state at one moment.
pub(super) struct KeyState {
    /// `None` if the key is absent or has expired. A large value is given as empty.
    pub(super) live: Option<(Value, Stored)>,
    /// Whether that rests on a write that is not yet applied.
    pub(super) is_pending: bool,
}

/// What the usual get needs of a record.
enum LookupResult {
    Live(Value),
    Expired(Address),
    /// The record is damaged, or its value is in chunks.
    Unusual,
}

/// Given the bytes of memory that a get is about to take, says how many it may take.
pub(crate) trait Allowance: Fn(u64) -> u64 + Copy {
    #[inline]
    fn check(self, bytes: u64) -> Result<()> {
        check_length(Part::Value, bytes, self(bytes))
    }
}

impl<F: Fn(u64) -> u64 + Copy> Allowance for F {}

impl Engine {
    #[inline]
    pub(crate) async fn get(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        allowance: impl Allowance,
    ) -> Result<Option<Value>> {
        self.check_key(key)?;
        self.get_hashed(io, pool, key, self.hash(pool, self.stage(), key)?, allowance).await
    }

    /// Hints that the key is about to be read or written.
    #[inline]
    pub(crate) fn prefetch(&self, pool: &PoolCell, key: &[u8]) {
        if let Ok(id) = pool.id(self.stage()) {
            self.volume.prefetch(self.volume.key(id, key));
        }
    }

    /// `hashed` is what [`hash`](Self::hash) gave.
    #[inline]
    pub(super) async fn get_hashed(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        key: &[u8],
        hashed: Option<Key<'_>>,
        allowance: impl Allowance,
    ) -> Result<Option<Value>> {
        let value = 'found: {
            let is_pending = |key| {
                self.stage() == Stage::Decided
                    && self.writes.claims().may_have_visible_change(key, self.log().applied())
            };
            if let Some(key) = hashed.filter(|&key| !is_pending(key)) {
                let (admit, keep) =
                    (|bytes| allowance.check(bytes as u64), |found| self.lookup(found));
                let lookup = self.volume.find_as(io, key, Extent::Whole, admit, keep).await?;
                self.writes.wait_for_batches();
                match lookup {
                    None => break 'found None,
                    Some(LookupResult::Live(value)) => break 'found Some(value),
                    Some(LookupResult::Expired(address)) if self.is_latest(key, address) => {
                        break 'found None;
                    }
                    Some(_) => {}
                }
            }
            allowance.check(hashed.map_or(0, |key| self.volume.read_bytes(key)) as u64)?;
            // In a box, the rare path adds nothing to the size of the usual get's future.
            Box::pin(self.get_whole(io, pool, key, allowance)).await?
        };
        self.volume.counters.add(if value.is_some() { Count::Hits } else { Count::Misses }, 1);
        Ok(value)
    }

    #[inline(always)]
    fn lookup(&self, found: Found) -> LookupResult {
        let Stored { header, place } = &found.stored;
        match self.volume.clock.system_expiry_ms(header.expiry_ms) {
            None => LookupResult::Expired(place.address),
            Some(expiry_ms) if header.large.is_none() && found.is_sound() => {
                LookupResult::Live(found.into_value(expiry_ms))
            }
            Some(_) => LookupResult::Unusual,
        }
    }

    /// Whether no user's write of the key has been decided since the record at `address`.
    fn is_latest(&self, key: Key<'_>, address: Address) -> bool {
        let is_pending = self.writes.claims().may_have_user_write(key, self.log().applied());
        !is_pending && self.volume.is_indexed(self.volume.fingerprint(key.hash), address)
    }

    /// The key after the writes that have reached `stage`.
    #[inline]
    pub(super) async fn key_state(
        &self,
        io: &impl IoContext,
        key: Key<'_>,
        stage: Stage,
    ) -> Result<KeyState> {
        let (decided, claims) = (stage == Stage::Decided, self.writes.claims());
        // The next lookup sees every write that was decided before this time.
        let mut settled_ms = 0;
        loop {
            let pending =
                if decided { claims.decided(key, self.log().applied()).await } else { None };
            let is_pending = pending.is_some();
            let found = match pending {
                Some(Decided { record }) => record.map(Found::copy_of),
                None => self.volume.find(io, key, Extent::Whole).await?,
            };
            self.writes.wait_for_batches();
            let Some(found) = found else { return Ok(KeyState { live: None, is_pending }) };
            let stored = found.stored;
            if let Some(expiry_ms) = self.volume.clock.system_expiry_ms(stored.header.expiry_ms) {
                if !found.is_sound() {
                    let at = self.volume.geometry.location(stored.place.address);
                    return Err(self.volume.damaged(at, UNREADABLE_VALUE));
                }
                return Ok(KeyState {
                    live: Some((found.into_value(expiry_ms), stored)),
                    is_pending,
                });
            }
            if stored.header.expiry_ms <= settled_ms {
                return Ok(KeyState { live: None, is_pending });
            }
            // If a write such as a touch was decided before the key expired, the key never did.
            settled_ms = self.volume.clock.now().store_ms;
            if self.is_latest(key, stored.place.address) {
                return Ok(KeyState { live: None, is_pending: false });
            }
            // The write that failed may be a later one, of another key.
            if !decided
                && claims.has_user_write(key, self.log().applied()).await
                && let Err(error) = self.log().wait_until_applied().await
                && claims.has_user_write(key, self.log().applied()).await
            {
                return Err(error);
            }
        }
    }
}

impl Found {
    /// A record that is still in its staging buffer.
    fn copy_of((stored, staged): (Stored, Staged)) -> Self {
        let buffer = staged.with_value(stored.header.value_bytes, Buffer::copy_of);
        Self { stored, value: 0..buffer.len(), buffer }
    }

    #[inline]
    fn is_sound(&self) -> bool {
        let header = &self.stored.header;
        !header.is_damaged
            && self.buffer.get(self.value.clone()).map(checksum) == Some(header.value_checksum)
    }

    #[inline]
    fn into_value(self, expiry_ms: u64) -> Value {
        let Self { stored: Stored { header, .. }, buffer, value: range } = self;
        Value {
            buffer,
            range,
            version: Version::from(header.version()),
            expiry_ms,
            flags: header.flags,
            marks: header.marks,
        }
    }
}
