//! Piecing together what is left of the log's tail from its surviving commits and records.
//!
//! A [`History`] says where the log ends, which sequence numbers were never part of the store, and
//! where records may be missing. Salvage uses the history to choose the records to apply, and to
//! tell which values may be out of date.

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

/// The most runs of consecutive commits that are remembered. Forgetting the oldest run is safe,
/// because it can only make more values doubtful.
const MAX_RUNS: usize = 1 << 18;

pub(super) struct History {
    /// The sequence numbers of writes that were lost in a crash, and that a recovery then skipped.
    void: RangeSet<u64>,
    /// A readable checkpoint covers the log up to this number.
    checkpointed: Sequence,
    /// Where recovery would end the log, if no earlier damage stopped it.
    end: Sequence,
    /// The numbers that a readable checkpoint, commit header or record accounts for.
    accounted: RangeSet<u64>,
    /// The gaps by location, each with how many of its records are known to have been replaced.
    gaps: BTreeMap<Location, (Gap, u64)>,
    /// The catalog records that change pools, in the log's order.
    pub(super) catalog_records: Vec<(Sequence, CatalogRecord)>,
}

/// Whether a readable record has replaced each record of the gap, so that the gap costs nothing.
fn is_superseded(&(gap, replaced): &(Gap, u64)) -> bool {
    replaced > 0 && gap.after.0.saturating_add(u64::from(gap.has_header) + replaced) == gap.last.0
}

impl History {
    pub(super) async fn read(
        (volume, driver): (&Volume, &Driver),
        superblock: &Superblock,
        (seal, checkpointed): (Seal, Sequence),
        segments: &Segments,
        reporter: &mut Reporter<'_>,
    ) -> Self {
        let (mut chained, mut void, mut headless) =
            (RangeSet::new(), RangeSet::new(), RangeSet::new());
        let (mut catalog_records, mut gaps, mut unsound) = (Vec::new(), Vec::new(), Vec::new());
        let mut durable = seal.durable.max(superblock.checkpoint.cut);
        let Superblock { recovered, floor, .. } = *superblock;
        let skipped = (recovered < floor).then(|| recovered.0 + 1..floor.0 + 1);
        void.extend(skipped.clone());
        chained.extend(skipped);
        chained.extend((checkpointed.0 > 0).then(|| 1..checkpointed.0 + 1));
        volume.clock.advance_to(seal.time_ms);
        walk(volume, driver, segments.tail.iter().copied(), |step| match step {
            Step::Commit { commit, is_sound } => {
                let Commit { previous, sequence, last, .. } = commit;
                durable = durable.max(commit.durable);
                volume.clock.advance_to(commit.time_ms);
                // The log has no record between a commit and its predecessor, so any numbers in
                // between are void. A commit that was lost in a crash would have used at least two
                // such numbers.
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
                    headless.insert(number.0..number.0 + 1);
                }
                // A catalog record or a list of removals is useless without its value, so it counts
                // as a gap.
                let is_missing = match (record.header.kind, value) {
                    (Kind::Catalog, value) => match value.and_then(CatalogRecord::decode) {
                        Some(CatalogRecord::Trimmed(_)) => false,
                        Some(catalog_record) => {
                            catalog_records.push((number, catalog_record));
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
            Step::Headless(_, first) => {
                headless.extend((first.0 > 0).then(|| first.0 - 1..first.0))
            }
            Step::Gap(gap) => gaps.push(gap),
            Step::Corrected(..) => {}
            Step::Advanced(bytes) => reporter.advance(bytes),
        })
        .await;

        // Beyond the part of the log that is known to have been durable, the first flaw is a torn
        // write, and ends the log.
        let torn = unsound.iter().filter(|(_, last)| *last > durable && !void.contains(&last.0));
        let torn = torn.map(|&(previous, _)| previous.max(durable)).min();
        let next = chained.get(&durable.0.saturating_add(1));
        let end = next.map_or(durable, |run| Sequence(run.end - 1));
        let end = end.min(torn.unwrap_or(end));
        chained.extend(headless);
        let mut history = Self {
            void,
            checkpointed,
            end,
            accounted: chained,
            gaps: BTreeMap::new(),
            catalog_records: Vec::new(),
        };
        catalog_records.retain(|&(number, _)| history.is_in_tail(number));
        catalog_records.sort_by_key(|&(number, _)| number);
        gaps.retain(|gap| history.is_in_tail(gap.last));
        history.gaps = gaps.into_iter().map(|gap| (gap.at, (gap, 0))).collect();
        Self { catalog_records, ..history }
    }

    /// Whether the record with this number was ever part of the store.
    pub(super) fn counts(&self, number: Sequence) -> bool {
        number <= self.end && !self.void.contains(&number.0)
    }

    /// Whether the record with this number [counts](Self::counts), and no readable checkpoint
    /// covers it.
    pub(super) fn is_in_tail(&self, number: Sequence) -> bool {
        number > self.checkpointed && self.counts(number)
    }

    /// Notes that the readable record with this `number` replaces a record of the same key at
    /// `place`.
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

    /// The highest sequence number that a missing record may have, or zero if no record is missing.
    /// Superseded gaps are ignored, and so are gaps for which `matters` is false.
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
