//! Which keys of an ordered pool to read, and in which direction.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

/// A range of keys, a direction and a limit. Keys compare byte by byte, as `[u8]` does.
///
/// Rust's own ranges convert into one, so `store.range("a".."n")` works too.
///
/// ```
/// # use udepot_types::KeyRange;
/// let latest = KeyRange::prefix("feed:7:").reverse().limit(20);
/// // The last key of one page is the cursor for the next, even after a restart.
/// let older = latest.clone().after("feed:7:0980");
/// assert!(older.contains(b"feed:7:0979") && !older.contains(b"feed:7:0980"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct KeyRange {
    /// No key is below this.
    pub start: Vec<u8>,
    /// Every key is below this, if there is one.
    pub end: Option<Vec<u8>>,
    /// See [`reverse`](Self::reverse).
    pub is_reversed: bool,
    /// See [`limit`](Self::limit()).
    pub limit: Option<u64>,
}

/// The least key that is above `key`.
fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

impl KeyRange {
    /// Every key, from the least.
    pub fn all() -> Self {
        Self::default()
    }

    /// The keys that start with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        let prefix = prefix.as_ref();
        let last = prefix.iter().rposition(|&byte| byte != u8::MAX);
        let end = last.map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
        Self { start: prefix.to_vec(), end, ..Self::default() }
    }

    /// Leaves out the keys that are below `key`.
    pub fn at_least(mut self, key: impl AsRef<[u8]>) -> Self {
        if key.as_ref() > &self.start[..] {
            self.start = key.as_ref().to_vec();
        }
        self
    }

    /// Leaves out `key`, and the keys above it.
    pub fn below(mut self, key: impl AsRef<[u8]>) -> Self {
        if self.end.as_deref().is_none_or(|end| key.as_ref() < end) {
            self.end = Some(key.as_ref().to_vec());
        }
        self
    }

    /// Reads from the greatest key down.
    pub fn reverse(self) -> Self {
        Self { is_reversed: true, ..self }
    }

    /// Stops after so many keys.
    pub fn limit(self, keys: u64) -> Self {
        Self { limit: Some(keys), ..self }
    }

    /// Resumes behind `key`, in the direction that the range has by now.
    pub fn after(self, key: impl AsRef<[u8]>) -> Self {
        if self.is_reversed { self.below(key) } else { self.at_least(successor(key.as_ref())) }
    }

    /// Whether `key` lies between the range's bounds.
    pub fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && self.end.as_deref().is_none_or(|end| key < end)
    }

    /// Whether no key can be read, because of the bounds or the limit.
    pub fn is_empty(&self) -> bool {
        self.limit == Some(0) || !self.contains(&self.start)
    }

    fn of<K: AsRef<[u8]>>(bounds: &impl RangeBounds<K>) -> Self {
        let start = match bounds.start_bound() {
            Bound::Included(key) => key.as_ref().to_vec(),
            Bound::Excluded(key) => successor(key.as_ref()),
            Bound::Unbounded => Vec::new(),
        };
        let end = match bounds.end_bound() {
            Bound::Included(key) => Some(successor(key.as_ref())),
            Bound::Excluded(key) => Some(key.as_ref().to_vec()),
            Bound::Unbounded => None,
        };
        Self { start, end, ..Self::default() }
    }
}

impl From<RangeFull> for KeyRange {
    fn from(_: RangeFull) -> Self {
        Self::all()
    }
}

macro_rules! from_bounds {
    ($($bounds:ty),*) => {$(
        impl<K: AsRef<[u8]>> From<$bounds> for KeyRange {
            fn from(bounds: $bounds) -> Self {
                Self::of::<K>(&bounds)
            }
        }
    )*};
}

from_bounds!(
    Range<K>,
    RangeFrom<K>,
    RangeInclusive<K>,
    RangeTo<K>,
    RangeToInclusive<K>,
    (Bound<K>, Bound<K>)
);

#[test]
fn bounds_hold_at_the_edges_of_the_alphabet() {
    let keys: [&[u8]; 7] = [b"", b"a", b"a\0", b"a\xff", b"a\xff\xff", b"b", b"\xff\x01"];
    let taken = |range: KeyRange| keys.iter().filter(|key| range.contains(key)).count();
    let prefixes: [&[u8]; 4] = [b"", b"a", b"a\xff", b"\xff"];
    assert_eq!(prefixes.map(|prefix| taken(KeyRange::prefix(prefix))), [7, 4, 2, 1]);
    assert_eq!(
        [taken(("a"..="a").into()), taken(("a".."b").into()), taken((.."").into())],
        [1, 4, 0]
    );
    assert_eq!(taken(KeyRange::prefix("a").after("a")), 3);
    assert_eq!(taken(KeyRange::prefix("a").reverse().after("z")), 4);
    assert!(KeyRange::from("b".."a").is_empty() && !KeyRange::all().is_empty());
}
