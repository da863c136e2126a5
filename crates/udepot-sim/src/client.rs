//! Carrying out a request, and turning its answer into steps of the model.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_lite::StreamExt;
use udepot_core::simulation::read_backup;
use udepot_core::{
    Batch, Change, Condition, Error, Expiry, LocalStore, PoolOptions, PutOptions, Result, Value,
    Version,
};

use crate::call::{Call, Clearing, Verb};
use crate::catalog::Catalog;
use crate::census::Census;
use crate::features::{Features, POOL_NAMES};
use crate::history::{Effect, Sight, Step};

/// A key, what happened to it, and its version if the answer gave that.
pub(crate) type Claim = (usize, Step, Option<Version>);

/// The shortest patch that no other value has by chance.
const PATCH_BYTES: usize = 12;

/// Narrows the time within which a request's claims must hold, to start or end with this poll.
#[derive(Clone, Copy)]
pub(crate) enum Mark {
    Start,
    End,
}

/// One request's surroundings.
pub(crate) struct Client {
    pub(crate) store: LocalStore,
    pub(crate) catalog: Rc<RefCell<Catalog>>,
    pub(crate) features: Features,
    /// Those that the request may read or write.
    pub(crate) keys: Vec<usize>,
    /// How many keys the model has.
    pub(crate) key_count: usize,
    pub(crate) mark: Rc<Cell<Option<Mark>>>,
    /// The store's time at the first poll.
    pub(crate) now_ms: u64,
    /// What the request may have done, if no answer says.
    pub(crate) attempt: Rc<RefCell<Vec<Claim>>>,
}

fn sight(condition: Condition) -> Sight {
    match condition {
        Condition::Absent => Sight::Absent,
        Condition::Present => Sight::Present,
        Condition::Version(version) => Sight::Version(version),
        _ => Sight::Anything,
    }
}

/// A condition may fail only on a state that it does not accept.
fn refusal(key: usize, error: Error, condition: Condition) -> Result<Claim> {
    let Error::ConditionFailed { current, .. } = error else { return Err(error) };
    let is_right = match condition {
        Condition::Absent => current.is_some(),
        Condition::Present => current.is_none(),
        Condition::Version(version) => current != Some(version),
        _ => false,
    };
    assert!(is_right, "{condition:?} failed on {current:?}");
    Ok((key, Step(current.map_or(Sight::Absent, Sight::Version), Effect::None), current))
}

impl Client {
    /// A pool that is missing has no keys, and a write that finds it so creates it instead.
    pub(crate) async fn perform(mut self, call: Call) -> Result<Vec<Claim>> {
        let number = call.pool(&self.features);
        let name = POOL_NAMES[number];
        let answer = match self.store.pool(name) {
            Ok(pool) => {
                self.store = pool;
                self.dispatch(&call).await
            }
            Err(error) if call.is_read() => Err(error),
            Err(error) => {
                let quota = self.features.quota_bytes.into_iter();
                let options = quota
                    .fold(PoolOptions::new().ordered(self.features.is_ordered), PoolOptions::quota);
                match self.store.create_pool(name, options).await {
                    Ok(_) | Err(Error::PoolExists { .. }) => Err(error),
                    Err(other) => Err(other),
                }
            }
        };
        match answer {
            Err(Error::NoSuchPool { .. }) => {
                self.keys.retain(|&key| self.features.pool_of(key) == number);
                Ok(self.for_all(Step(Sight::Absent, Effect::None)))
            }
            other => other,
        }
    }

    fn for_all(&self, step: Step) -> Vec<Claim> {
        self.keys.iter().map(|&key| (key, step, None)).collect()
    }

    async fn dispatch(&self, call: &Call) -> Result<Vec<Claim>> {
        let (store, mut census) = (&self.store, Census::new(self.features, self.catalog.clone()));
        match *call {
            Call::One(key, verb) => Ok(vec![self.one(key, verb).await?]),
            Call::Batch(ref members) => self.batch(members).await,
            Call::Transaction(ref script) => self.transact(script).await,
            Call::Snapshot(ref readings, pause) => self.snapshot(readings, pause).await,
            Call::Many(ref keys) => self.read_many(store, keys).await,
            Call::Range(pool, ref range) => {
                Ok(self.read_range(store, pool, range).await?.unwrap_or_default())
            }
            Call::SetOrdered(_, is_ordered) => match store.set_ordered(is_ordered).await {
                // Another request may take the order away again, and a full store has no room for one.
                Ok(()) | Err(Error::NotOrdered { .. } | Error::Full { .. }) => Ok(Vec::new()),
                Err(error) => Err(error),
            },
            Call::Flush => store.flush().await.map(|()| Vec::new()),
            Call::Grow(bytes) => store.grow(bytes).await.map(|()| Vec::new()),
            Call::Pool(_, Clearing::ClearAfter(ms)) => {
                store.clear_at(self.expiry(Some(ms)).0).await.map(|()| Vec::new())
            }
            Call::Pool(pool, order) => {
                self.attempt.replace(self.for_all(Step(Sight::Anything, Effect::Delete)));
                match order {
                    Clearing::Drop => store.drop_pool(POOL_NAMES[pool]).await?,
                    _ => store.clear().await?,
                }
                Ok(self.attempt.take())
            }
            Call::Scan(pool) => {
                let mut entries = store.entries("");
                while let Some(entry) = entries.try_next().await? {
                    let value = entry.value.as_ref().map(|value| (&**value, value.flags()));
                    census.count(pool, &entry.key, value);
                }
                Ok(census.claims_of_one_moment(&self.keys))
            }
            Call::Backup => {
                let frames: Vec<_> = store.backup().try_collect().await?;
                read_backup(&frames.concat(), &mut |fill| census.take(fill)).expect("it is whole");
                Ok(census.claims_of_one_moment(&self.keys))
            }
        }
    }

    fn expiry(&self, lifetime_ms: Option<u64>) -> (Expiry, u64) {
        let after = |ms| (Expiry::After(Duration::from_millis(ms)), self.now_ms + ms);
        lifetime_ms.map_or((Expiry::Never, 0), after)
    }

    fn try_to(&self, key: usize, step: Step) {
        self.attempt.replace(vec![(key, step, None)]);
    }

    /// The value and the options of a put, and its step.
    fn mint(&self, key: usize, put: Verb) -> (Vec<u8>, PutOptions, Step) {
        let Verb::Put { len, flags, lifetime_ms, condition } = put else { unreachable!() };
        let (id, value, flags) = self.catalog.borrow_mut().mint(key, len, flags);
        let (expiry, deadline) = self.expiry(lifetime_ms);
        let options = PutOptions::new().flags(flags).expiry(expiry).condition(condition);
        (value, options, Step(sight(condition), Effect::Put(id, Some(deadline))))
    }

    async fn one(&self, key: usize, verb: Verb) -> Result<Claim> {
        let (store, bytes) = (&self.store, self.features.key_bytes(key, 0));
        match verb {
            Verb::Get(side) => {
                let value = store.get(self.features.key_bytes(key, side)).await?;
                let version = value.as_ref().filter(|_| side == 0).map(Value::version);
                let sight = self.see(key, value.as_ref(), side);
                let is_moot = side == 1 && self.catalog.borrow().twins_may_differ;
                Ok((
                    key,
                    Step(if is_moot { Sight::Anything } else { sight }, Effect::None),
                    version,
                ))
            }
            Verb::Put { condition, .. } => {
                let (value, options, step) = self.mint(key, verb);
                self.try_to(key, step);
                match store.put_with(bytes, value, options).await {
                    Ok(version) => Ok(self.stored(key, step, Some(version))),
                    Err(error) => refusal(key, error, condition),
                }
            }
            Verb::Delete(condition) => {
                self.try_to(key, Step(sight(condition), Effect::Delete));
                let sight = match (store.delete_if(bytes, condition).await, sight(condition)) {
                    (Err(error), _) => return refusal(key, error, condition),
                    (Ok(true), Sight::Anything) => Sight::Present,
                    (Ok(false), Sight::Anything | Sight::Absent) => Sight::Absent,
                    (Ok(true), sight @ (Sight::Present | Sight::Version(_))) => sight,
                    (Ok(existed), _) => panic!("a delete under {condition:?} gave {existed}"),
                };
                Ok((key, Step(sight, Effect::Delete), None))
            }
            Verb::Touch { lifetime_ms } => {
                let (expiry, deadline) = self.expiry(lifetime_ms);
                let step = Step(Sight::Present, Effect::Touch(deadline));
                self.try_to(key, step);
                let touched = store.touch(bytes, expiry).await?;
                Ok((key, if touched { step } else { Step(Sight::Absent, Effect::None) }, None))
            }
            Verb::Update { len, choice } => {
                let version = store.update(bytes, |old| self.change(key, old, len, choice)).await?;
                Ok(self.stored(key, self.attempt.take()[0].1, version))
            }
            Verb::Patch(percents) => {
                let old = store.get(&bytes).await?;
                let sight = self.see(key, old.as_ref(), 0);
                let Some(old) = old.filter(|old| old.len() >= PATCH_BYTES) else {
                    return Ok((key, Step(sight, Effect::None), None));
                };
                let [one, other] = percents.map(|percent| (old.len() - PATCH_BYTES) * percent / 99);
                let (start, end) = (one.min(other), one.max(other) + PATCH_BYTES);
                let (id, fresh) = self.catalog.borrow_mut().patch(key, &old, start..end);
                let (step, condition) =
                    (Step(sight, Effect::Put(id, None)), Condition::Version(old.version()));
                self.try_to(key, step);
                match store.put_range(bytes, start as u64, fresh, condition).await {
                    Ok(version) => Ok(self.stored(key, step, Some(version))),
                    Err(error) => refusal(key, error, condition),
                }
            }
        }
    }

    /// The condition of twins is on the first, which comes last.
    async fn batch(&self, members: &[(usize, Verb)]) -> Result<Vec<Claim>> {
        let (mut batch, mut places) = (Batch::new(), Vec::new());
        for &(key, verb) in members {
            let twin = (self.features.sides(key) > 1).then(|| self.features.key_bytes(key, 1));
            let bytes = self.features.key_bytes(key, 0);
            let (step, condition) = match verb {
                Verb::Put { condition, .. } => {
                    let (value, options, step) = self.mint(key, verb);
                    twin.map(|twin| {
                        batch.put_with(twin, &value, options.condition(Condition::Always))
                    });
                    batch.put_with(bytes, value, options);
                    (step, condition)
                }
                Verb::Delete(condition) => {
                    twin.map(|twin| batch.delete(twin));
                    batch.delete_if(bytes, condition);
                    (Step(sight(condition), Effect::Delete), condition)
                }
                _ => {
                    batch.require(bytes, Condition::Present);
                    (Step(Sight::Present, Effect::None), Condition::Present)
                }
            };
            places.push((batch.len() - 1, condition));
            self.attempt.borrow_mut().push((key, step, None));
        }
        let answer = self.store.apply(&batch).await;
        let attempt = self.attempt.borrow();
        let members = attempt.iter().zip(places);
        match answer {
            Ok(versions) => Ok(members
                .map(|(&(key, step, _), (place, _))| match step.1 {
                    Effect::None => (key, step, versions[place]),
                    _ => self.stored(key, step, versions[place]),
                })
                .collect()),
            Err(error @ Error::ConditionFailed { position, .. }) => members
                .take_while(|(_, (place, _))| *place <= position)
                .map(|(&(key, step, _), (place, condition))| match place == position {
                    true => refusal(key, error.clone(), condition),
                    false => Ok((key, Step(step.0, Effect::None), None)),
                })
                .collect(),
            Err(error) => Err(error),
        }
    }

    fn see(&self, key: usize, value: Option<&Value>, side: usize) -> Sight {
        let Some(value) = value else { return Sight::Absent };
        let id = self.catalog.borrow().identify(key, value, value.flags());
        if side == 0 {
            self.catalog.borrow_mut().bind(id, value.version());
        }
        Sight::Write(id)
    }

    fn change(&self, key: usize, old: Option<&Value>, len: usize, choice: usize) -> Change {
        let sight = self.see(key, old, 0);
        let (effect, change) = match choice {
            0 => {
                let (id, value, _) =
                    self.catalog.borrow_mut().mint(key, len, old.map_or(0, Value::flags));
                (Effect::Put(id, None), Change::put(value))
            }
            1 => (Effect::Delete, Change::Delete),
            _ => (Effect::None, Change::Keep),
        };
        self.try_to(key, Step(sight, effect));
        change
    }

    /// The step succeeded, and left the key with `version`.
    fn stored(&self, key: usize, step: Step, version: Option<Version>) -> Claim {
        match step {
            Step(_, Effect::Put(id, _)) | Step(Sight::Write(id), Effect::None) => {
                self.catalog.borrow_mut().bind(id, version.expect("a present key has a version"));
            }
            _ => assert_eq!(version, None, "an absent key has no version"),
        }
        (key, step, version)
    }
}
