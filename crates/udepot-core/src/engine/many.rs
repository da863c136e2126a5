//! Many GETs in one call, all as of one moment.

use std::sync::Arc;

use futures_util::stream::{FuturesUnordered, StreamExt};

use super::{Engine, IoContext, PoolSnapshot};
use crate::snapshot::Purpose;
use crate::volume::PoolCell;
use crate::{Error, MAX_KEYS_PER_CALL, Result, Value};

/// How many reads one call has in flight.
const DEPTH: usize = 128;
/// How often a call starts over because its snapshot was ended, before it gives up.
const MAX_TRIES: usize = 8;

pub(super) type Values = Vec<Result<Option<Value>>>;

/// What `get` gives for each of `keys`. `get` may start to load memory before it returns its future.
pub(super) async fn each<'a, F: Future<Output = Result<Option<Value>>>>(
    keys: &'a [impl AsRef<[u8]>],
    get: impl Fn(&'a [u8]) -> F,
) -> Result<Values> {
    if keys.len() > MAX_KEYS_PER_CALL {
        return Err(Error::TooMany { keys: keys.len() as u64, limit: MAX_KEYS_PER_CALL as u64 });
    }
    let mut results: Vec<_> = keys.iter().map(|_| Ok(None)).collect();
    let (mut running, mut started) = (FuturesUnordered::new(), 0);
    loop {
        // None of these is polled until all are pushed, so their cache misses overlap.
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
                // A log that has failed may be unable to make a cut, and takes no more writes.
                Err(_) if self.log().check_health().is_err() => break,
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
}

impl PoolSnapshot {
    pub(crate) async fn get_many(
        &self,
        io: &impl IoContext,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Values> {
        self.engine().check_open()?;
        let (io, volume) = (io.overlapping(), &self.engine().volume);
        let get = |key| {
            volume.prefetch(volume.key(self.ids.id, key));
            self.get(io, key, |_| u64::MAX)
        };
        let values = each(keys, get).await?;
        let has_ended = values.iter().any(|value| matches!(value, Err(Error::Interrupted { .. })));
        if has_ended { Err(self.snapshot.ended()) } else { Ok(values) }
    }
}
