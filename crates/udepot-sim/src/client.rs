//! Requests: making them up, and turning their answers into steps of the model.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use udepot_core::{Change, Condition, Error, Expiry, LocalStore, PutOptions, Value, Version};

use crate::catalog::{Catalog, key_bytes};
use crate::dice::Dice;
use crate::history::{Effect, Sight, Step};
use crate::profile::Profile;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Verb {
    Get,
    Put {
        len: usize,
        flags: u32,
        lifetime_ms: Option<u64>,
        condition: Condition,
    },
    Delete(Condition),
    Touch {
        lifetime_ms: Option<u64>,
    },
    /// Puts a value of `len` bytes, or deletes, or keeps, as `choice` is 0, 1 or 2.
    Update {
        len: usize,
        choice: usize,
    },
    Flush,
}

impl Verb {
    /// `seen` is the version that a client last saw of the key.
    pub(crate) fn draw(dice: &mut Dice, profile: &Profile, seen: Option<Version>) -> Self {
        let len = dice.below(profile.value_bytes + 1);
        let lifetime_ms = dice.one_in(profile.expiry_odds).then(|| dice.pick(&[0, 30, 150, 2000]));
        let condition = match dice.below(12) {
            0 => Condition::Absent,
            1 => Condition::Present,
            2 | 3 => seen.map_or(Condition::Always, Condition::Version),
            _ => Condition::Always,
        };
        match dice.below(40) {
            0 => Self::Flush,
            1 | 2 => Self::Touch { lifetime_ms },
            3..7 => Self::Update { len: len.max(4), choice: dice.pick(&[0, 0, 0, 1, 2]) },
            7..16 => Self::Get,
            _ if dice.one_in(profile.delete_odds) => Self::Delete(condition),
            _ => Self::Put { len, flags: dice.pick(&[0, 0, 77]), lifetime_ms, condition },
        }
    }

    pub(crate) fn is_ordered(self) -> bool {
        matches!(self, Self::Put { .. } | Self::Delete(_))
    }
}

/// One request's surroundings.
pub(crate) struct Client {
    pub(crate) store: LocalStore,
    pub(crate) catalog: Rc<RefCell<Catalog>>,
    pub(crate) key: usize,
    /// The store's time at the first poll.
    pub(crate) now_ms: u64,
    /// What the request may have done, if no answer says.
    pub(crate) attempt: Rc<Cell<Step>>,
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
fn refusal(error: Error, condition: Condition) -> Result<(Step, Option<Version>), Error> {
    let Error::ConditionFailed { current, .. } = error else { return Err(error) };
    let is_right = match condition {
        Condition::Absent => current.is_some(),
        Condition::Present => current.is_none(),
        Condition::Version(version) => current != Some(version),
        _ => false,
    };
    assert!(is_right, "{condition:?} failed on {current:?}");
    Ok((Step(current.map_or(Sight::Absent, Sight::Version), Effect::None), current))
}

impl Client {
    /// Returns what happened, and the key's version if the answer gave it.
    pub(crate) async fn perform(self, verb: Verb) -> Result<(Step, Option<Version>), Error> {
        let (store, key) = (&self.store, key_bytes(self.key));
        let expiry = |lifetime_ms: Option<u64>| match lifetime_ms {
            Some(lifetime_ms) => {
                (Expiry::After(Duration::from_millis(lifetime_ms)), self.now_ms + lifetime_ms)
            }
            None => (Expiry::Never, 0),
        };
        match verb {
            Verb::Flush => store.flush().await.map(|()| (Step::NOTHING, None)),
            Verb::Get => {
                let value = store.get(key).await?;
                Ok((
                    Step(self.see(value.as_ref()), Effect::None),
                    value.map(|value| value.version()),
                ))
            }
            Verb::Put { len, flags, lifetime_ms, condition } => {
                let (id, value, flags) = self.catalog.borrow_mut().mint(self.key, len, flags);
                let (expiry, deadline) = expiry(lifetime_ms);
                self.attempt.set(Step(sight(condition), Effect::Put(id, Some(deadline))));
                let options = PutOptions::new().flags(flags).expiry(expiry).condition(condition);
                match store.put_with(key, value, options).await {
                    Ok(version) => Ok(self.stored(Some(version))),
                    Err(error) => refusal(error, condition),
                }
            }
            Verb::Delete(condition) => {
                self.attempt.set(Step(sight(condition), Effect::Delete));
                let sight = match (store.delete_if(key, condition).await, sight(condition)) {
                    (Err(error), _) => return refusal(error, condition),
                    (Ok(true), Sight::Anything) => Sight::Present,
                    (Ok(false), Sight::Anything | Sight::Absent) => Sight::Absent,
                    (Ok(true), sight @ (Sight::Present | Sight::Version(_))) => sight,
                    (Ok(existed), _) => panic!("a delete under {condition:?} gave {existed}"),
                };
                Ok((Step(sight, Effect::Delete), None))
            }
            Verb::Touch { lifetime_ms } => {
                let (expiry, deadline) = expiry(lifetime_ms);
                self.attempt.set(Step(Sight::Present, Effect::Touch(deadline)));
                let touched = store.touch(key, expiry).await?;
                Ok((
                    if touched { self.attempt.get() } else { Step(Sight::Absent, Effect::None) },
                    None,
                ))
            }
            Verb::Update { len, choice } => {
                let version = store.update(key, |old| self.change(old, len, choice)).await?;
                Ok(self.stored(version))
            }
        }
    }

    fn see(&self, value: Option<&Value>) -> Sight {
        value.map_or(Sight::Absent, |value| {
            Sight::Write(self.catalog.borrow_mut().identify(self.key, value))
        })
    }

    fn change(&self, old: Option<&Value>, len: usize, choice: usize) -> Change {
        let sight = self.see(old);
        let (effect, change) = match choice {
            0 => {
                let (id, value, _) =
                    self.catalog.borrow_mut().mint(self.key, len, old.map_or(0, Value::flags));
                (Effect::Put(id, None), Change::put(value))
            }
            1 => (Effect::Delete, Change::Delete),
            _ => (Effect::None, Change::Keep),
        };
        self.attempt.set(Step(sight, effect));
        change
    }

    /// The attempt succeeded, and left the key with `version`.
    fn stored(&self, version: Option<Version>) -> (Step, Option<Version>) {
        let step = self.attempt.get();
        match step {
            Step(_, Effect::Put(id, _)) | Step(Sight::Write(id), Effect::None) => {
                self.catalog.borrow_mut().bind(id, version.expect("a present key has a version"));
            }
            _ => assert_eq!(version, None, "an absent key has no version"),
        }
        (step, version)
    }
}
