//! GET.
//!
//! The usual get has two steps, neither of which waits: [`Engine::begin_get`] looks in the index,
//! and [`Engine::finish_get`] checks the one record that was read. Anything else is *unusual*, and
//! starts again on the general path: a large value, a write in flight, several candidates, damage.

use std::io;
use std::sync::Arc;

use udepot_io::Buffer;
use udepot_log::{Address, checksum};

use super::{Engine, IoContext, check_length};
use crate::pending::{Decided, Staged};
use crate::volume::{
    Candidate, Count, Extent, Found, Key, PoolCell, RecordBytes, RecordSpan, Stage, Stored,
    Verdict, Volume,
};
use crate::{Part, Result, Value};

pub(super) const UNREADABLE_VALUE: &str = "the key's value is unreadable; put or delete the key";

/// A key's state at one moment.
pub(super) struct KeyState {
    /// `None` if the key is absent or has expired. A large value is given as empty.
    pub(super) live: Option<(Value, Stored)>,
    /// Whether that rests on a write that is not yet applied.
    pub(super) is_pending: bool,
}

/// What the steps of the usual get have come to.
pub enum GetOutcome {
    /// The key's value.
    Present(Value),
    /// The key has no value.
    Absent,
    /// The get needs the general path.
    Unusual,
}

/// How far the first step of a get has come.
pub enum GetStep {
    /// The get has made no read of the device.
    Ended(GetOutcome),
    /// The get needs one read.
    Read(PendingGet),
}

/// What a get remembers while its record is being read.
#[derive(Clone, Copy)]
pub struct PendingGet {
    hash: u64,
    pool: u32,
    candidate: Candidate,
    span: RecordSpan,
    position: u64,
}

impl PendingGet {
    /// The position and the length of the read.
    #[inline]
    pub(crate) fn read(&self) -> (u64, usize) {
        (self.position, self.span.len)
    }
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
        let hashed = self.hash_for_get(pool, key)?;
        let outcome = match self.begin_get(hashed, allowance)? {
            GetStep::Ended(outcome) => outcome,
            GetStep::Read(get) => {
                self.finish_get(key, get, io.read(get.position, get.span.len).await)?
            }
        };
        let value = match outcome {
            GetOutcome::Present(value) => Some(value),
            GetOutcome::Absent => None,
            GetOutcome::Unusual => {
                allowance.check(hashed.map_or(0, |key| self.volume.read_bytes(key)) as u64)?;
                // In a box, the rare path adds nothing to the size of the usual get's future.
                Box::pin(self.get_whole(io, pool, key, allowance)).await?
            }
        };
        self.count_get(value.is_some());
        Ok(value)
    }

    /// Checks and [hashes](Self::hash) a key that is to be read.
    #[inline]
    pub(crate) fn hash_for_get<'a>(
        &self,
        pool: &PoolCell,
        key: &'a [u8],
    ) -> Result<Option<Key<'a>>> {
        self.check_key(key)?;
        self.hash(pool, self.stage(), key)
    }

    /// Hints that the key is about to be read or written.
    #[inline]
    pub(crate) fn prefetch(&self, pool: &PoolCell, key: &[u8]) {
        if let Ok(id) = pool.id(self.stage()) {
            self.volume.prefetch(self.volume.key(id, key));
        }
    }

    /// Looks in the index and the read cache. The caller must make the read that this asks for.
    #[inline(always)]
    pub(crate) fn begin_get(
        &self,
        hashed: Option<Key<'_>>,
        allowance: impl Allowance,
    ) -> Result<GetStep> {
        let volume = &*self.volume;
        let is_pending = |key| {
            self.stage() == Stage::Decided
                && self.writes.claims().may_have_visible_change(key, self.log().applied())
        };
        let Some(key) = hashed.filter(|&key| !is_pending(key)) else {
            return Ok(GetStep::Ended(GetOutcome::Unusual));
        };
        let mut candidates = volume.candidates(key);
        let candidate = match (candidates.next(), candidates.next()) {
            (None, _) => return self.miss().map(GetStep::Ended),
            (Some(candidate), None) => candidate,
            (Some(_), Some(_)) => return Ok(GetStep::Ended(GetOutcome::Unusual)),
        };
        let span = volume.record_span(candidate.address, usize::MAX);
        allowance.check(span.len as u64)?;
        if let Some(bytes) = volume.cached(key, candidate.address) {
            return self.outcome_of(key, candidate, Ok(bytes)).map(GetStep::Ended);
        }
        let position = volume.begin_read(span.at, span.len);
        Ok(GetStep::Read(PendingGet { hash: key.hash, pool: key.pool, candidate, span, position }))
    }

    /// The outcome of a get whose record has been read.
    #[inline(always)]
    pub(crate) fn finish_get(
        &self,
        key: &[u8],
        PendingGet { hash, pool, candidate, span, .. }: PendingGet,
        read: io::Result<Buffer>,
    ) -> Result<GetOutcome> {
        let buffer = read.or_else(|cause| self.volume.unreadable(span.at, span.len, cause));
        let bytes =
            buffer.map(|buffer| RecordBytes { buffer, start: span.start, fills_cache: true });
        self.outcome_of(Key { hash, pool, bytes: key }, candidate, bytes)
    }

    /// The outcome of a get from its only candidate.
    #[inline(always)]
    fn outcome_of(
        &self,
        key: Key<'_>,
        candidate: Candidate,
        bytes: Result<RecordBytes>,
    ) -> Result<GetOutcome> {
        let volume = &*self.volume;
        let Some(generation) = volume.generation_after_read(candidate) else {
            return Ok(GetOutcome::Unusual);
        };
        let found = match volume.examine(key, (candidate, generation), bytes?, Extent::Whole) {
            Verdict::Own(found) => found,
            Verdict::OtherKey => return self.miss(),
            Verdict::NotAValue | Verdict::Undecodable(_) => return Ok(GetOutcome::Unusual),
        };
        self.writes.wait_for_batches();
        Ok(match volume.clock.system_expiry_ms(found.stored.header.expiry_ms) {
            Some(expiry_ms) => found.into_outcome(expiry_ms),
            None if self.is_latest(key, candidate.address) => GetOutcome::Absent,
            None => GetOutcome::Unusual,
        })
    }

    /// The outcome of a get for which the index has no record.
    #[inline]
    fn miss(&self) -> Result<GetOutcome> {
        self.volume.check_index()?;
        self.writes.wait_for_batches();
        Ok(GetOutcome::Absent)
    }

    /// Counts a get that has been answered.
    #[inline]
    pub(crate) fn count_get(&self, is_hit: bool) {
        self.volume.counters.add(if is_hit { Count::Hits } else { Count::Misses }, 1);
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
                return Ok(KeyState {
                    live: Some(found.into_live(&self.volume, expiry_ms)?),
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
        Value { range: self.value, ..Value::of(&self.stored.header, self.buffer, expiry_ms) }
    }

    /// The outcome of the usual get, for a record that has not expired.
    #[inline(always)]
    pub(super) fn into_outcome(self, expiry_ms: u64) -> GetOutcome {
        match self.stored.header.large.is_none() && self.is_sound() {
            true => GetOutcome::Present(self.into_value(expiry_ms)),
            false => GetOutcome::Unusual,
        }
    }

    /// The value and the record, unless the value is damaged. The expiry is by the system's clock.
    #[inline]
    pub(crate) fn into_live(self, volume: &Volume, expiry_ms: u64) -> Result<(Value, Stored)> {
        let stored = self.stored;
        match self.is_sound() {
            true => Ok((self.into_value(expiry_ms), stored)),
            false => {
                Err(volume
                    .damaged(volume.geometry.location(stored.place.address), UNREADABLE_VALUE))
            }
        }
    }
}
