//! Changing the index for a record. A running store and replay do that by the same code.

use udepot_log::record::{Record, RecordRef};

use super::{CacheKey, Volume};

impl Volume {
    /// The fingerprint that a record is filed under.
    #[inline]
    pub(crate) fn fingerprint_of(&self, record: &Record<'_>) -> u64 {
        let hashed = || self.fingerprint(self.key(record.header.pool, record.key).hash);
        record.lost_fingerprint().unwrap_or_else(hashed)
    }

    /// Returns whether the entry to remove, if any, was there. A checkpoint lacks the entries that
    /// were removed while it was being written.
    #[inline]
    pub(crate) fn change_entry(
        &self,
        fingerprint: u64,
        removes: Option<RecordRef>,
        adds: Option<RecordRef>,
    ) -> bool {
        let found = match (removes, adds) {
            (Some(old), Some(new)) => self.index.replace(fingerprint, old.address.0, new.address.0),
            (Some(old), None) => self.index.remove(fingerprint, old.address.0),
            (None, _) => false,
        };
        if let Some(new) = adds.filter(|_| !found) {
            self.index.insert(fingerprint, new.address.0);
        }
        if let (Some(cache), Some(old)) = (&self.cache, removes) {
            let generation = self.generation(self.geometry.location(old.address).segment);
            cache.remove(CacheKey::new(fingerprint, generation, old.address));
        }
        if let (Some(recency), Some(_), None) = (&self.recency, removes, adds) {
            recency.unmark(fingerprint);
        }
        removes.is_none() || found
    }
}
