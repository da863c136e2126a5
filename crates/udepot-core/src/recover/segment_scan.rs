//! Finding the segments of the tail, and the evidence of how far the log was durable.
//!
//! The *tail* is the log after the checkpoint's cut. Nothing lists the segments that the tail has
//! opened, so recovery reads the start of every segment. When replay meets a flawed or missing
//! commit, later commits and the seals show whether that commit had been durable.

use std::collections::BTreeMap;

use futures_util::stream::{self, StreamExt};
use udepot_io::Driver;
use udepot_log::commit::{Commit, decode_segment_header};
use udepot_log::seal::{self, Seal};
use udepot_log::{Location, SegmentId, Sequence, UsageTable};

use crate::Result;
use crate::trace::reached;
use crate::volume::{Volume, Window};

const READS_IN_FLIGHT: usize = 64;

/// The result of reading the start of every segment.
#[derive(Default)]
pub(super) struct SegmentScan {
    /// The generations of the segments that were opened after the cut.
    pub(super) segments: BTreeMap<SegmentId, Sequence>,
    /// The first commit of each of those segments, keyed by the commit's `previous`, and whether
    /// the segment's header is intact too. If two commits follow the same number, the earlier
    /// commit is left from a crash and is dropped.
    pub(super) first_commits: BTreeMap<Sequence, (Commit, bool)>,
}

impl SegmentScan {
    /// Reads the start of every segment.
    pub(super) async fn take(volume: &Volume, driver: &Driver, cut: Sequence) -> Result<Self> {
        let Volume { geometry, salt, .. } = volume;
        let unit = geometry.write_unit_bytes as usize;
        let read = async |segment| {
            (segment, volume.read(driver, Location { segment, offset: 0 }, 2 * unit).await)
        };
        let mut starts = stream::iter(geometry.segments()).map(read).buffered(READS_IN_FLIGHT);
        let mut scan = Self::default();
        while let Some((segment, start)) = starts.next().await {
            let mut start = start?;

            let header = decode_segment_header(&start, *salt, segment);
            let first = volume.commit_header(&mut start[unit..], geometry.first_commit(segment));
            let first = first.filter(|commit| commit.opens_segment() && commit.generation > cut);
            let generation = header.max(first.map(|commit| commit.generation));
            scan.segments.extend(
                generation
                    .filter(|&generation| generation > cut)
                    .map(|generation| (segment, generation)),
            );
            if let Some(commit) = first
                && scan
                    .first_commits
                    .get(&commit.previous)
                    .is_none_or(|(other, _)| other.sequence < commit.sequence)
            {
                scan.first_commits
                    .insert(commit.previous, (commit, header == Some(commit.generation)));
            }
        }
        Ok(scan)
    }

    /// The highest durable number that any commit beyond the usage table's end reports.
    pub(super) async fn highest_durable(
        &self,
        volume: &Volume,
        driver: &Driver,
        usage_table: &UsageTable,
    ) -> Result<Sequence> {
        let geometry = &volume.geometry;
        let resumed =
            usage_table.open_ends().map(|at| (at, usage_table.segment(at.segment).generation));
        let unreached = self.segments.iter().filter(|&(&segment, &generation)| {
            generation > usage_table.last().max(usage_table.segment(segment).generation)
        });
        let unreached =
            unreached.map(|(&segment, &generation)| (geometry.first_commit(segment), generation));
        let (mut window, mut highest) = (Window::new(volume, driver), Sequence(0));
        for (mut at, generation) in resumed.chain(unreached) {
            while at.offset < geometry.segment_bytes {
                if let Some(commit) = window.commit(at, generation).await? {
                    highest = highest.max(commit.durable);
                    reached("recovery finds a commit beyond a missing one", || {
                        commit.previous > usage_table.last()
                            && usage_table.cursors()[0].is_some_and(|hot| hot.segment == at.segment)
                    });
                }
                at = at.plus(geometry.write_unit_bytes as usize);
            }
        }
        Ok(highest)
    }
}

/// Merges the seals of all drives. Also returns an error if any slot could not be read. A torn seal
/// is ignored.
pub(crate) async fn read_seals(volume: &Volume, driver: &Driver) -> (Seal, Result<()>) {
    let (mut merged, mut outcome) = (Seal::default(), Ok(()));
    for slot in seal::OFFSETS.into_iter().flat_map(|offset| volume.seal_slots(offset)) {
        let unit = volume.geometry.write_unit_bytes as usize;
        match volume.array.read_slot(driver, slot, unit).await {
            Ok(bytes) => {
                merged = merged.merge(Seal::decode(&bytes, volume.salt).unwrap_or_default())
            }
            Err(error) => outcome = Err(error),
        }
    }
    (merged, outcome)
}
