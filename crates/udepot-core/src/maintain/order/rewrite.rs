//! Merging a leaf with its delta, and writing the result as one batch.

use udepot_log::leaf::{self, KeyList};
use udepot_log::record::{Header, Kind};

use crate::volume::{Extent, Leaf, PoolIds, Reader, Stored, Volume};
use crate::write::{Guard, Intent, Write};
use crate::{Condition, Error, Result};

/// A leaf that was chosen for folding, with as much of its delta as one batch takes.
pub(super) struct Chosen {
    pub(super) ids: PoolIds,
    pub(super) separator: Vec<u8>,
    delta: Vec<u8>,
    is_stored: bool,
}

impl Chosen {
    pub(super) fn new(volume: &Volume, ids: PoolIds, leaf: &Leaf) -> Self {
        // Two leaves, their deltas and their separators must fit one commit.
        let most = (volume.geometry.block_bytes as usize)
            .min(volume.geometry.largest_commit_records() / 8);
        let delta = leaf.delta()[..leaf::whole_entries(leaf.delta(), most)].to_vec();
        Self { ids, separator: leaf.separator().to_vec(), delta, is_stored: leaf.is_stored() }
    }

    pub(super) fn delta_bytes(&self) -> usize {
        self.delta.len()
    }

    /// Reads the leaf, and merges it with its delta. Keys that have expired are left out.
    pub(super) async fn merge(self, volume: &Volume, reader: &impl Reader) -> Result<Merged> {
        let key = volume.key(self.ids.order_id, &self.separator);
        let found =
            if self.is_stored { volume.find(reader, key, Extent::Whole).await? } else { None };
        let (value, stored) = found.map(|found| found.into_live(volume, 0)).transpose()?.unzip();
        let encoded_bytes = value.as_deref().map_or(0, <[u8]>::len) + self.delta.len();
        let (mut keys, now) = (KeyList::for_encoded(encoded_bytes), volume.clock.now());
        let take = |key: &[u8], expiry_ms| {
            if volume.clock.system_expiry_at(now, expiry_ms).is_some() {
                keys.push(key, expiry_ms);
            }
        };
        let bytes = value.as_deref().or((!self.is_stored).then_some(&[]));
        if bytes
            .and_then(|bytes| leaf::merge(&self.separator, (bytes, &self.delta), take))
            .is_none()
        {
            return Err(Error::Damaged {
                path: volume.path.clone(),
                offset: 0,
                what: "a leaf of an order is missing",
            });
        }
        let old = Old { separator: self.separator, folded: self.delta.len() as u32, stored };
        Ok(Merged { ids: self.ids, old: vec![old], keys })
    }
}

/// A leaf as it was before the fold.
struct Old {
    separator: Vec<u8>,
    folded: u32,
    stored: Option<Stored>,
}

/// The keys of one leaf, or of two neighbours, after their deltas.
pub(super) struct Merged {
    pub(super) ids: PoolIds,
    old: Vec<Old>,
    keys: KeyList,
}

impl Merged {
    pub(super) fn separator(&self) -> &[u8] {
        &self.old[0].separator
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().map(|(key, _)| key)
    }

    /// Whether so few keys are left that they should share a leaf with those of the next.
    pub(super) fn is_sparse(&self, leaf_bytes: usize) -> bool {
        let is_removed = self.keys.is_empty() && !self.separator().is_empty();
        !is_removed && self.keys.is_shorter_than(self.separator(), leaf_bytes / 4)
    }

    pub(super) fn absorb(&mut self, next: Self) {
        next.keys.iter().for_each(|(key, expiry_ms)| self.keys.push(key, expiry_ms));
        self.old.extend(next.old);
    }

    /// The batch that replaces the old leaves. Each of those drops what it has folded before any new
    /// leaf takes a part of what is left.
    pub(super) fn writes(&self, leaf_bytes: usize) -> Vec<Write<'_>> {
        let mut new = self.keys.pack(self.separator(), leaf_bytes);
        // The first leaf of an order is never removed.
        new.retain(|(separator, leaf)| !leaf.is_empty() || separator.is_empty());
        let mut writes = Vec::new();
        for Old { separator, folded, stored } in &self.old {
            let place = new.iter().position(|(other, _)| other == separator);
            let leaf = place.map(|place| new.remove(place).1);
            writes.push(self.write(separator, leaf, *folded).after_reading(*stored));
        }
        // Each split reads the rest of the delta, so halving keeps that from being read again and again.
        let mut new: Vec<_> = new.into_iter().zip(1usize..).collect();
        new.sort_by_key(|&(_, number)| std::cmp::Reverse(number.trailing_zeros()));
        writes.extend(
            new.into_iter().map(|((separator, leaf), _)| self.write(separator, Some(leaf), 0)),
        );
        writes
    }

    fn write<'a>(&self, separator: &'a [u8], leaf: Option<Vec<u8>>, folded: u32) -> Write<'a> {
        let kind = if leaf.is_some() { Kind::Value } else { Kind::Tombstone };
        let header = Header { is_leaf: true, flags: folded, ..Header::empty(kind) };
        let write = Write::new(
            separator,
            leaf.unwrap_or_default(),
            Intent::new(header, Guard::Condition(Condition::Always)),
        );
        Write { pool: Some(PoolIds { id: self.ids.order_id, order_id: 0 }), ..write }
    }
}
