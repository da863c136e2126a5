//! What a record changes. A running store and replay work that out by the same code.

use crate::catalog_record::CatalogRecord;
use crate::large::{Chunk, Large};
use crate::record::{Kind, Record, RecordRef, RemovedEntry};
use crate::{CHUNK_POOL, Geometry, Location, UNKNOWN_POOL};

/// One change to the index, the usage table and the catalog.
#[derive(Clone, Debug, Default)]
pub struct Effect {
    /// The fingerprint of the index's entry.
    pub fingerprint: u64,
    /// The id of the key's pool.
    pub pool: u32,
    /// The record that the entry led to.
    pub removes: Option<RecordRef>,
    /// The record that the entry leads to from now on.
    pub adds: Option<RecordRef>,
    /// When the new record expires. Zero is never.
    pub expiry_ms: u64,
    /// What changes in the catalog, beside the pool's counts.
    pub catalog_change: Option<Box<CatalogChange>>,
}

/// A change to the catalog's pools or to its orphaned chunks. Few records make one.
#[derive(Clone, Debug)]
pub enum CatalogChange {
    /// A value that has no head yet gains this chunk.
    Grows(Chunk),
    /// The key has one set of chunks, and lets go of another.
    Holds {
        /// The chunks that the key has.
        large: Option<Large>,
        /// The chunks that the key had, which are now orphaned.
        releases: Option<Large>,
    },
    /// A catalog record is applied.
    Record(CatalogRecord),
}

impl CatalogChange {
    /// What a key's record does to chunks, if anything.
    #[inline]
    pub(crate) fn of(Record { header, key }: &Record<'_>) -> Option<Self> {
        if header.large.is_some() || header.releases.is_some() {
            Some(Self::Holds { large: header.large, releases: header.releases })
        } else if header.pool == CHUNK_POOL && header.replaces.is_none() {
            Chunk::decode(&mut { *key }).map(Self::Grows)
        } else {
            None
        }
    }
}

impl Effect {
    /// The effect of a value, a tombstone, or the stand-in for a lost record.
    #[inline]
    pub fn of(record: &Record<'_>, fingerprint: u64, geometry: &Geometry, at: Location) -> Self {
        let header = &record.header;
        Self {
            fingerprint,
            pool: if header.kind == Kind::Lost { UNKNOWN_POOL } else { header.pool },
            removes: record.replaced(geometry),
            adds: (header.kind != Kind::Tombstone).then(|| record.place(geometry, at)),
            expiry_ms: header.expiry_ms,
            catalog_change: CatalogChange::of(record).map(Box::new),
        }
    }

    /// Whether it evicts a record that was unreadable, so that nobody knows which key has gone.
    #[inline]
    pub fn removes_unknown_key(&self) -> bool {
        self.pool == UNKNOWN_POOL && self.adds.is_none()
    }

    /// The catalog record that has this effect, if any.
    pub fn catalog_record(&self) -> Option<&CatalogRecord> {
        if let CatalogChange::Record(catalog_record) = self.catalog_change.as_deref()? {
            Some(catalog_record)
        } else {
            None
        }
    }
}

impl From<RemovedEntry> for Effect {
    fn from(RemovedEntry { fingerprint, record, pool }: RemovedEntry) -> Self {
        Self { fingerprint, pool, removes: Some(record), ..Self::default() }
    }
}

impl From<CatalogRecord> for Effect {
    fn from(catalog_record: CatalogRecord) -> Self {
        Self {
            catalog_change: Some(Box::new(CatalogChange::Record(catalog_record))),
            ..Self::default()
        }
    }
}
