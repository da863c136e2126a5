//! Many GETs in one call, all as of one moment.

use std::sync::Arc;

use futures_util::stream::{FuturesUnordered, StreamExt};

use super::{Engine, GetOutcome, IoContext, PoolSnapshot};
use crate::snapshot::Purpose;
use crate::volume::{Candidate, Count, Found, Key, PoolCell, Source};
use crate::{Error, MAX_KEY_BYTES, MAX_KEYS_PER_CALL, Result, Value};

/// How many gets [`each`] has in flight.
const DEPTH: usize = 128;
/// Commits wait while lookups hold the snapshots' lock, so this bounds their wait.
const LOOKUPS_PER_LOCK: usize = 128;
/// How often a call starts over because its snapshot was ended, before it gives up.
const MAX_TRIES: usize = 8;

pub(super) type Values = Vec<Result<Option<Value>>>;

fn check_count(keys: usize) -> Result<()> {
    let too_many = || Error::TooMany { keys: keys as u64, limit: MAX_KEYS_PER_CALL as u64 };
    if keys > MAX_KEYS_PER_CALL { Err(too_many()) } else { Ok(()) }
}

/// What `get` gives for each of `keys`.
pub(super) async fn each<'a, F: Future<Output = Result<Option<Value>>>>(
    keys: &'a [impl AsRef<[u8]>],
    get: impl Fn(&'a [u8]) -> F,
) -> Result<Values> {
    check_count(keys.len())?;
    let mut results: Vec<_> = keys.iter().map(|_| Ok(None)).collect();
    let (mut running, mut started) = (FuturesUnordered::new(), 0);
    loop {
        while running.len() < DEPTH && started < keys.len() {
            let (place, read) = (started, get(keys[started].as_ref()));
            running.push(async move { (place, read.await) });
            started += 1;
        }
        let Some((place, result)) = running.next().await else { return Ok(results) };
        results[place] = result;
    }
}

impl Engine {
    pub(crate) async fn get_many(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Values> {
        self.check_open()?;
        let io = io.overlapping();
        let mut tries = 0;
        while (2..=MAX_KEYS_PER_CALL).contains(&keys.len()) {
            let view = match self.view(io, pool, (Purpose::Reads, self.stage()), None).await {
                Err(error) if self.log().check_health().is_err() => {
                    return self.get_many_without_cut(io, pool, keys).await?.ok_or(error);
                }
                Err(error) => return Ok(keys.iter().map(|_| Err(error.clone())).collect()),
                Ok(view) => view,
            };
            tries += 1;
            match view.get_many(io, keys).await {
                Err(Error::Interrupted { .. }) if tries < MAX_TRIES => {}
                other => return other,
            }
        }
        each(keys, |key| self.get(io, pool, key, |_| u64::MAX)).await
    }

    /// For a log that has failed, and cannot make a cut. Keys then change only by expiring, so two passes
    /// that find the same keys are of the moment between them. `None` if keys keep expiring.
    async fn get_many_without_cut(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Option<Values>> {
        let mut were_absent = Vec::new();
        for _ in 0..MAX_TRIES {
            let values = each(keys, |key| self.get(io, pool, key, |_| u64::MAX)).await?;
            let are_absent: Vec<_> = values.iter().map(|one| matches!(one, Ok(None))).collect();
            if are_absent == were_absent {
                return Ok(Some(values));
            }
            were_absent = are_absent;
        }
        Ok(None)
    }
}

impl PoolSnapshot {
    pub(crate) async fn get_many(
        &self,
        io: &impl IoContext,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Values> {
        let (io, engine) = (io.overlapping(), self.engine());
        engine.check_open()?;
        check_count(keys.len())?;
        let hashed: Vec<_> = keys.iter().map(|key| self.hash(key.as_ref())).collect();
        let (mut values, mut unusual) = (Vec::with_capacity(keys.len()), Vec::new());
        for outcome in self.get_usual(io, &hashed, |_| {}).await? {
            values.push(Ok(match outcome {
                GetOutcome::Present(value) => Some(value),
                GetOutcome::Absent => None,
                GetOutcome::Unusual => {
                    unusual.push(values.len());
                    None
                }
            }));
        }
        let hits = values.iter().filter(|value| matches!(value, Ok(Some(_)))).count();
        engine.volume.counters.add(Count::Hits, hits);
        engine.volume.counters.add(Count::Misses, keys.len() - hits - unusual.len());
        let rest: Vec<_> = unusual.iter().map(|&place| hashed[place].bytes).collect();
        let others = each(&rest, |key| self.get(io, key, |_| u64::MAX)).await?;
        for (place, value) in unusual.into_iter().zip(others) {
            if let Err(Error::Interrupted { .. }) = value {
                return Err(self.snapshot.ended());
            }
            values[place] = value;
        }
        Ok(values)
    }

    /// Hashes a key, and starts to load the memory that finding it begins with.
    pub(super) fn hash<'a>(&self, key: &'a [u8]) -> Key<'a> {
        let volume = &self.engine().volume;
        let key = volume.key(self.ids.id, key);
        volume.prefetch(key);
        key
    }

    /// Gets many keys, in such a way that neighbours on the device share a read. A key that takes more
    /// than one sound record, such as that of a large value, is left as [`GetOutcome::Unusual`].
    /// `note_read` is given the place of one key for each read.
    pub(super) async fn get_usual(
        &self,
        io: &impl IoContext,
        keys: &[Key<'_>],
        mut note_read: impl FnMut(usize),
    ) -> Result<Vec<GetOutcome>> {
        let (snapshot, volume) = (&*self.snapshot, &*self.engine().volume);
        let (mut outcomes, mut wanted) =
            (Vec::with_capacity(keys.len()), Vec::with_capacity(keys.len()));
        let mut classify = |candidates: &[Candidate]| {
            let (place, key) = (outcomes.len(), keys[outcomes.len()]);
            outcomes.push(match *candidates {
                _ if self.is_overdue || key.bytes.len() > MAX_KEY_BYTES => GetOutcome::Unusual,
                [] if volume.index.is_whole() => GetOutcome::Absent,
                [candidate] => {
                    wanted.push(volume.wanted(place, key, candidate));
                    // This outcome stands unless the fetch finds the key's record.
                    GetOutcome::Unusual
                }
                _ => GetOutcome::Unusual,
            });
        };
        for some in keys.chunks(LOOKUPS_PER_LOCK) {
            let snapshots = self.engine().writes.snapshots();
            snapshots
                .visit_candidates(snapshot.registration.number, some, &mut classify)
                .ok_or_else(|| snapshot.ended())?;
        }
        let take = |place: usize, found: Found, source| {
            outcomes[place] = match snapshot.expiry_ms(found.stored.header.expiry_ms) {
                Some(expiry_ms) => found.into_outcome(expiry_ms),
                None if snapshot.check_expired(keys[place]).is_ok() => GetOutcome::Absent,
                None => GetOutcome::Unusual,
            };
            if source == Source::OwnRead {
                note_read(place);
            }
        };
        volume.fetch(io, wanted, true, take).await;
        Ok(outcomes)
    }
}
