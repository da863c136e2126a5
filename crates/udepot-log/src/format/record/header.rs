//! A record's header as a program sees it. [`layout`](super::layout) has its bytes.

use super::layout::FIRST_LONG_VERSION;
use crate::large::Large;
use crate::{Address, Sequence, checksum};

/// What a record means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A key's value.
    Value = 1,
    /// A key's deletion. A tombstone matters only until the next checkpoint.
    Tombstone = 2,
    /// Removes expired, cleared, evicted or orphaned entries from the index. The record's value is
    /// a list of [`RemovedEntry`](super::RemovedEntry).
    Removals = 3,
    /// Stands in for a record whose key could not be read. The stand-in's key is the fingerprint of
    /// the lost key.
    Lost = 4,
    /// A change to the catalog. The record's value is a
    /// [`CatalogRecord`](crate::catalog_record::CatalogRecord).
    Catalog = 5,
    /// The cleaner's copy of a replaced value that an open snapshot needs. It changes nothing, and
    /// is garbage once the snapshot is gone.
    Held = 6,
    /// Makes its commit an entry of a replicated log. The record's value is a
    /// [`Stamp`](crate::stamp::Stamp).
    Stamp = 7,
}

/// A reference to a record, with what the index and the usage table need to add or remove it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordRef {
    /// The record's address.
    pub address: Address,
    /// The record's [footprint](super::Record::footprint), or zero if the record could not be read.
    pub footprint: u32,
}

/// Marks that users set on a value. The store keeps the marks and does not act on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// The value is out of date.
    pub is_stale: bool,
    /// Some client has undertaken to replace the value.
    pub is_claimed: bool,
}

/// The choices in how a header is written that do not follow from its fields. The default suits a
/// new record in a young store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    /// The record was read from the device, and has the longer fields of format 1.
    pub(super) is_format_1: bool,
    /// The record's sequence number will need a long field when a move makes it the version.
    pub(super) reserves_long_version: bool,
    /// The replaced record has this record's footprint, which is therefore not written.
    pub(super) omits_footprint: bool,
}

impl Encoding {
    /// The encoding of a new record in a log whose numbers have reached about `now`.
    ///
    /// A record's footprint is needed before the record has its number, so room for a long version
    /// is reserved from halfway to the first number that needs one.
    #[inline]
    pub fn near(now: Sequence) -> Self {
        Self { reserves_long_version: now.0 >= FIRST_LONG_VERSION / 2, ..Self::default() }
    }
}

/// All of a record but its key and value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What the record means.
    pub kind: Kind,
    /// The id of the record's pool.
    pub pool: u32,
    /// The record's position in the order of writes.
    pub sequence: Sequence,
    /// The value's version, if that differs from the sequence number, as it does once the cleaner
    /// has moved the record.
    pub version: Option<u64>,
    /// When the value expires, in milliseconds since 1970. Zero is never.
    pub expiry_ms: u64,
    /// The user's flags.
    pub flags: u32,
    /// The user's marks.
    pub marks: Marks,
    /// The key's previous record. Its footprint is zero if the [`encoding`](Self::encoding) leaves
    /// that out, so read it through [`Record::replaced`](super::Record::replaced).
    pub replaces: Option<RecordRef>,
    /// The chunks that hold the value, if this record is the head of a large value.
    pub large: Option<Large>,
    /// The chunks of the key's previous record, which this record orphans.
    pub releases: Option<Large>,
    /// The value failed its checksum before the record was moved, and must not be served. The moved
    /// value has a fresh checksum, because otherwise its new commit would look torn.
    pub is_damaged: bool,
    /// The record is a [leaf](crate::leaf) of an ordered index, or the tombstone of one. Its key is
    /// the leaf's separator, and its `flags` say how many bytes of the delta it takes in.
    pub is_leaf: bool,
    /// The record changes its pool's ordered index: a key comes, goes or gets another expiry, or a
    /// leaf is written. A move does not keep this.
    pub changes_order: bool,
    /// The CRC32C of the value.
    pub value_checksum: u32,
    /// The value's length.
    pub value_bytes: u32,
    /// How the fields are written.
    pub encoding: Encoding,
}

impl Header {
    /// A header with no optional field and no sequence number yet.
    pub fn new(kind: Kind, value: &[u8]) -> Self {
        Self {
            value_checksum: checksum(value),
            value_bytes: value.len() as u32,
            ..Self::empty(kind)
        }
    }

    /// As [`new`](Self::new), for an empty value, whose checksum is zero.
    #[inline]
    pub fn empty(kind: Kind) -> Self {
        Self {
            kind,
            pool: 0,
            sequence: Sequence(0),
            version: None,
            expiry_ms: 0,
            flags: 0,
            replaces: None,
            large: None,
            releases: None,
            marks: Marks::default(),
            is_damaged: false,
            is_leaf: false,
            changes_order: false,
            value_checksum: 0,
            value_bytes: 0,
            encoding: Encoding::default(),
        }
    }

    /// Whether the record holds a key's value: its present one, or one that a snapshot needs.
    #[inline]
    pub fn has_value(&self) -> bool {
        matches!(self.kind, Kind::Value | Kind::Held)
    }

    /// The value's version.
    pub fn version(&self) -> u64 {
        self.version.unwrap_or(self.sequence.0)
    }

    /// The value's length, whether this record or its chunks hold the value.
    pub fn whole_bytes(&self) -> u64 {
        self.large.map_or(self.value_bytes.into(), Large::bytes)
    }
}
