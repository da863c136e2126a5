//! Transactions. What one has read is claimed as of its commit, so the model finds any change that
//! the commit should have noticed: to a key that was read, or to a key that a range lacked.

use udepot_core::{Error, KeyRange, LocalStore, Mode, PutOptions, Result, Transaction};

use crate::client::{Claim, Client, Mark};
use crate::features::POOL_NAMES;
use crate::history::{Effect, Sight, Step};

/// What a transaction does with a key.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Deed {
    Read,
    /// Reads it, and stores this many bytes.
    Edit(usize),
    /// Stores this many without reading.
    Put(usize),
    /// Reads it, and deletes it.
    Erase,
}

#[derive(Clone, Debug)]
pub(crate) struct Script {
    /// Of different keys, in any pools.
    pub(crate) deeds: Vec<(usize, Deed)>,
    /// A range of the first key's pool, which is read after the deeds, and so has their writes.
    pub(crate) range: Option<KeyRange>,
    /// For how many polls the transaction waits before its commit.
    pub(crate) pause: usize,
}

impl Client {
    pub(crate) async fn transact(&self, script: &Script) -> Result<Vec<Claim>> {
        let try_once = async |transaction| {
            self.attempt.take();
            let claims = self.try_script(&transaction, script).await?;
            self.pause(script.pause).await;
            self.attempt.replace(claims);
            self.mark.set(Some(Mark::Start));
            Ok(())
        };
        match self.store.transaction(try_once).await {
            Ok(()) => Ok(self.attempt.take()),
            // One of the pools is missing, and says nothing of the others' keys.
            Err(Error::NoSuchPool { .. }) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    async fn try_script(
        &self,
        first: &Transaction<LocalStore>,
        script: &Script,
    ) -> Result<Vec<Claim>> {
        let mut claims = Vec::new();
        for &(key, deed) in &script.deeds {
            let transaction = first.pool(POOL_NAMES[self.features.pool_of(key)])?;
            claims.push((key, self.perform_deed(&transaction, key, deed).await?, None));
        }
        let Some(range) = &script.range else { return Ok(claims) };
        let Some(mut found) =
            self.read_range(first, self.features.pool_of(script.deeds[0].0), range).await?
        else {
            return Ok(claims);
        };
        // A cache may evict a key of the range without a conflict.
        found.retain(|_| self.features.mode == Mode::Store);
        for (key, Step(sight, _), _) in found {
            match claims.iter().find(|claim| claim.0 == key).map(|claim| claim.1) {
                Some(Step(_, Effect::Put(id, _))) => {
                    assert!(sight.agrees(Sight::Write(id)), "a range lacks its own write")
                }
                Some(Step(_, Effect::Delete)) => {
                    assert_eq!(sight, Sight::Absent, "a range has a key that it deleted")
                }
                Some(Step(seen, _)) => {
                    assert!(sight.agrees(seen), "P2: a range and a get of one transaction differ")
                }
                None => claims.push((key, Step(sight, Effect::None), None)),
            }
        }
        Ok(claims)
    }

    async fn perform_deed(
        &self,
        transaction: &Transaction<LocalStore>,
        key: usize,
        deed: Deed,
    ) -> Result<Step> {
        let sides = (0..self.features.sides(key)).map(|side| self.features.key_bytes(key, side));
        let mut sights = Vec::new();
        for bytes in sides.clone().filter(|_| !matches!(deed, Deed::Put(_))) {
            // A write that a crash undoes may leave its version to another, so none is noted.
            let identify = |value: udepot_core::Value| {
                self.catalog.borrow().identify(key, &value, value.flags())
            };
            sights.push(
                transaction.get(bytes).await?.map(identify).map_or(Sight::Absent, Sight::Write),
            );
        }
        let may_differ = self.catalog.borrow().twins_may_differ;
        assert!(
            may_differ || sights.first() == sights.last(),
            "P2: a transaction has seen twins that differ"
        );
        let effect = match deed {
            Deed::Read => Effect::None,
            Deed::Erase => {
                for bytes in sides {
                    transaction.delete(bytes).await?;
                }
                Effect::Delete
            }
            Deed::Edit(len) | Deed::Put(len) => {
                let (id, value, flags) = self.catalog.borrow_mut().mint(key, len, 0);
                for bytes in sides {
                    transaction.put_with(bytes, &value, PutOptions::new().flags(flags)).await?;
                }
                Effect::Put(id, Some(0))
            }
        };
        Ok(Step(sights.first().copied().unwrap_or(Sight::Anything), effect))
    }
}
