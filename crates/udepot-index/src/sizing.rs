//! How deep an index may grow in a number of bytes, and how many entries it then holds.
//!
//! Tables fill at the same pace, so only a power of two of them is of use. The size of a table
//! makes up for that: the sizes that fill a huge page lie 3 to 7% apart, and span a doubling.

use crate::layout::{Layout, NEIGHBOURHOOD};
use crate::mapping::HUGE_PAGE_BYTES;
use crate::pool::Pool;
use crate::sync::atomic::{AtomicU16, AtomicU64};

/// A table's header, its links in the directory, and what the allocator adds to them.
pub(crate) const UPKEEP_BYTES: u64 = 384;
/// No memory holds this many levels of the usual tables, and their entries still fit a `u64`.
const MAX_DEPTH: u32 = 48;

/// The greatest depth at which all tables fit in `bytes`, if the empty index does.
///
/// A table frees the prefixes that it outgrows, so no lesser depth takes more.
pub(crate) fn depth_within(layout: &Layout, bytes: u64) -> Option<u32> {
    let words = Pool::<AtomicU64>::array_bytes(layout.slots());
    let part = Pool::<AtomicU16>::array_bytes(layout.slots());
    (layout.initial_depth()..=MAX_DEPTH).rfind(|&depth| {
        words + part * layout.prefix_parts(depth) as u64 + UPKEEP_BYTES <= bytes >> depth
    })
}

/// How many entries the tables of `depth` hold with next to none in a stash.
pub(crate) fn capacity_at(layout: &Layout, depth: u32) -> u64 {
    ((layout.buckets() as u64) << depth) / 5 * 4
}

pub(crate) fn capacity_within(layout: &Layout, bytes: u64) -> u64 {
    depth_within(layout, bytes).map_or(0, |depth| capacity_at(layout, depth))
}

/// `layout` with each size of table that fills a huge page, the smallest first.
pub(crate) fn sizes(layout: Layout) -> impl Iterator<Item = Layout> {
    let words = HUGE_PAGE_BYTES / 8;
    let most = words / layout.slots();
    (most / 2 + 1..=most).rev().map(move |n| layout.stretched((words / n - NEIGHBOURHOOD) as u64))
}

/// The least depth at which the tables have `buckets` buckets in all.
pub(crate) fn depth_of(layout: &Layout, buckets: u64) -> u32 {
    let tables = buckets.div_ceil(layout.buckets() as u64).next_power_of_two();
    tables.ilog2().clamp(layout.initial_depth(), layout.max_depth())
}

/// The depth at which an index starts if it is about to get `entries` entries.
pub(crate) fn depth_for(layout: &Layout, entries: u64) -> u32 {
    let roomy = depth_of(layout, entries + entries / 4);
    // Wide tables that are only two fifths full would take 25 bytes an entry. So they start
    // fuller, and some split while they are filled.
    if layout.prefix_parts(roomy) == 0 { roomy } else { depth_of(layout, entries + entries / 10) }
}
