//! Records: a header, a key and a value.
//!
//! One checksum covers the header and the key, and another covers the value. So a key can be
//! verified without reading its value, and a damaged value still says whose it is.
//!
//! A record names the record that it replaces, so replay never has to read the old record.

mod header;
mod layout;
mod removal;

use super::checksum::{Domain, Salt, checksum, correct, correct_by_trial};
use crate::{Geometry, Location, Sequence};
pub use header::{Encoding, Header, Kind, Marks, RecordRef};
pub use layout::{MAX_DISTANCE, MAX_HEADER_BYTES};
pub use removal::RemovedEntry;

/// The longest key.
pub const MAX_KEY_BYTES: usize = 64 << 10;
/// The longest value that one record holds.
pub const MAX_VALUE_BYTES: usize = 1 << 20;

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
        let start = self.header.bytes(self.key.len()) + self.key.len();
        start..start + self.header.value_bytes as usize
    }

    /// The record's length, without padding.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.value_range().end
    }

    /// As [`Header::footprint`].
    #[inline]
    pub fn footprint(&self, geometry: &Geometry) -> u32 {
        self.header.footprint(self.key.len(), geometry)
    }

    /// The record's copy, which replaces the record at `original`. A copy keeps its version,
    /// although it gets a new number.
    pub fn moved(&self, original: RecordRef, geometry: &Geometry) -> Self {
        let (version, encoding) = (Some(self.header.version()), Encoding::default());
        let (replaces, releases, changes_order) = (Some(original), None, false);
        let header = Header { version, replaces, releases, changes_order, encoding, ..self.header };
        let mut copy = Self { header, key: self.key };
        copy.header.encoding.omits_footprint = copy.footprint(geometry) == original.footprint;
        copy
    }

    /// The record's copy for the snapshots that need it. The copy replaces nothing, and takes at
    /// most a grain more than the record's footprint.
    pub fn held(&self) -> Self {
        let header = Header {
            kind: Kind::Held,
            version: Some(self.header.version()),
            replaces: None,
            releases: None,
            changes_order: false,
            encoding: Encoding::default(),
            ..self.header
        };
        Self { header, key: self.key }
    }

    /// The record that this record replaces.
    #[inline]
    pub fn replaced(&self, geometry: &Geometry) -> Option<RecordRef> {
        let old = self.header.replaces?;
        let is_omitted = self.header.encoding.omits_footprint;
        Some(if is_omitted {
            RecordRef { footprint: self.footprint(geometry), ..old }
        } else {
            old
        })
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
        let key_start = self.header.encode(self.key.len(), generation, into);
        let covered = &mut into[..key_start + self.key.len()];
        covered[key_start..].copy_from_slice(self.key);
        salt.bind(Domain::Record, generation, at).stamp(covered);
    }

    /// How many bytes [`decode`](Self::decode) may need, if a record starts at `bytes`.
    pub fn head_bytes(bytes: &[u8]) -> usize {
        MAX_HEADER_BYTES + layout::key_bytes(bytes)
    }

    /// Corrects one flipped bit in the header or the key at the start of `bytes`. Returns whether
    /// the record was unreadable and can now be [decoded](Self::decode). Otherwise `bytes` are
    /// unchanged.
    pub fn mend(bytes: &mut [u8], salt: Salt, generation: Sequence, at: Location) -> bool {
        let is_valid = |bytes: &[u8]| Record::decode(bytes, salt, generation, at).is_some();
        if is_valid(bytes) {
            return false;
        }
        if let Some(covered) = layout::covered_bytes(bytes).and_then(|end| bytes.get(..end)) {
            let mut mended = covered.to_vec();
            if salt.bind(Domain::Record, generation, at).mend(&mut mended) && is_valid(&mended) {
                bytes[..mended.len()].copy_from_slice(&mended);
                return true;
            }
        }
        correct_by_trial(bytes, layout::SHAPES.start..layout::SHAPES.end.min(bytes.len()), is_valid)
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
        let (header, key_bytes) = Header::decode(bytes, generation)?;
        let key_start = header.bytes(key_bytes);
        let covered = bytes.get(..key_start + key_bytes)?;
        let record = Self { header, key: &covered[key_start..] };
        salt.bind(Domain::Record, generation, at).verify(covered).then_some(record)
    }
}
