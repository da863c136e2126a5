//! Requests, and making them up.

use udepot_core::{Condition, KeyRange};

use crate::features::{Features, MAX_MEMBERS};
use crate::profile::Profile;
use crate::snapshot::Reading;
use crate::transaction::{Deed, Script};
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
pub(crate) enum Clearing {
    Clear,
    ClearAfter(u64),
    Drop,
}

#[derive(Clone, Debug)]
pub(crate) enum Call {
    One(usize, Verb),
    /// Of different keys in one pool.
    Batch(Vec<(usize, Verb)>),
    Transaction(Script),
    /// Readings of pools, and for how many polls each is put off.
    Snapshot(Vec<(usize, Reading)>, usize),
    /// Of different keys in one pool.
    Many(Vec<usize>),
    Range(usize, KeyRange),
    SetOrdered(usize, bool),
    Pool(usize, Clearing),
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

/// A range of the pool of `key`, which starts or ends there.
fn draw_range(world: &mut World, key: usize) -> KeyRange {
    let World { dice, profile, .. } = world;
    let mut bounds = [key, dice.below(profile.keys)].map(|key| profile.features.key_bytes(key, 0));
    bounds.sort();
    let [start, end] = bounds;
    let mut range = match dice.below(3) {
        0 => KeyRange::from(start..),
        1 => KeyRange::prefix(&start[..start.len().min(1)]),
        _ => KeyRange::from(start..=end),
    };
    (range.is_reversed, range.limit) = (dice.one_in(2), dice.pick(&[None, Some(1), Some(7)]));
    range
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
        if chased.is_some() && features.clear_odds != 0 && dice.one_in(3) {
            return Self::Pool(pool, Clearing::Clear);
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
        if dice.one_in(features.reorder_odds) {
            return Self::SetOrdered(pool, !dice.one_in(3));
        }
        if dice.one_in(features.snapshot_odds) {
            return Self::draw_moment(world, key);
        }
        if dice.one_in(features.clear_odds) {
            let later = Clearing::ClearAfter(dice.pick(&[0, 60, 400]));
            let gone = if pool == 0 { later } else { Clearing::Drop };
            return Self::Pool(pool, dice.pick(&[Clearing::Clear, later, gone]));
        }
        if dice.one_in(features.batch_odds) {
            if dice.one_in(2) {
                return Self::draw_transaction(world, key);
            }
            let members = (key..keys).step_by(features.pools).take(1 + dice.below(MAX_MEMBERS));
            let member = |key| (key, Verb::draw(world, key).as_member(&features));
            return Self::Batch(members.map(member).collect());
        }
        Self::of(key, Verb::draw(world, key), &features)
    }

    /// A read of one moment, around `key`.
    fn draw_moment(world: &mut World, key: usize) -> Self {
        let (features, keys) = (world.profile.features, world.profile.keys);
        let many = |key| (key..keys).step_by(features.pools).take(12).collect();
        let reading = |world: &mut World, key| match world.dice.below(3) {
            0 => Reading::Many(many(key)),
            1 if features.is_ordered => Reading::Range(draw_range(world, key)),
            _ => Reading::Scan,
        };
        match world.dice.below(4) {
            0 => Self::Many(many(key)),
            1 if features.is_ordered => Self::Range(features.pool_of(key), draw_range(world, key)),
            _ => {
                let other = world.dice.below(keys);
                let readings =
                    [key, other, key].map(|key| (features.pool_of(key), reading(world, key)));
                Self::Snapshot(readings.into(), world.dice.pick(&[0, 20, 300]))
            }
        }
    }

    fn draw_transaction(world: &mut World, key: usize) -> Self {
        let World { dice, profile: Profile { features, keys, .. }, .. } = world;
        let members =
            (key..*keys).step_by(dice.pick(&[1, features.pools])).take(1 + dice.below(MAX_MEMBERS));
        let deed = |key| {
            let len = dice.below(features.member_bytes + 1).max(4);
            let edit = Deed::Edit(len);
            (key, dice.pick(&[edit, edit, edit, Deed::Put(len), Deed::Read, Deed::Erase]))
        };
        let (deeds, pause) = (members.map(deed).collect(), dice.pick(&[0, 0, 30]));
        let range = (features.is_ordered && dice.one_in(2)).then(|| draw_range(world, key));
        Self::Transaction(Script { deeds, range, pause })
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
        matches!(
            self,
            Self::One(_, Verb::Get(_))
                | Self::Scan(_)
                | Self::Backup
                | Self::Snapshot(..)
                | Self::Many(_)
                | Self::Range(..)
        )
    }

    /// The pool that it needs.
    pub(crate) fn pool(&self, features: &Features) -> usize {
        match self {
            Self::One(key, _) => features.pool_of(*key),
            Self::Batch(members) => features.pool_of(members[0].0),
            Self::Transaction(script) => features.pool_of(script.deeds[0].0),
            Self::Many(keys) => features.pool_of(keys[0]),
            Self::Pool(pool, _)
            | Self::Scan(pool)
            | Self::Range(pool, _)
            | Self::SetOrdered(pool, _) => *pool,
            Self::Backup | Self::Snapshot(..) | Self::Flush | Self::Grow(_) => 0,
        }
    }

    /// The keys that it may read or write, among `count`.
    pub(crate) fn keys(&self, features: &Features, count: usize) -> Vec<usize> {
        match self {
            Self::One(key, _) => vec![*key],
            Self::Batch(members) => members.iter().map(|&(key, _)| key).collect(),
            Self::Transaction(script) => script.deeds.iter().map(|&(key, _)| key).collect(),
            Self::Many(keys) => keys.clone(),
            Self::Pool(pool, _) | Self::Scan(pool) | Self::Range(pool, _) => {
                (*pool..count).step_by(features.pools).collect()
            }
            Self::Backup | Self::Snapshot(..) => (0..count).collect(),
            Self::Flush | Self::Grow(_) | Self::SetOrdered(..) => Vec::new(),
        }
    }
}
