//! What a record does: the same when it is decided, when it lands and when it is replayed.

use crate::catalog_record::CatalogRecord;
use crate::large::{Chunk, Large};
use crate::record::{Kind, Record, RecordRef, RemovedEntry};
use crate::{CHUNK_POOL, Geometry, Location, UNKNOWN_POOL};

/// One change to the index, the usage table and the catalog.
#[derive(Clone, Debug, Default)]
pub struct Effect {
    /// What the entry is filed under.
    pub fingerprint: u64,
    /// The id of its pool.
    pub pool: u32,
    /// The record that it led to.
    pub removes: Option<RecordRef>,
    /// The record that it leads to.
    pub adds: Option<RecordRef>,
    /// When that expires. Zero is never.
    pub expiry_ms: u64,
    /// What else changes.
    pub catalog_change: Option<Box<CatalogChange>>,
}

/// What few records do.
#[derive(Clone, Debug)]
pub enum CatalogChange {
    /// A value that has no head yet gains this chunk.
    Grows(Chunk),
    /// The key has one set of chunks, and lets go of another.
    Holds {
        /// Those that it has.
        large: Option<Large>,
        /// Those that it had.
        releases: Option<Large>,
    },
    /// The catalog changes.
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
            removes: header.replaces,
            adds: (header.kind != Kind::Tombstone).then(|| record.place(geometry, at)),
            expiry_ms: header.expiry_ms,
            catalog_change: CatalogChange::of(record).map(Box::new),
        }
    }

    /// Its note, if it is one.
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
