//! Which keys of a typed pool to read.

use std::marker::PhantomData;
use std::ops::{
    Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

use super::key::{Key, to_bytes};
use crate::KeyRange;

/// A range of typed keys, a direction and a limit. Rust's own ranges, such as `10..20`, convert into one.
///
/// # Examples
///
/// ```
/// # use udepot_types::typed::TypedRange;
/// let newest: TypedRange<(String, u64)> = TypedRange::prefix(&"ann".to_owned()).reverse().limit(20);
/// let next_page = newest.clone().after(&("ann".to_owned(), 980));
/// ```
#[must_use]
pub struct TypedRange<K>(pub(super) KeyRange, PhantomData<fn() -> K>);

impl<K: Key> TypedRange<K> {
    /// The keys within `bounds`, from the least.
    pub fn new(bounds: impl RangeBounds<K>) -> Self {
        let bounds = [bounds.start_bound(), bounds.end_bound()];
        let [start, end] = bounds.map(|bound| bound.map(|key| to_bytes(key, true)));
        Self((start, end).into(), PhantomData)
    }

    /// Reads from the greatest key down.
    pub fn reverse(self) -> Self {
        Self(self.0.reverse(), PhantomData)
    }

    /// Stops after this many keys.
    pub fn limit(self, keys: u64) -> Self {
        Self(self.0.limit(keys), PhantomData)
    }

    /// Resumes behind `key`, the last key of an earlier page. Call [`reverse`](Self::reverse) first.
    pub fn after(self, key: &K) -> Self {
        Self(self.0.after(to_bytes(key, true)), PhantomData)
    }
}

impl<A: Key, B: Key> TypedRange<(A, B)> {
    /// The pairs whose first part is `first`. For a prefix of a longer key, nest pairs: `((A, B), C)`
    /// has the same bytes as `(A, B, C)`.
    pub fn prefix(first: &A) -> Self {
        Self(KeyRange::prefix(to_bytes(first, false)), PhantomData)
    }
}

macro_rules! from_bounds {
    ($($bounds:ty),*) => {$(
        impl<K: Key> From<$bounds> for TypedRange<K> {
            fn from(bounds: $bounds) -> Self {
                Self::new(bounds)
            }
        }
    )*};
}

from_bounds!(RangeFull, Range<K>, RangeFrom<K>, RangeInclusive<K>, RangeTo<K>, RangeToInclusive<K>);

impl<K> Clone for TypedRange<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<K> std::fmt::Debug for TypedRange<K> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}
