//! Which entries recovery puts into the index, when a cache keeps only some.

use std::cmp::Reverse;

use udepot_log::{Address, Geometry, SegmentId, Sequence, UsageTable};

/// The denominator of [`Kept::share`].
const WHOLE: u64 = 1 << 16;

/// The entries to load. The usage table follows all entries, whichever are selected.
pub(super) enum Selection {
    All,
    /// Those of some segments, by row. Rows that are left out keep nothing.
    Segments(Vec<Kept>),
}

/// What is kept of one segment.
#[derive(Clone, Copy, Default)]
pub(super) struct Kept {
    /// What the segment held before it got this generation is dead by the end of the log.
    generation: Sequence,
    share: u64,
}

impl Selection {
    pub(super) const NOTHING: Self = Self::Segments(Vec::new());

    /// About `keys` entries, from the segments of `usage_table` that were written last.
    pub(super) fn newest(usage_table: &UsageTable, mut keys: u64) -> Self {
        let mut rows: Vec<_> = usage_table.segments().iter().enumerate().collect();
        let mut kept = vec![Kept::default(); rows.len()];
        rows.sort_by_key(|(_, row)| Reverse(row.last_commit));
        for (number, row) in rows.into_iter().filter(|(_, row)| row.records > 0) {
            let taken = keys.min(row.records.into());
            let share = WHOLE * taken / u64::from(row.records);
            kept[number] = Kept { generation: row.generation, share };
            keys -= taken;
        }
        Self::Segments(kept)
    }

    /// Whether any entry of `segment` may be selected.
    pub(super) fn touches(&self, segment: SegmentId) -> bool {
        let Self::Segments(kept) = self else { return true };
        kept.get(segment.row()).is_some_and(|kept| kept.share > 0)
    }

    /// Whether an entry is selected that led to `address` when the log had reached `number`.
    #[inline]
    pub(super) fn keeps(&self, geometry: &Geometry, address: Address, number: Sequence) -> bool {
        let Self::Segments(kept) = self else { return true };
        // Multiplying by 2^64 over the golden ratio spreads a segment's addresses evenly.
        let lot = address.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - WHOLE.ilog2());
        kept.get(geometry.location(address).segment.row())
            .is_some_and(|kept| kept.generation <= number && lot < kept.share)
    }
}
