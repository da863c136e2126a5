//! Going through a pool, or a range of one.

use udepot_core::KeyRange;

use crate::Result;
use crate::backend::{Found, Items};
use crate::held::Held;

/// A scan that any thread may advance or close.
pub struct Scan(pub(crate) Held<Items>);

impl Scan {
    /// The next key, with its value if the scan has values. After damage, the rest follow.
    pub fn next(&self) -> Result<Option<Found>> {
        self.0.with(|items| {
            let found = items.next();
            if found.is_none() {
                *items = Box::new(std::iter::empty());
            }
            found.transpose()
        })?
    }

    /// Gives up its place among the store's open scans.
    pub fn close(&self) {
        self.0.close();
    }
}

/// Which keys of an ordered pool to read. A key must meet every field.
#[derive(Clone, Copy, Default)]
pub struct Bounds<'a> {
    /// What the keys start with.
    pub prefix: &'a [u8],
    /// No key is below this.
    pub start: &'a [u8],
    /// Every key is below this.
    pub end: Option<&'a [u8]>,
    /// The key to resume behind.
    pub after: Option<&'a [u8]>,
    /// Whether to read from the greatest key down.
    pub is_reversed: bool,
    /// The most keys to read.
    pub limit: Option<u64>,
}

impl From<Bounds<'_>> for KeyRange {
    fn from(Bounds { prefix, start, end, after, is_reversed, limit }: Bounds<'_>) -> Self {
        let mut range = end.into_iter().fold(Self::prefix(prefix).at_least(start), Self::below);
        (range.is_reversed, range.limit) = (is_reversed, limit);
        after.into_iter().fold(range, Self::after)
    }
}
