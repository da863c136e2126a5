//! Going through a pool, or a range of one.

use std::iter::Peekable;
use std::sync::Arc;

use udepot_core::KeyRange;

use crate::Result;
use crate::backend::{Found, Items};
use crate::held::Held;
use crate::session::Session;

/// A page of several items has at most this many bytes of keys and values.
const PAGE_BYTES: usize = 128 << 10;
const PAGE_ITEMS: usize = 1024;

/// A scan that any thread may advance or close.
pub struct Scan {
    items: Held<Peekable<Items>>,
    is_paged: bool,
}

/// Takes the next item. At the end it drops the iterator, so that the scan no longer counts as open.
fn advance(items: &mut Peekable<Items>) -> Result<Option<Found>> {
    let found = items.next();
    if found.is_none() {
        *items = (Box::new(std::iter::empty()) as Items).peekable();
    }
    found.transpose()
}

fn bytes((key, value): &Found) -> usize {
    key.len() + value.as_deref().map_or(0, <[u8]>::len)
}

impl Scan {
    /// Unless the scan `is_paged`, each of its pages has one item.
    pub(crate) fn new(session: &Arc<Session>, items: Items, is_paged: bool) -> Result<Self> {
        Ok(Self { items: Held::new(session, "scan", items.peekable())?, is_paged })
    }

    /// The next key, with its value if the scan has values. After damage, the rest follow.
    pub fn next(&self) -> Result<Option<Found>> {
        self.items.with(advance)?
    }

    /// What [`next`](Self::next) gives, and the items behind it that the store has read already. So a
    /// page waits no longer than its first item. A transaction's range has one item ready at a time, so
    /// paging adds nothing to what the transaction has read. The page is empty at the end.
    pub fn next_page(&self) -> Result<Vec<Found>> {
        self.items.with(|items| {
            let Some(first) = advance(items)? else { return Ok(Vec::new()) };
            let ready = if self.is_paged { items.size_hint().0.min(PAGE_ITEMS - 1) } else { 0 };
            let mut total = bytes(&first);
            let mut fits = |item: &Result<Found>| {
                total += item.as_ref().map_or(0, bytes);
                item.is_ok() && total <= PAGE_BYTES
            };
            let mut page = Vec::with_capacity(1 + ready);
            page.push(first);
            page.extend((0..ready).map_while(|_| items.next_if(&mut fits)?.ok()));
            Ok(page)
        })?
    }

    /// Gives up its place among the store's open scans.
    pub fn close(&self) {
        self.items.close();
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
