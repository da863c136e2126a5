//! Finding the segments of a damaged store that hold commits, and the generation of each.
//!
//! A segment's generation normally comes from its header or its first commit. If both are
//! unreadable, the whole segment is searched for commit headers.

use std::collections::BTreeSet;

use futures_util::stream::{self, StreamExt};
use udepot_io::Driver;
use udepot_log::checkpoint::Block;
use udepot_log::commit::{Commit, decode_segment_header};
use udepot_log::{Location, SegmentId, Sequence, UsageTable};

use super::walk::read_despite_faults;
use crate::volume::{Stretch, Volume};

const SEGMENTS_IN_FLIGHT: usize = 8;

/// Which segments to search in full, among those whose start does not say what they hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Search {
    /// Skips segments that start with zeros, as every unused segment does.
    Written,
    All,
}

/// The stretches of the log to read. Both lists are sorted by generation.
#[derive(Default)]
pub(super) struct Segments {
    /// The log after the checkpoint's cut, or all of it if no checkpoint is readable.
    pub(super) tail: Vec<Stretch>,
    /// Every segment that may hold a live record.
    pub(super) in_use: Vec<Stretch>,
    /// The segments whose header is unreadable or out of date.
    pub(super) headless: BTreeSet<SegmentId>,
}

impl Segments {
    /// Finds the segments, and sets each segment's generation in the `volume`. `usage_table` is the
    /// checkpoint's table, if the checkpoint is readable.
    pub(super) async fn find(
        (volume, driver): (&Volume, &Driver),
        usage_table: Option<&UsageTable>,
        search: Search,
    ) -> Self {
        let (geometry, mut this) = (&volume.geometry, Self::default());
        let find = async |segment| (segment, generations(volume, driver, segment, search).await);
        let mut found = stream::iter(geometry.segments()).map(find).buffered(SEGMENTS_IN_FLIGHT);
        while let Some((segment, [header, latest])) = found.next().await {
            let row = usage_table.map(|usage_table| usage_table.segment(segment));
            let cursor =
                usage_table.and_then(|table| table.open_ends().find(|at| at.segment == segment));
            let row = row.filter(|row| row.records > 0 || cursor.is_some());
            let Some(generation) = latest.max(row.map(|row| row.generation)) else { continue };
            volume.set_generation(segment, generation);
            this.headless.extend((header != Some(generation)).then_some(segment));
            let (from, end) = (geometry.first_commit(segment), geometry.segment_bytes);
            let whole = Stretch::new(generation, from, end, Sequence(u64::MAX));
            if usage_table.is_none_or(|usage_table| generation > usage_table.last()) {
                this.tail.push(whole);
                this.in_use.push(whole);
            } else if let Some(from) = cursor.filter(|cursor| cursor.offset < end) {
                this.tail.push(Stretch { from, ..whole });
                this.in_use.push(whole);
            } else if let Some(row) = row {
                this.in_use.push(Stretch { last: row.last_commit, ..whole });
            }
        }
        for stretches in [&mut this.tail, &mut this.in_use] {
            stretches.sort_unstable_by_key(|stretch| stretch.generation);
        }
        this
    }
}

/// Returns the generation in a segment's header, and the latest generation that was found in the
/// segment.
async fn generations(
    volume: &Volume,
    driver: &Driver,
    segment: SegmentId,
    search: Search,
) -> [Option<Sequence>; 2] {
    let Volume { geometry, salt, .. } = volume;
    let (unit, start) = (geometry.write_unit_bytes as usize, Location { segment, offset: 0 });
    let latest = |bytes: &[u8], from: Location| {
        let units = bytes.chunks(unit).enumerate();
        let commits = units
            .filter_map(|(i, bytes)| Commit::decode(bytes, *salt, geometry, from.plus(i * unit)));
        commits.map(|commit| commit.generation).max()
    };
    let bytes = read_despite_faults(volume, driver, start, 2 * unit).await;
    let header = decode_segment_header(&bytes, *salt, segment);
    let mut found = header.max(latest(&bytes, start));
    if found.is_none()
        && !Block::is_marked(&bytes)
        && (search == Search::All || bytes.iter().any(|&byte| byte != 0))
    {
        for offset in (0..geometry.segment_bytes).step_by(geometry.block_bytes as usize) {
            let at = Location { segment, offset };
            let block = read_despite_faults(volume, driver, at, geometry.block_bytes as usize);
            found = found.max(latest(&block.await, at));
        }
    }
    [header, found]
}
