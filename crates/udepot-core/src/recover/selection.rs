//! Choosing the entries that recovery puts into the index, when a cache cannot keep them all.
//!
//! The newest segments are kept whole, and one segment may be kept in part. The choice depends only
//! on a record's address and its segment's generation, so loading the checkpoint and replaying the
//! tail agree on it.

use std::cmp::Reverse;

use udepot_log::{Address, Geometry, SegmentId, Sequence, UsageTable};

/// The denominator of [`SegmentShare::share`].
const WHOLE: u64 = 1 << 16;

/// The entries to load into the index. The usage table counts all entries, whichever are selected.
pub(super) enum Selection {
    All,
    /// A share of each segment's entries, indexed by segment. Nothing is kept of a segment beyond
    /// the end of the list.
    Segments(Vec<SegmentShare>),
}

/// The fraction of one segment's entries to keep.
#[derive(Clone, Copy, Default)]
pub(super) struct SegmentShare {
    /// The segment's generation at the end of the log. Records of earlier generations are dead by
    /// then, and are never loaded.
    generation: Sequence,
    share: u64,
}

impl Selection {
    pub(super) const NOTHING: Self = Self::Segments(Vec::new());

    /// Selects about `keys` entries, from the most recently written segments of `usage_table`.
    pub(super) fn newest(usage_table: &UsageTable, mut keys: u64) -> Self {
        let mut rows: Vec<_> = usage_table.segments().iter().enumerate().collect();
        let mut kept = vec![SegmentShare::default(); rows.len()];
        rows.sort_by_key(|(_, row)| Reverse(row.last_commit));
        for (number, row) in rows.into_iter().filter(|(_, row)| row.records > 0) {
            let taken = keys.min(row.records.into());
            let share = WHOLE * taken / u64::from(row.records);
            kept[number] = SegmentShare { generation: row.generation, share };
            keys -= taken;
        }
        Self::Segments(kept)
    }

    /// Whether any entry of `segment` may be selected.
    pub(super) fn touches(&self, segment: SegmentId) -> bool {
        let Self::Segments(kept) = self else { return true };
        kept.get(segment.row()).is_some_and(|kept| kept.share > 0)
    }

    /// Whether to load an entry that pointed to `address` when the log had reached `number`.
    #[inline]
    pub(super) fn keeps(&self, geometry: &Geometry, address: Address, number: Sequence) -> bool {
        let Self::Segments(kept) = self else { return true };
        // Multiplying by 2^64 over the golden ratio spreads a segment's addresses evenly.
        let sample = address.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - WHOLE.ilog2());
        kept.get(geometry.location(address).segment.row())
            .is_some_and(|kept| kept.generation <= number && sample < kept.share)
    }
}
