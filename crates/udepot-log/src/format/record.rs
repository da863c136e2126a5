//! The record format: a fixed header, the optional fields that are set, the key and the value.
//!
//! The header's *shape* word holds the key's length, the record's kind and a bit for each optional
//! field. One checksum covers the header and the key, and another covers the value. So a key can be
//! verified without reading its value, and a damaged value still says whose it is.
//!
//! A record names the record that it replaces, so replay never has to read the old record.

use std::mem::offset_of;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::checkpoint::{ENTRY_BYTES, Entry};
use super::checksum::{Domain, Salt, checksum, correct, correct_by_trial};
use super::large::Large;
use super::take;
use crate::{Address, Geometry, Location, Sequence};

/// The longest key.
pub const MAX_KEY_BYTES: usize = 64 << 10;
/// The longest value that one record holds.
pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// The length of a header with every optional field.
pub const MAX_HEADER_BYTES: usize = size_of::<Fixed>() + 4 + 8 + 4 + MOVED_BYTES + 2 * Large::BYTES;
/// The length of the fields that the cleaner adds when it moves a record: the version, and the
/// reference to the replaced record.
const MOVED_BYTES: usize = 8 + 12;

const KEY_LENGTH_BITS: u32 = 17;
const KIND_BITS: u32 = 4;
const HAS_POOL: u32 = 1 << 21;
const HAS_EXPIRY: u32 = 1 << 22;
const HAS_FLAGS: u32 = 1 << 23;
const HAS_VERSION: u32 = 1 << 24;
const HAS_REPLACES: u32 = 1 << 25;
const IS_DAMAGED: u32 = 1 << 26;
const HAS_LARGE: u32 = 1 << 27;
const HAS_RELEASES: u32 = 1 << 28;
const IS_STALE: u32 = 1 << 29;
const IS_CLAIMED: u32 = 1 << 30;
/// Kept for one more mark, or for further fields. A feature bit in the superblock must announce any
/// use of this bit.
const RESERVED: u32 = 1 << 31;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Fixed {
    header_checksum: U32,
    value_checksum: U32,
    sequence: U64,
    value_bytes: U32,
    shape: U32,
}

/// The length of the header and the key of a record with this shape.
fn covered_bytes(shape: u32) -> usize {
    let fields = [
        (HAS_POOL, 4),
        (HAS_EXPIRY, 8),
        (HAS_FLAGS, 4),
        (HAS_VERSION, 8),
        (HAS_REPLACES, 12),
        (HAS_LARGE, Large::BYTES),
        (HAS_RELEASES, Large::BYTES),
    ];
    let present = fields.into_iter().filter(|(bit, _)| shape & bit != 0);
    let key_bytes = shape as usize & ((1 << KEY_LENGTH_BITS) - 1);
    size_of::<Fixed>() + present.map(|(_, bytes)| bytes).sum::<usize>() + key_bytes
}

/// What a record means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A key's value.
    Value = 1,
    /// A key's deletion. A tombstone matters only until the next checkpoint.
    Tombstone = 2,
    /// Removes expired, cleared, evicted or orphaned entries from the index. The record's value is
    /// a list of [`RemovedEntry`].
    Removals = 3,
    /// Stands in for a record whose key could not be read. The stand-in's key is the fingerprint of
    /// the lost key.
    Lost = 4,
    /// A change to the catalog. The record's value is a
    /// [`CatalogRecord`](super::catalog_record::CatalogRecord).
    Catalog = 5,
}

/// A reference to a record, with what the index and the usage table need to add or remove it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordRef {
    /// The record's address.
    pub address: Address,
    /// The record's [footprint](Record::footprint), or zero if the record could not be read.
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
    /// The key's previous record.
    pub replaces: Option<RecordRef>,
    /// The chunks that hold the value, if this record is the head of a large value.
    pub large: Option<Large>,
    /// The chunks of the key's previous record, which this record orphans.
    pub releases: Option<Large>,
    /// The value failed its checksum before the record was moved, and must not be served. The moved
    /// value has a fresh checksum, because otherwise its new commit would look torn.
    pub is_damaged: bool,
    /// The CRC32C of the value.
    pub value_checksum: u32,
    /// The value's length.
    pub value_bytes: u32,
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
            value_checksum: 0,
            value_bytes: 0,
        }
    }

    /// The value's version.
    pub fn version(&self) -> u64 {
        self.version.unwrap_or(self.sequence.0)
    }

    /// The value's length, whether this record or its chunks hold the value.
    pub fn whole_bytes(&self) -> u64 {
        self.large.map_or(self.value_bytes.into(), Large::bytes)
    }

    /// The length of the fixed header and of the optional fields that a move copies unchanged.
    #[inline]
    fn copied_bytes(&self) -> usize {
        size_of::<Fixed>()
            + 4 * usize::from(self.pool != 0)
            + 8 * usize::from(self.expiry_ms != 0)
            + 4 * usize::from(self.flags != 0)
            + Large::BYTES * usize::from(self.large.is_some())
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.copied_bytes()
            + 8 * usize::from(self.version.is_some())
            + 12 * usize::from(self.replaces.is_some())
            + Large::BYTES * usize::from(self.releases.is_some())
    }
}

/// A record's header and key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// The header.
    pub header: Header,
    /// The key.
    pub key: &'a [u8],
}

impl<'a> Record<'a> {
    /// Where the value lies, from the record's start.
    #[inline]
    pub fn value_range(&self) -> std::ops::Range<usize> {
        let start = self.header.bytes() + self.key.len();
        start..start + self.header.value_bytes as usize
    }

    /// The record's length, without padding.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.value_range().end
    }

    /// The space that the record takes once the cleaner has moved it.
    pub fn footprint(&self, geometry: &Geometry) -> u32 {
        let bytes = self.header.copied_bytes() + MOVED_BYTES + self.key.len();
        geometry.to_grains(bytes + self.header.value_bytes as usize) as u32
    }

    /// The reference by which the index and the usage table know this record, if the record is at
    /// `at`.
    #[inline]
    pub fn place(&self, geometry: &Geometry, at: Location) -> RecordRef {
        RecordRef {
            address: geometry.address(at, self.bytes()),
            footprint: self.footprint(geometry),
        }
    }

    /// The fingerprint that a [`Kind::Lost`] record stands in for.
    #[inline]
    pub fn lost_fingerprint(&self) -> Option<u64> {
        let bytes = self.key.first_chunk().filter(|_| self.header.kind == Kind::Lost)?;
        Some(u64::from_le_bytes(*bytes))
    }

    /// The value, if all of it is in `bytes` and passes its checksum. `bytes` start at the record.
    #[inline]
    pub fn verified_value(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        bytes.get(self.value_range()).filter(|value| checksum(value) == self.header.value_checksum)
    }

    /// Writes the record at the start of `into`, and zeroes the rest of `into`.
    pub fn encode(
        &self,
        value: &[u8],
        salt: Salt,
        generation: Sequence,
        at: Location,
        into: &mut [u8],
    ) {
        self.encode_head(salt, generation, at, into);
        into[self.value_range()].copy_from_slice(value);
        into[self.bytes()..].fill(0);
    }

    /// Writes the header and the key at the start of `into`, for a value that is already in place.
    #[inline]
    pub fn encode_head(&self, salt: Salt, generation: Sequence, at: Location, into: &mut [u8]) {
        let header = &self.header;
        let mut shape = self.key.len() as u32 | (header.kind as u32) << KEY_LENGTH_BITS;
        shape |= if header.is_damaged { IS_DAMAGED } else { 0 };
        shape |= if header.marks.is_stale { IS_STALE } else { 0 };
        shape |= if header.marks.is_claimed { IS_CLAIMED } else { 0 };
        let mut end = size_of::<Fixed>();
        let mut append = |bit: u32, bytes: &[u8]| {
            shape |= bit;
            into[end..][..bytes.len()].copy_from_slice(bytes);
            end += bytes.len();
        };
        if header.pool != 0 {
            append(HAS_POOL, &header.pool.to_le_bytes());
        }
        if header.expiry_ms != 0 {
            append(HAS_EXPIRY, &header.expiry_ms.to_le_bytes());
        }
        if header.flags != 0 {
            append(HAS_FLAGS, &header.flags.to_le_bytes());
        }
        if let Some(version) = header.version {
            append(HAS_VERSION, &version.to_le_bytes());
        }
        if let Some(replaced) = header.replaces {
            append(HAS_REPLACES, &replaced.address.0.to_le_bytes());
            append(HAS_REPLACES, &replaced.footprint.to_le_bytes());
        }
        if let Some(large) = header.large {
            append(HAS_LARGE, &large.encode());
        }
        if let Some(large) = header.releases {
            append(HAS_RELEASES, &large.encode());
        }
        append(0, self.key);
        let fixed = Fixed {
            header_checksum: U32::ZERO,
            value_checksum: header.value_checksum.into(),
            sequence: header.sequence.0.into(),
            value_bytes: header.value_bytes.into(),
            shape: shape.into(),
        };
        into[..size_of::<Fixed>()].copy_from_slice(fixed.as_bytes());
        salt.bind(Domain::Record, generation, at).stamp(&mut into[..end]);
    }

    /// How many bytes [`decode`](Self::decode) may need, if a record starts at `bytes`.
    pub fn head_bytes(bytes: &[u8]) -> usize {
        let shape = Fixed::ref_from_prefix(bytes).map_or(0, |(fixed, _)| fixed.shape.get());
        MAX_HEADER_BYTES + (shape as usize & ((1 << KEY_LENGTH_BITS) - 1))
    }

    /// Corrects one flipped bit in the header or the key at the start of `bytes`. Returns whether
    /// the record was unreadable and can now be [decoded](Self::decode). Otherwise `bytes` are
    /// unchanged.
    pub fn mend(bytes: &mut [u8], salt: Salt, generation: Sequence, at: Location) -> bool {
        let is_valid = |bytes: &[u8]| Record::decode(bytes, salt, generation, at).is_some();
        let Ok((fixed, _)) = Fixed::ref_from_prefix(bytes) else { return false };
        if let Some(covered) = bytes.get(..covered_bytes(fixed.shape.get())) {
            let mut mended = covered.to_vec();
            if salt.bind(Domain::Record, generation, at).mend(&mut mended) && is_valid(&mended) {
                bytes[..mended.len()].copy_from_slice(&mended);
                return true;
            }
        }
        correct_by_trial(bytes, offset_of!(Fixed, shape)..size_of::<Fixed>(), is_valid)
    }

    /// Corrects one flipped bit in the value of the record at the start of `bytes`. The record's
    /// header must be intact. Returns whether a bit was corrected.
    ///
    /// A garbled value of `n` bits is wrongly taken as corrected with a chance of `n` in 2^32.
    pub fn mend_value(bytes: &mut [u8], salt: Salt, generation: Sequence, at: Location) -> bool {
        let Some(record) = Record::decode(bytes, salt, generation, at) else { return false };
        let (range, expected) = (record.value_range(), record.header.value_checksum);
        let Some(value) = bytes.get_mut(range) else { return false };
        correct(value, expected) && checksum(value) == expected
    }

    /// Reads and verifies the header and key at the start of `bytes`. `bytes` need not include the
    /// value.
    #[inline]
    pub fn decode(bytes: &'a [u8], salt: Salt, generation: Sequence, at: Location) -> Option<Self> {
        let (fixed, mut rest) = Fixed::ref_from_prefix(bytes).ok()?;
        let shape = fixed.shape.get();
        let kind = match shape >> KEY_LENGTH_BITS & ((1 << KIND_BITS) - 1) {
            1 => Kind::Value,
            2 => Kind::Tombstone,
            3 => Kind::Removals,
            4 => Kind::Lost,
            5 => Kind::Catalog,
            _ => return None,
        };
        let key_bytes = shape as usize & ((1 << KEY_LENGTH_BITS) - 1);
        if shape & RESERVED != 0
            || key_bytes > MAX_KEY_BYTES
            || fixed.value_bytes.get() as usize > MAX_VALUE_BYTES
        {
            return None;
        }
        let mut header = Header {
            kind,
            pool: 0,
            sequence: Sequence(fixed.sequence.get()),
            version: None,
            expiry_ms: 0,
            flags: 0,
            replaces: None,
            large: None,
            releases: None,
            marks: Marks { is_stale: shape & IS_STALE != 0, is_claimed: shape & IS_CLAIMED != 0 },
            is_damaged: shape & IS_DAMAGED != 0,
            value_checksum: fixed.value_checksum.get(),
            value_bytes: fixed.value_bytes.get(),
        };
        if shape & HAS_POOL != 0 {
            header.pool = u32::from_le_bytes(take(&mut rest)?);
        }
        if shape & HAS_EXPIRY != 0 {
            header.expiry_ms = u64::from_le_bytes(take(&mut rest)?);
        }
        if shape & HAS_FLAGS != 0 {
            header.flags = u32::from_le_bytes(take(&mut rest)?);
        }
        if shape & HAS_VERSION != 0 {
            header.version = Some(u64::from_le_bytes(take(&mut rest)?));
        }
        if shape & HAS_REPLACES != 0 {
            let address = Address(u64::from_le_bytes(take(&mut rest)?));
            header.replaces =
                Some(RecordRef { address, footprint: u32::from_le_bytes(take(&mut rest)?) });
        }
        if shape & HAS_LARGE != 0 {
            header.large = Some(Large::decode(&mut rest)?);
        }
        if shape & HAS_RELEASES != 0 {
            header.releases = Some(Large::decode(&mut rest)?);
        }
        let record = Self { header, key: rest.get(..key_bytes)? };
        let covered = &bytes[..record.value_range().start];
        salt.bind(Domain::Record, generation, at).verify(covered).then_some(record)
    }
}

/// One item of a [`Kind::Removals`] record's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemovedEntry {
    /// The entry's fingerprint.
    pub fingerprint: u64,
    /// The record that the entry pointed to.
    pub record: RecordRef,
    /// The id of that record's pool.
    pub pool: u32,
}

impl RemovedEntry {
    /// The size of an item.
    pub const BYTES: usize = ENTRY_BYTES + 8;

    /// Adds the item to a record's value.
    pub fn encode(&self, value: &mut Vec<u8>) {
        value
            .extend(Entry { fingerprint: self.fingerprint, address: self.record.address }.encode());
        value.extend(self.record.footprint.to_le_bytes());
        value.extend(self.pool.to_le_bytes());
    }

    /// The items of a record's value.
    pub fn decode_all(mut value: &[u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let Entry { fingerprint, address } = Entry::decode(&take(&mut value)?);
            let footprint = u32::from_le_bytes(take(&mut value)?);
            let pool = u32::from_le_bytes(take(&mut value)?);
            Some(Self { fingerprint, record: RecordRef { address, footprint }, pool })
        })
    }
}
