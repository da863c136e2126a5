//! Commands that read a key and then write it, each as a function of its value.

use std::time::SystemTime;

use bytes::Bytes;
use udepot_core::{Change, Expiry, MAX_RECORD_VALUE_BYTES, PutOptions, Value, Version};
use udepot_proto::memcached::counter;

use super::{Failure, Item, Outcome};

#[derive(Clone, Copy, Default)]
pub(crate) struct Fetch {
    /// The expiry that it gives the item.
    pub(crate) touch: Option<Expiry>,
    /// That of the empty item that it creates, if the key is absent.
    pub(crate) vivify: Option<Expiry>,
    /// Whether it wins an unclaimed item that is stale, or expires before `recache`.
    pub(crate) claims: bool,
    /// Also whether that is asked of the expiry that `touch` gives.
    pub(crate) recache: Option<(SystemTime, bool)>,
    /// That of an item that it creates.
    pub(crate) version: Option<Version>,
}

impl Fetch {
    /// Whether a second run would find the item too.
    pub(crate) fn is_repeatable(&self) -> bool {
        !matches!(self.touch, Some(Expiry::At(time)) if time <= SystemTime::now())
    }
}

pub(crate) struct Edit {
    pub(crate) action: Action,
    /// The version that the key must have.
    pub(crate) expected: Option<Version>,
    /// The one that it gets, if not a new one.
    pub(crate) version: Option<Version>,
}

pub(crate) enum Action {
    /// An append or a prepend.
    Extend {
        more: Bytes,
        is_in_front: bool,
        /// The flags and the expiry with which an absent item is created.
        initial: Option<(u32, Expiry)>,
    },
    Count(Count),
    /// Marks the item as stale, or removes its value and flags, or both.
    Spoil {
        is_stale: bool,
        empties: bool,
        expiry: Option<Expiry>,
    },
    /// A put that also succeeds, as stale, if the expected version is older than the key's.
    PutLate {
        value: Bytes,
        flags: u32,
        expiry: Expiry,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Count {
    pub(crate) delta: u64,
    pub(crate) is_down: bool,
    pub(crate) touch: Option<Expiry>,
    /// The value and the expiry with which an absent counter is created.
    pub(crate) initial: Option<(u64, Expiry)>,
}

/// What to write, and the outcome but for the version that this gives.
pub(super) type Plan = (Change, Outcome);

fn options(expiry: Expiry, version: Option<Version>) -> PutOptions {
    PutOptions::new().expiry(expiry).version(version.unwrap_or(0.into()))
}

fn expiry_of(old: &Value) -> Expiry {
    old.expiry().map_or(Expiry::Never, Expiry::At)
}

/// Options that keep all of `old` but its version, and its expiry if there is a new one.
fn keeping(old: &Value, expiry: Option<Expiry>, version: Option<Version>) -> PutOptions {
    let options = options(expiry.unwrap_or(expiry_of(old)), version);
    options.flags(old.flags()).stale(old.is_stale()).claimed(old.is_claimed())
}

impl Fetch {
    pub(super) fn wins(&self, old: &Value) -> bool {
        let is_due = |(limit, is_touched): (SystemTime, bool)| match self
            .touch
            .filter(|_| is_touched)
            .unwrap_or(expiry_of(old))
        {
            Expiry::At(time) => time < limit,
            Expiry::After(span) => {
                SystemTime::now().checked_add(span).is_some_and(|time| time < limit)
            }
            _ => false,
        };
        self.claims && !old.is_claimed() && (old.is_stale() || self.recache.is_some_and(is_due))
    }

    pub(super) fn plan(&self, key: &Bytes, old: Option<&Value>) -> Plan {
        let Some(old) = old else {
            let Some(expiry) = self.vivify else { return (Change::Keep, Outcome::Absent) };
            let options = options(expiry, self.version).claimed(true);
            return (Change::put_with("", options), Outcome::Won(Item::like(None, Bytes::new())));
        };
        let (data, wins) = (Bytes::copy_from_slice(old), self.wins(old));
        // A value in chunks cannot be given its version again.
        let version = (old.len() <= MAX_RECORD_VALUE_BYTES).then(|| old.version());
        let options = keeping(old, self.touch, version).claimed(wins || old.is_claimed());
        let value = Item::like(Some(old), data.clone());
        let outcome =
            if wins { Outcome::Won(value) } else { Outcome::Found { key: key.clone(), value } };
        (
            if wins || self.touch.is_some() {
                Change::put_with(data, options)
            } else {
                Change::Keep
            },
            outcome,
        )
    }
}

impl Edit {
    pub(super) fn plan(&self, old: Option<&Value>, max_value_bytes: usize) -> Plan {
        let Some(old) = old else {
            return match self.action {
                Action::Count(Count { initial: Some((number, expiry)), .. }) => {
                    counted(None, number, Some(options(expiry, self.version)))
                }
                Action::Extend { ref more, initial: Some((flags, expiry)), .. } => {
                    stored(more.clone(), options(expiry, self.version).flags(flags))
                }
                _ => (Change::Keep, Outcome::Absent),
            };
        };
        // memcached asks this before it compares versions.
        if old.is_empty() && matches!(self.action, Action::Count(_)) {
            return (Change::Keep, Outcome::NotANumber);
        }
        let (current, expected) = (u64::from(old.version()), self.expected.map(u64::from));
        let is_late = matches!(self.action, Action::PutLate { .. }) && expected < Some(current);
        if expected.is_some_and(|expected| expected != current) && !is_late {
            return (Change::Keep, Outcome::Conflict);
        }
        let keeping = |expiry| keeping(old, expiry, self.version);
        let fresh = keeping(None).stale(false).claimed(false);
        let (value, options): (Bytes, _) = match &self.action {
            Action::Extend { more, .. } if old.len() + more.len() > max_value_bytes => {
                return (Change::Keep, Outcome::Failed(Failure::TooLarge));
            }
            Action::Extend { more, is_in_front: false, .. } => {
                ([old, &more[..]].concat().into(), fresh)
            }
            Action::Extend { more, .. } => ([&more[..], old].concat().into(), fresh),
            Action::Count(Count { delta, is_down, touch, .. }) => {
                let Some(number) = counter(old) else { return (Change::Keep, Outcome::NotANumber) };
                let number = if *is_down {
                    number.saturating_sub(*delta)
                } else {
                    number.wrapping_add(*delta)
                };
                // Without options the store keeps the deadline itself, with no trip through the
                // system's clock, which many counts of one key could make drift.
                let is_plain = touch.is_none() && self.version.is_none();
                return counted(Some(old), number, (!is_plain).then(|| keeping(*touch)));
            }
            &Action::Spoil { is_stale, empties, expiry } => {
                let options = keeping(expiry).stale(is_stale).claimed(false);
                if empties {
                    (Bytes::new(), options.flags(0))
                } else {
                    (Bytes::copy_from_slice(old), options)
                }
            }
            Action::PutLate { value, flags, .. } if is_late => {
                (value.clone(), keeping(None).flags(*flags).stale(true))
            }
            Action::PutLate { value, flags, expiry } => {
                (value.clone(), options(*expiry, self.version).flags(*flags))
            }
        };
        stored(value, options)
    }
}

fn stored(value: Bytes, options: PutOptions) -> Plan {
    let outcome = Outcome::Stored(0.into(), value.len());
    (Change::put_with(value, options), outcome)
}

fn counted(old: Option<&Value>, number: u64, options: Option<PutOptions>) -> Plan {
    let digits = Bytes::from(number.to_string());
    let change = match options {
        Some(options) => Change::put_with(digits.clone(), options),
        None => Change::put(digits.clone()),
    };
    (change, Outcome::Counted(number, Item::like(old, digits)))
}
