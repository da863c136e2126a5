//! Reading the records of many keys at once. Records that lie close together share a read.

use std::collections::VecDeque;

use udepot_io::Buffer;
use udepot_log::Location;

use super::{Candidate, Extent, Found, Key, Reader, RecordBytes, RecordSpan, Verdict, Volume};
use crate::trace::reached;

/// Reads are awaited in the order of their start, so that no read needs a task of its own. A slow read
/// then keeps further reads from starting, so this is twice the depth that keeps a device busy.
const READS_IN_FLIGHT: usize = 256;
/// A read passes over this many write units to reach the next record. That spans the padding and the
/// header between two commits.
const GAP_UNITS: usize = 2;
/// A run of this many records takes much room in the read cache and saves only one read, so few are admitted.
const LONG_RUN_RECORDS: usize = 8;

/// A key with its only candidate.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    /// The caller's number for the key.
    pub(crate) place: usize,
    pub(crate) key: Key<'a>,
    pub(crate) candidate: Candidate,
    pub(crate) span: RecordSpan,
}

/// Where a fetched record came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// The read cache, or a read that another record has already accounted for.
    Free,
    /// A read that starts with this record.
    OwnRead,
}

/// One read, and the records in it.
struct Run<'a, 'k> {
    at: Location,
    len: usize,
    members: &'a [Wanted<'k>],
}

impl Volume {
    pub(crate) fn wanted<'a>(
        &self,
        place: usize,
        key: Key<'a>,
        candidate: Candidate,
    ) -> Wanted<'a> {
        Wanted { place, key, candidate, span: self.record_span(candidate.address, usize::MAX) }
    }

    /// Gives `take` each record that proves to be its key's, in no order. A key that is left out needs
    /// [`find`](Self::find), which also reports any error. With `may_cache`, the read cache gets what was read.
    pub(crate) async fn fetch(
        &self,
        reader: &impl Reader,
        mut wanted: Vec<Wanted<'_>>,
        may_cache: bool,
        mut take: impl FnMut(usize, Found, Source),
    ) {
        let mut examine = |one: &Wanted<'_>, bytes, source| {
            if let Some(generation) = self.generation_after_read(one.candidate)
                && let Verdict::Own(found) =
                    self.examine(one.key, (one.candidate, generation), bytes, Extent::Whole)
            {
                take(one.place, found, source);
            }
        };
        wanted.retain(|one| {
            let cached = self.cached(one.key, one.candidate.address);
            cached.map(|bytes| examine(one, bytes, Source::Free)).is_none()
        });
        wanted.sort_unstable_by_key(|one| one.span.at);
        let mut rest = &wanted[..];
        let mut running = VecDeque::with_capacity(rest.len().min(READS_IN_FLIGHT));
        loop {
            while running.len() < READS_IN_FLIGHT
                && let Some(run) = self.next_run(&mut rest)
            {
                running.push_back((reader.read(self.begin_read(run.at, run.len), run.len), run));
            }
            let Some((read, Run { at, len, members })) = running.pop_front() else { return };
            match (members, read.await.or_else(|cause| self.unreadable(at, len, cause))) {
                (_, Err(_)) => {}
                ([one], Ok(buffer)) => {
                    let bytes =
                        RecordBytes { buffer, start: one.span.start, fills_cache: may_cache };
                    examine(one, bytes, Source::OwnRead);
                }
                (_, Ok(buffer)) => {
                    reached("several records share a read", || true);
                    let (first, mut source) = (members[0].span.at.offset, Source::OwnRead);
                    let cache = self.cache.as_ref().filter(|_| may_cache);
                    let fills_cache = cache.is_some_and(|cache| {
                        members.len() < LONG_RUN_RECORDS || cache.admits_long_run()
                    });
                    // Each value gets a buffer of its own, so that keeping one does not keep them all.
                    for one @ Wanted { span, .. } in members {
                        let sectors = &buffer[(span.at.offset - first) as usize..][..span.len];
                        let buffer = Buffer::copy_of(&sectors[span.start..]);
                        let bytes = RecordBytes { buffer, start: 0, fills_cache };
                        examine(one, bytes, std::mem::replace(&mut source, Source::Free));
                    }
                }
            }
        }
    }

    /// The reads that fetching these records takes without a read cache, beyond those that it could
    /// still take if they lay side by side.
    pub(crate) fn avoidable_reads(&self, wanted: &[Wanted<'_>]) -> usize {
        let mut sorted = wanted.to_vec();
        sorted.sort_unstable_by_key(|one| one.span.at);
        let mut rest = &sorted[..];
        let reads = std::iter::from_fn(|| self.next_run(&mut rest)).count();
        // Among adjacent records, any two runs in a row are together longer than the longest run.
        let bytes: usize = wanted.iter().map(|one| one.span.len).sum();
        reads.saturating_sub(bytes.div_ceil(self.max_run_bytes() / 2))
    }

    fn max_run_bytes(&self) -> usize {
        self.geometry.block_bytes as usize / 2
    }

    /// Splits the first read's records off `sorted`, which is in the order of their locations.
    fn next_run<'a, 'k>(&self, sorted: &mut &'a [Wanted<'k>]) -> Option<Run<'a, 'k>> {
        let RecordSpan { at, mut len, .. } = sorted.first()?.span;
        let gap_bytes = GAP_UNITS * self.geometry.write_unit_bytes as usize;
        let joins = |Wanted { span, .. }: &&Wanted<'_>| {
            let start = span.at.offset.wrapping_sub(at.offset) as usize;
            let is_near = span.at.segment == at.segment
                && start <= len + gap_bytes
                && start + span.len <= self.max_run_bytes();
            if is_near {
                len = len.max(start + span.len);
            }
            is_near
        };
        let count = 1 + sorted[1..].iter().take_while(joins).count();
        Some(Run { at, len, members: sorted.split_off(..count)? })
    }
}
