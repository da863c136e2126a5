//! Many GETs in one call.

use std::sync::Arc;

use futures_util::stream::{FuturesUnordered, StreamExt};

use super::{Engine, IoContext};
use crate::volume::PoolCell;
use crate::{Error, MAX_KEYS_PER_CALL, Result, Value};

/// How many reads one call has in flight.
const DEPTH: usize = 128;

impl Engine {
    pub(crate) async fn get_many(
        self: &Arc<Self>,
        io: &impl IoContext,
        pool: &Arc<PoolCell>,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Result<Option<Value>>>> {
        if keys.len() > MAX_KEYS_PER_CALL {
            return Err(Error::TooMany {
                keys: keys.len() as u64,
                limit: MAX_KEYS_PER_CALL as u64,
            });
        }
        self.check_open()?;
        let io = io.overlapping();
        let mut results: Vec<_> = keys.iter().map(|_| Ok(None)).collect();
        let (mut running, mut started) = (FuturesUnordered::new(), 0);
        loop {
            // None of these is polled until all are pushed, so their cache misses overlap.
            while running.len() < DEPTH && started < keys.len() {
                let (place, key) = (started, keys[started].as_ref());
                started += 1;
                match self.hash_for_get(pool, key) {
                    Ok(hashed) => {
                        hashed.inspect(|&key| self.volume.prefetch(key));
                        running.push(async move {
                            (place, self.get_hashed(io, pool, key, hashed, |_| u64::MAX).await)
                        });
                    }
                    Err(error) => results[place] = Err(error),
                }
            }
            let Some((place, result)) = running.next().await else { return Ok(results) };
            results[place] = result;
        }
    }
}
