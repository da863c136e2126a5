//! Requests, and making them up.

use udepot_core::Condition;

use crate::features::{Features, MAX_MEMBERS};
use crate::transaction::Deed;
use crate::world::World;

/// What is asked of one key.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verb {
    /// Of one side. In a batch it requires that the key is present.
    Get(usize),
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
    /// Reads the value, and overwrites the part between two percentages of its length.
    Patch([usize; 2]),
}

/// What is asked of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Clear,
    ClearAfter(u64),
    Drop,
}

#[derive(Clone, Debug)]
pub(crate) enum Call {
    One(usize, Verb),
    /// Of different keys in one pool.
    Batch(Vec<(usize, Verb)>),
    /// The same.
    Transaction(Vec<(usize, Deed)>),
    Pool(usize, Order),
    Scan(usize),
    Backup,
    Flush,
    Grow(u64),
}

impl Verb {
    fn draw(world: &mut World, key: usize) -> Self {
        let World { dice, profile, versions, .. } = world;
        let len = dice.below(profile.value_bytes + 1);
        let lifetime_ms = dice.one_in(profile.expiry_odds).then(|| dice.pick(&[0, 30, 150, 2000]));
        let condition = match dice.below(12) {
            0 => Condition::Absent,
            1 => Condition::Present,
            2 | 3 => versions[key].map_or(Condition::Always, Condition::Version),
            _ => Condition::Always,
        };
        match dice.below(40) {
            0 | 1 => Self::Touch { lifetime_ms },
            2..6 => Self::Update { len: len.max(4), choice: dice.pick(&[0, 0, 0, 1, 2]) },
            6..15 => Self::Get(dice.below(profile.features.sides(key))),
            15..18 if profile.features.chunking.is_some() => {
                Self::Patch([dice.below(100), dice.below(100)])
            }
            _ if dice.one_in(profile.delete_odds) => Self::Delete(condition),
            _ => Self::Put { len, flags: dice.pick(&[0, 0, 77]), lifetime_ms, condition },
        }
    }

    /// The nearest that a batch can hold.
    fn as_member(self, features: &Features) -> Self {
        match self {
            Self::Put { len, flags, lifetime_ms, condition } => {
                Self::Put { len: len.min(features.member_bytes), flags, lifetime_ms, condition }
            }
            Self::Delete(_) => self,
            _ => Self::Get(0),
        }
    }
}

impl Call {
    pub(crate) fn draw(world: &mut World, capacity_bytes: u64) -> Self {
        let World { dice, profile, witness, .. } = world;
        let (features, keys) = (profile.features, profile.keys);
        let moved = witness.just_moved.take();
        let chased = moved.filter(|&key| key < keys && profile.chases);
        let key = if dice.one_in(profile.hot_key_odds) { dice.below(2) } else { dice.below(keys) };
        let key = chased.unwrap_or(key);
        let pool = features.pool_of(key);
        if chased.is_some() && features.order_odds != 0 && dice.one_in(3) {
            return Self::Pool(pool, Order::Clear);
        }
        if chased.is_some() && dice.one_in(4) {
            return Self::of(key, Verb::Delete(Condition::Always), &features);
        }
        if dice.one_in(40) {
            return Self::Flush;
        }
        if profile.layout.is_simple() && capacity_bytes < profile.disk_bytes() && dice.one_in(300) {
            return Self::Grow(capacity_bytes + u64::from(profile.geometry.segment_bytes));
        }
        if dice.one_in(features.scan_odds) {
            return if dice.one_in(3) { Self::Backup } else { Self::Scan(pool) };
        }
        if dice.one_in(features.order_odds) {
            let later = Order::ClearAfter(dice.pick(&[0, 60, 400]));
            let gone = if pool == 0 { later } else { Order::Drop };
            return Self::Pool(pool, dice.pick(&[Order::Clear, later, gone]));
        }
        if dice.one_in(features.batch_odds) {
            let members = (key..keys).step_by(features.pools).take(1 + dice.below(MAX_MEMBERS));
            if dice.one_in(2) {
                let deed = |key| {
                    let len = dice.below(features.member_bytes + 1).max(4);
                    let edit = Deed::Edit(len);
                    let read = dice.pick(&[Deed::Read, Deed::Glance]);
                    (key, dice.pick(&[edit, edit, edit, Deed::Put(len), read, Deed::Erase]))
                };
                return Self::Transaction(members.map(deed).collect());
            }
            let member = |key| (key, Verb::draw(world, key).as_member(&features));
            return Self::Batch(members.map(member).collect());
        }
        Self::of(key, Verb::draw(world, key), &features)
    }

    /// The call that does this to a key, or to both twins.
    pub(crate) fn of(key: usize, verb: Verb, features: &Features) -> Self {
        match verb {
            Verb::Get(_) => Self::One(key, verb),
            _ if features.sides(key) > 1 => Self::Batch(vec![(key, verb.as_member(features))]),
            _ => Self::One(key, verb),
        }
    }

    /// Whether it takes effect in the order of first polls.
    pub(crate) fn is_ordered(&self, features: &Features) -> bool {
        match *self {
            Self::One(_, Verb::Put { len, .. }) => len <= features.record_bytes(),
            Self::One(_, Verb::Delete(_)) | Self::Batch(_) | Self::Pool(..) => true,
            _ => false,
        }
    }

    pub(crate) fn is_read(&self) -> bool {
        matches!(self, Self::One(_, Verb::Get(_)) | Self::Scan(_) | Self::Backup)
    }

    /// The pool that it needs.
    pub(crate) fn pool(&self, features: &Features) -> usize {
        match self {
            Self::One(key, _) => features.pool_of(*key),
            Self::Batch(members) => features.pool_of(members[0].0),
            Self::Transaction(deeds) => features.pool_of(deeds[0].0),
            Self::Pool(pool, _) | Self::Scan(pool) => *pool,
            Self::Backup | Self::Flush | Self::Grow(_) => 0,
        }
    }

    /// The keys that it may read or write, among `count`.
    pub(crate) fn keys(&self, features: &Features, count: usize) -> Vec<usize> {
        match self {
            Self::One(key, _) => vec![*key],
            Self::Batch(members) => members.iter().map(|&(key, _)| key).collect(),
            Self::Transaction(deeds) => deeds.iter().map(|&(key, _)| key).collect(),
            Self::Pool(pool, _) | Self::Scan(pool) => {
                (*pool..count).step_by(features.pools).collect()
            }
            Self::Backup => (0..count).collect(),
            Self::Flush | Self::Grow(_) => Vec::new(),
        }
    }
}
