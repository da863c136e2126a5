//! Reads of one moment: snapshots, ranges and `get_many`.

use std::collections::BTreeMap;

use futures_lite::StreamExt;
use udepot_core::{Error, KeyRange, Mode, Readable, Result, Value};

use crate::census::Census;
use crate::client::{Claim, Client, Mark};
use crate::features::POOL_NAMES;
use crate::history::{Effect, Sight, Step};

/// One way to read a pool.
#[derive(Clone, Debug)]
pub(crate) enum Reading {
    /// These keys, with their twins.
    Many(Vec<usize>),
    Scan,
    Range(KeyRange),
}

impl Client {
    fn census(&self) -> Census {
        Census::new(self.features, self.catalog.clone())
    }

    fn keys_of(&self, pool: usize) -> Vec<usize> {
        (pool..self.key_count).step_by(self.features.pools).collect()
    }

    /// Lets others have so many turns.
    pub(crate) async fn pause(&self, polls: usize) {
        for _ in 0..polls {
            futures_lite::future::yield_now().await;
        }
    }

    /// Takes a snapshot, and reads from it with a pause before each reading. All that it finds is
    /// claimed as of the moment when it was taken.
    pub(crate) async fn snapshot(
        &self,
        readings: &[(usize, Reading)],
        pause: usize,
    ) -> Result<Vec<Claim>> {
        let (snapshot, mut sights) = (self.store.snapshot().await?, BTreeMap::new());
        self.mark.set(Some(Mark::End));
        for (pool, reading) in readings {
            self.pause(pause).await;
            let claims = match (snapshot.pool(POOL_NAMES[*pool]), reading) {
                (Err(_), _) => self.census().claims(&self.keys_of(*pool)),
                (Ok(snapshot), Reading::Many(keys)) => self.read_many(&snapshot, keys).await?,
                (Ok(snapshot), Reading::Range(range)) => {
                    self.read_range(&snapshot, *pool, range).await?.unwrap_or_default()
                }
                (Ok(snapshot), Reading::Scan) => {
                    let (mut census, mut entries) = (self.census(), snapshot.entries(""));
                    while let Some(entry) = entries.try_next().await? {
                        census.count(
                            *pool,
                            &entry.key,
                            entry.value.as_ref().map(|value| (&**value, value.flags())),
                        );
                    }
                    census.claims_of_one_moment(&self.keys_of(*pool))
                }
            };
            // A cache's snapshot loses the keys that are evicted.
            let is_sure = |sight| sight != Sight::Absent || self.features.mode == Mode::Store;
            for (key, Step(sight, _), _) in claims.into_iter().filter(|claim| is_sure(claim.1.0)) {
                let first = sights.entry(key).or_insert(sight);
                assert!(
                    first.agrees(sight),
                    "a snapshot gave {first:?} and then {sight:?} for key {key}"
                );
            }
        }
        Ok(sights.into_iter().map(|(key, sight)| (key, Step(sight, Effect::None), None)).collect())
    }

    /// The keys are distinct, and of the reader's pool.
    pub(crate) async fn read_many(
        &self,
        reader: &impl Readable<Value = Value, Error = Error>,
        keys: &[usize],
    ) -> Result<Vec<Claim>> {
        let sides = |&key: &usize| {
            (0..self.features.sides(key)).map(move |side| self.features.key_bytes(key, side))
        };
        let (names, mut census) = (Vec::from_iter(keys.iter().flat_map(sides)), self.census());
        for (name, value) in names.iter().zip(reader.get_many(&names).await?) {
            if let Some(value) = value? {
                census.count(self.features.pool_of(keys[0]), name, Some((&value, value.flags())));
            }
        }
        Ok(census.claims_of_one_moment(keys))
    }

    /// What a range says of each key as far as it went. `None` if the pool has no order to read.
    pub(crate) async fn read_range(
        &self,
        reader: &impl Readable<Value = Value, Error = Error>,
        pool: usize,
        range: &KeyRange,
    ) -> Result<Option<Vec<Claim>>> {
        let (mut census, mut rest, mut count) = (self.census(), range.clone(), 0);
        // Half of the ranges read no values.
        let mut items = match range.start.len() % 2 {
            0 => reader
                .range(range.clone())
                .map(|item| item.map(|(key, value)| (key, Some(value))))
                .boxed_local(),
            _ => {
                reader.range_keys(range.clone()).map(|key| key.map(|key| (key, None))).boxed_local()
            }
        };
        loop {
            let (key, value) = match items.try_next().await {
                Ok(Some(item)) => item,
                Ok(None) => break,
                Err(Error::NotOrdered { .. } | Error::Full { .. }) if count == 0 => {
                    return Ok(None);
                }
                Err(error) => return Err(error),
            };
            assert!(rest.contains(&key), "{range:?} gave {} out of its order", key.escape_ascii());
            census.count(pool, &key, value.as_ref().map(|value| (&**value, value.flags())));
            (rest, count) = (rest.after(&key), count + 1);
        }
        assert!(range.limit.is_none_or(|limit| count <= limit), "{range:?} gave {count} keys");
        let is_read = |bytes: Vec<u8>| {
            range.contains(&bytes) && (range.limit != Some(count) || !rest.contains(&bytes))
        };
        let mut keys = self.keys_of(pool);
        keys.retain(|&key| {
            (0..self.features.sides(key)).all(|side| is_read(self.features.key_bytes(key, side)))
        });
        Ok(Some(census.claims_of_one_moment(&keys)))
    }
}
