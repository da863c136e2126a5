//! What is left of the log, pieced together from the commits alone: where it ends, which numbers
//! never counted, and up to where anything may be missing.

use std::collections::BTreeSet;

use futures_util::stream::{self, StreamExt};
use rangemap::RangeSet;
use udepot_io::Driver;
use udepot_log::checkpoint::Block;
use udepot_log::commit::{Commit, decode_segment_header};
use udepot_log::note::Note;
use udepot_log::record::Kind;
use udepot_log::seal::Seal;
use udepot_log::superblock::Superblock;
use udepot_log::{Location, SegmentId, Sequence};

use super::Reporter;
use super::walk::{Step, read_despite_faults, walk};
use crate::recover::SEQUENCE_GAP;
use crate::volume::{Stretch, Volume};

const SEGMENTS_IN_FLIGHT: usize = 8;

pub(super) struct History {
    /// Numbers of writes that a crash took, and that recovery then gave up.
    void: RangeSet<u64>,
    /// Where recovery would end the log, if it got that far.
    end: Sequence,
    /// Nothing is missing after this.
    pub(super) whole_after: Sequence,
    /// In order.
    pub(super) notes: Vec<(Sequence, Note)>,
    pub(super) gaps: Vec<(Location, Sequence)>,
}

/// Every segment that holds commits, in its latest generation, and those of them that lack a header.
pub(super) async fn find_segments(
    volume: &Volume,
    driver: &Driver,
) -> (Vec<Stretch>, BTreeSet<SegmentId>) {
    let geometry = &volume.geometry;
    let find = async |segment| (segment, generations(volume, driver, segment).await);
    let mut found = stream::iter(geometry.segments()).map(find).buffered(SEGMENTS_IN_FLIGHT);
    let (mut stretches, mut headless) = (Vec::new(), BTreeSet::new());
    while let Some((segment, [header, latest])) = found.next().await {
        let (from, end) = (geometry.first_commit(segment), geometry.segment_bytes);
        stretches.extend(latest.map(|latest| Stretch::new(latest, from, end, Sequence(u64::MAX))));
        headless.extend((header != latest).then_some(segment));
    }
    (stretches, headless)
}

/// That in its header, and the latest of any.
async fn generations(
    volume: &Volume,
    driver: &Driver,
    segment: SegmentId,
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
    if found.is_none() && !Block::is_marked(&bytes) {
        for offset in (0..geometry.segment_bytes).step_by(geometry.block_bytes as usize) {
            let at = Location { segment, offset };
            found = found.max(latest(
                &read_despite_faults(volume, driver, at, geometry.block_bytes as usize).await,
                at,
            ));
        }
    }
    [header, found]
}

impl History {
    pub(super) async fn read(
        (volume, driver): (&Volume, &Driver),
        superblock: &Superblock,
        seal: Seal,
        (segments, headless): (&[Stretch], &BTreeSet<SegmentId>),
        reporter: &mut Reporter<'_>,
    ) -> Self {
        let (mut covered, mut void) = (RangeSet::new(), RangeSet::new());
        let (mut notes, mut gaps, mut unsound) = (Vec::new(), Vec::new(), Vec::new());
        let mut durable = seal.durable.max(superblock.checkpoint.cut);
        let Superblock { recovered, floor, .. } = *superblock;
        let given_up = (recovered < floor).then(|| recovered.0 + 1..floor.0 + 1);
        void.extend(given_up.clone());
        covered.extend(given_up);
        volume.clock.advance_to(seal.time_ms);
        walk(volume, driver, segments, |step| match step {
            Step::Commit { commit, is_whole, is_sound } => {
                let Commit { previous, sequence, last, .. } = commit;
                durable = durable.max(commit.durable);
                volume.clock.advance_to(commit.time_ms);
                // The first commit after a crash.
                if sequence.0 - previous.0 > SEQUENCE_GAP {
                    void.insert(previous.0 + 1..sequence.0);
                }
                covered.extend(is_whole.then(|| previous.0 + 1..last.0.saturating_add(1)));
                let lacks_header = commit.opens_segment() && headless.contains(&commit.at.segment);
                unsound.extend((!is_sound || lacks_header).then_some(commit));
            }
            Step::Record { record, at, value } if record.header.kind == Kind::Note => {
                match value.and_then(Note::decode) {
                    Some(Note::Trimmed(_)) => {}
                    Some(note) => notes.push((record.header.sequence, note)),
                    None => gaps.push((at, record.header.sequence)),
                }
            }
            Step::Record { .. } => {}
            Step::Gap(at, number) => gaps.push((at, number)),
            Step::Advanced(bytes) => reporter.advance(bytes),
        })
        .await;

        // Beyond what is known to have been durable, the first flaw is a torn write.
        let torn =
            unsound.iter().filter(|commit| commit.last > durable && !void.contains(&commit.last.0));
        let torn = torn.map(|commit| commit.previous.max(durable)).min();
        let chained = covered.get(&(durable.0 + 1)).map_or(durable, |run| Sequence(run.end - 1));
        let end = chained.min(torn.unwrap_or(chained));
        let whole_after = covered.get(&end.0).map_or(end, |run| Sequence(run.start - 1));
        let mut history = Self { void, end, whole_after, notes: Vec::new(), gaps: Vec::new() };
        notes.retain(|&(number, _)| history.counts(number));
        notes.sort_by_key(|&(number, _)| number);
        gaps.retain(|&(_, number)| history.counts(number));
        history.whole_after = gaps.iter().map(|&(_, number)| number).fold(whole_after, Ord::max);
        Self { notes, gaps, ..history }
    }

    /// Whether the record with this number was ever part of the store.
    pub(super) fn counts(&self, number: Sequence) -> bool {
        number <= self.end && !self.void.contains(&number.0)
    }
}
