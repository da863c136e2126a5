//! What a record does to the index and the ledger: the same when it lands and when it is replayed.

use udepot_log::record::{Forgotten, Kind, Record, Replaced};
use udepot_log::{Ledger, Location};

use super::Volume;

#[derive(Clone, Copy)]
pub(crate) struct Effect {
    pub(crate) fingerprint: u64,
    pub(crate) removes: Option<Replaced>,
    pub(crate) adds: Option<Replaced>,
    pub(crate) expiry_ms: u64,
}

impl From<Forgotten> for Effect {
    fn from(Forgotten { fingerprint, record }: Forgotten) -> Self {
        Self { fingerprint, removes: Some(record), adds: None, expiry_ms: 0 }
    }
}

impl Volume {
    /// How the index and the ledger know a record.
    #[inline]
    pub(crate) fn place(&self, record: &Record<'_>, at: Location) -> Replaced {
        let address = self.geometry.address(at, record.bytes());
        Replaced { address, footprint: record.footprint(&self.geometry) }
    }

    /// The fingerprint that a record is filed under.
    pub(crate) fn fingerprint_of(&self, record: &Record<'_>) -> u64 {
        record.lost_fingerprint().unwrap_or_else(|| self.fingerprint(self.key(record.key).hash))
    }

    /// The effect of any record but a [`Kind::Forget`].
    #[inline]
    pub(crate) fn effect(&self, fingerprint: u64, record: &Record<'_>, at: Location) -> Effect {
        let header = &record.header;
        let adds = (header.kind != Kind::Tombstone).then(|| self.place(record, at));
        Effect { fingerprint, removes: header.replaces, adds, expiry_ms: header.expiry_ms }
    }

    /// Returns whether the entry to remove, if any, was there. A checkpoint lacks those that were
    /// removed while it was being written.
    pub(crate) fn apply(&self, ledger: &mut Ledger, effect: &Effect) -> bool {
        let Effect { fingerprint, removes, adds, expiry_ms } = *effect;
        let found = match (removes, adds) {
            (Some(old), Some(new)) => self.index.replace(fingerprint, old.address.0, new.address.0),
            (Some(old), None) => self.index.remove(fingerprint, old.address.0),
            (None, _) => false,
        };
        if let Some(new) = adds {
            if !found {
                self.index.insert(fingerprint, new.address.0);
            }
            ledger.add(self.geometry.location(new.address).segment, new.footprint, expiry_ms);
        }
        removes.inspect(|&old| ledger.remove(old)).is_none() || found
    }
}
