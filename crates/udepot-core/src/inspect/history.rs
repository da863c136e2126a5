//! What is left of the log's tail, pieced together from its commits: where it ends, which numbers
//! never counted, and where anything may be missing.

use std::collections::BTreeMap;

use rangemap::RangeSet;
use udepot_io::Driver;
use udepot_log::catalog_record::CatalogRecord;
use udepot_log::commit::Commit;
use udepot_log::record::Kind;
use udepot_log::seal::Seal;
use udepot_log::superblock::Superblock;
use udepot_log::{Location, Sequence};

use super::Reporter;
use super::segments::Segments;
use super::walk::{Gap, Step, walk};
use crate::volume::Volume;

/// The most runs of commits that are remembered. Forgetting the oldest can only widen the doubt.
const MAX_RUNS: usize = 1 << 18;

pub(super) struct History {
    /// Numbers of writes that a crash took, and that recovery then gave up.
    void: RangeSet<u64>,
    /// A readable checkpoint stands for the log up to here.
    vouched: Sequence,
    /// Where recovery would end the log, if it got that far.
    end: Sequence,
    /// The numbers that a readable checkpoint, commit header or record accounts for.
    accounted: RangeSet<u64>,
    /// By their place, each with how many of its records are known to have been replaced.
    gaps: BTreeMap<Location, (Gap, u64)>,
    /// The changes to pools, in order.
    pub(super) notes: Vec<(Sequence, CatalogRecord)>,
}

/// Whether each record of the gap was replaced by a readable one, so that none of them matters.
fn is_superseded(&(gap, replaced): &(Gap, u64)) -> bool {
    replaced > 0 && gap.after.0.saturating_add(u64::from(gap.has_header) + replaced) == gap.last.0
}

impl History {
    pub(super) async fn read(
        (volume, driver): (&Volume, &Driver),
        superblock: &Superblock,
        (seal, vouched): (Seal, Sequence),
        segments: &Segments,
        reporter: &mut Reporter<'_>,
    ) -> Self {
        let (mut chained, mut void, mut adrift) =
            (RangeSet::new(), RangeSet::new(), RangeSet::new());
        let (mut notes, mut gaps, mut unsound) = (Vec::new(), Vec::new(), Vec::new());
        let mut durable = seal.durable.max(superblock.checkpoint.cut);
        let Superblock { recovered, floor, .. } = *superblock;
        let given_up = (recovered < floor).then(|| recovered.0 + 1..floor.0 + 1);
        void.extend(given_up.clone());
        chained.extend(given_up);
        chained.extend((vouched.0 > 0).then(|| 1..vouched.0 + 1));
        volume.clock.advance_to(seal.time_ms);
        walk(volume, driver, &segments.tail, |step| match step {
            Step::Commit { commit, is_sound } => {
                let Commit { previous, sequence, last, .. } = commit;
                durable = durable.max(commit.durable);
                volume.clock.advance_to(commit.time_ms);
                // The chain has no record between a commit and the one before it. A commit that a
                // crash took would have two of those numbers, or more.
                if sequence.0 - previous.0 > 2 {
                    void.insert(previous.0 + 1..sequence.0);
                }
                chained.insert(previous.0 + 1..last.0.saturating_add(1));
                if chained.len() > MAX_RUNS
                    && let Some(oldest) = chained.first().filter(|run| run.end <= durable.0)
                {
                    chained.remove(oldest.clone());
                }
                let lacks_header =
                    commit.opens_segment() && segments.headless.contains(&commit.at.segment);
                unsound.extend((!is_sound || lacks_header).then_some((previous, last)));
            }
            Step::Record { record, at, value, has_commit, .. } => {
                let number = record.header.sequence;
                if !has_commit && number.0 < u64::MAX {
                    adrift.insert(number.0..number.0 + 1);
                }
                // Without its value, a note or a list of swept keys is as good as missing.
                let is_missing = match (record.header.kind, value) {
                    (Kind::Catalog, value) => match value.and_then(CatalogRecord::decode) {
                        Some(CatalogRecord::Trimmed(_)) => false,
                        Some(catalog_record) => {
                            notes.push((number, catalog_record));
                            false
                        }
                        None => true,
                    },
                    (Kind::Removals, value) => value.is_none(),
                    _ => false,
                };
                gaps.extend(is_missing.then_some(Gap {
                    at,
                    end: at.offset,
                    after: Sequence(number.0.saturating_sub(1)),
                    last: number,
                    has_header: false,
                    is_cleaners: record.header.kind == Kind::Removals,
                }));
            }
            Step::Headless(_, first) => adrift.extend((first.0 > 0).then(|| first.0 - 1..first.0)),
            Step::Gap(gap) => gaps.push(gap),
            Step::Corrected(_) => {}
            Step::Advanced(bytes) => reporter.advance(bytes),
        })
        .await;

        // Beyond what is known to have been durable, the first flaw is a torn write.
        let torn = unsound.iter().filter(|(_, last)| *last > durable && !void.contains(&last.0));
        let torn = torn.map(|&(previous, _)| previous.max(durable)).min();
        let next = chained.get(&durable.0.saturating_add(1));
        let end = next.map_or(durable, |run| Sequence(run.end - 1));
        let end = end.min(torn.unwrap_or(end));
        chained.extend(adrift);
        let mut history = Self {
            void,
            vouched,
            end,
            accounted: chained,
            gaps: BTreeMap::new(),
            notes: Vec::new(),
        };
        notes.retain(|&(number, _)| history.is_in_tail(number));
        notes.sort_by_key(|&(number, _)| number);
        gaps.retain(|gap| history.is_in_tail(gap.last));
        history.gaps = gaps.into_iter().map(|gap| (gap.at, (gap, 0))).collect();
        Self { notes, ..history }
    }

    /// Whether the record with this number was ever part of the store.
    pub(super) fn counts(&self, number: Sequence) -> bool {
        number <= self.end && !self.void.contains(&number.0)
    }

    /// Whether it counts, and no readable checkpoint stands for it.
    pub(super) fn is_in_tail(&self, number: Sequence) -> bool {
        number > self.vouched && self.counts(number)
    }

    /// Notes that a readable record with this `number` replaces one at `place`, for the same key.
    pub(super) fn note_replaced(&mut self, place: Location, number: Sequence) {
        if let Some((_, (gap, replaced))) = self.gaps.range_mut(..=place).next_back()
            && gap.at.segment == place.segment
            && place.offset < gap.end
            && gap.last < number
        {
            *replaced += 1;
        }
    }

    /// Each gap, and whether all of its records were replaced later.
    pub(super) fn gaps(&self) -> impl Iterator<Item = (Gap, bool)> {
        self.gaps.values().map(|entry| (entry.0, is_superseded(entry)))
    }

    /// The highest number that may be that of a missing record, or zero. Gaps that were superseded
    /// do not count, nor do those that `matters` rejects.
    pub(super) fn last_hole(&self, matters: impl Fn(&Gap) -> bool) -> Sequence {
        let (mut accounted, mut last) = (self.accounted.clone(), Sequence(0));
        for (gap, is_superseded) in self.gaps() {
            if is_superseded {
                accounted.insert(gap.after.0 + 1..gap.last.0 + 1);
            } else if matters(&gap) {
                last = last.max(gap.last);
            }
        }
        last.max(accounted.get(&self.end.0).map_or(self.end, |run| Sequence(run.start.max(1) - 1)))
    }
}
