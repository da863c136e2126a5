//! The bytes of a record's header.
//!
//! ```text
//!  0          4          8          12            16             20           24
//!  │ checksum │ checksum │ number's │ short shape │ value length │ long shape │ optional
//!  │ of head  │ of value │ distance │             │   (only in the long form) │ fields
//! ```
//!
//! A *shape* holds the record's kind, the key's length, and a bit for each optional field. The short
//! shape suffices for a value or a tombstone of a usual size, and has the value's length too. Any
//! other record takes the *long form*.
//!
//! Format 1 always has the long form, with the whole sequence number in bytes 8 to 15. Its stores
//! start below the number 2^52 and cannot have reached 2^56, so byte 15 is zero there. A short shape
//! never leaves that byte zero.

use std::ops::Range;

use super::{Encoding, Header, Kind, MAX_KEY_BYTES, MAX_VALUE_BYTES, Marks, RecordRef};
use crate::format::{take, take_number};
use crate::large::Large;
use crate::{Address, Geometry, Sequence};

/// The length of a header with every optional field, in any format.
pub const MAX_HEADER_BYTES: usize = LONG_BYTES + 4 + 8 + 4 + 8 + 12 + 2 * Large::BYTES;
/// A record's number is less than this far above its segment's generation.
pub const MAX_DISTANCE: u64 = 1 << 32;
/// The bytes that say how long a header and its key are.
pub(super) const SHAPES: Range<usize> = 12..LONG_BYTES;
/// A version takes five bytes below this, and eight from here on.
pub(super) const FIRST_LONG_VERSION: u64 = 1 << 40;

const SHORT_BYTES: usize = 16;
const LONG_BYTES: usize = 24;

// Both shapes have these bits.
const HAS_POOL: u32 = 1 << 21;
const HAS_EXPIRY: u32 = 1 << 22;
const HAS_FLAGS: u32 = 1 << 23;
const HAS_VERSION: u32 = 1 << 24;
const HAS_REPLACES: u32 = 1 << 25;
const IS_DAMAGED: u32 = 1 << 26;
const COMMON: u32 = HAS_POOL | HAS_EXPIRY | HAS_FLAGS | HAS_VERSION | HAS_REPLACES | IS_DAMAGED;

// The rest of the short shape.
const SHORT_VALUE_BITS: u32 = 13;
const SHORT_KEY_BITS: u32 = 8;
const LONG_VERSION: u32 = 1 << 27;
const OMITS_FOOTPRINT: u32 = 1 << 28;
const CHANGES_ORDER: u32 = 1 << 29;
/// The top two bits hold the kind of a value or a tombstone, or else [`LONG_FORM`].
const FORM_SHIFT: u32 = 30;
const LONG_FORM: u32 = 3;

// The rest of the long shape.
const KEY_BITS: u32 = 17;
const KIND_BITS: u32 = 4;
const HAS_LARGE: u32 = 1 << 27;
const HAS_RELEASES: u32 = 1 << 28;
const IS_STALE: u32 = 1 << 29;
const IS_CLAIMED: u32 = 1 << 30;
const IS_LEAF: u32 = 1 << 31;

#[inline]
fn low_bits(word: u32, bits: u32) -> u32 {
    word & ((1 << bits) - 1)
}

#[inline]
fn bit_if(is_set: bool, bit: u32) -> u32 {
    if is_set { bit } else { 0 }
}

impl Header {
    /// The header's length, before a key of `key_bytes`.
    #[inline]
    pub(super) fn bytes(&self, key_bytes: usize) -> usize {
        let has_releases = self.releases.is_some();
        self.copied_bytes(self.is_long(key_bytes) || has_releases)
            + usize::from(self.version.is_some()) * self.version_bytes()
            + usize::from(self.replaces.is_some())
                * self.reference_bytes(self.encoding.omits_footprint)
            + usize::from(has_releases) * Large::BYTES
    }

    /// The length of the whole record, without padding.
    #[inline]
    pub fn record_bytes(&self, key_bytes: usize) -> usize {
        self.bytes(key_bytes) + key_bytes + self.value_bytes as usize
    }

    /// The space that the record is sure to fit once the cleaner has moved it.
    #[inline]
    pub fn footprint(&self, key_bytes: usize, geometry: &Geometry) -> u32 {
        let moved = self.copied_bytes(self.is_long(key_bytes))
            + self.version_bytes()
            + self.reference_bytes(true);
        geometry.to_grains(moved + key_bytes + self.value_bytes as usize) as u32
    }

    /// Whether a field that a move keeps needs the long form.
    #[inline]
    fn is_long(&self, key_bytes: usize) -> bool {
        self.value_bytes >> SHORT_VALUE_BITS != 0
            || key_bytes >> SHORT_KEY_BITS != 0
            || !matches!(self.kind, Kind::Value | Kind::Tombstone)
            || self.large.is_some()
            || self.is_leaf
            || self.marks != Marks::default()
            || self.encoding.is_format_1
    }

    /// The length of the fixed part, and of the optional fields that a move copies unchanged.
    #[inline]
    fn copied_bytes(&self, is_long: bool) -> usize {
        (if is_long { LONG_BYTES } else { SHORT_BYTES })
            + 4 * usize::from(self.pool != 0)
            + 8 * usize::from(self.expiry_ms != 0)
            + 4 * usize::from(self.flags != 0)
            + Large::BYTES * usize::from(self.large.is_some())
    }

    #[inline]
    fn has_long_version(&self) -> bool {
        let reserved = self.encoding.reserves_long_version;
        self.version.map_or(reserved, |version| version >= FIRST_LONG_VERSION)
    }

    #[inline]
    fn version_bytes(&self) -> usize {
        if self.has_long_version() || self.encoding.is_format_1 { 8 } else { 5 }
    }

    /// The length of the reference to the replaced record.
    #[inline]
    fn reference_bytes(&self, omits_footprint: bool) -> usize {
        match (self.encoding.is_format_1, omits_footprint) {
            (true, _) => 8 + 4,
            (false, true) => 6,
            (false, false) => 6 + 3,
        }
    }

    /// Writes all but the first checksum at the start of `into`, and returns the header's length.
    #[inline]
    pub(super) fn encode(&self, key_bytes: usize, generation: Sequence, into: &mut [u8]) -> usize {
        assert!(!self.encoding.is_format_1, "format 1 is only read");
        let distance = u32::try_from(self.sequence.0.wrapping_sub(generation.0))
            .expect("the log leaves a segment before its numbers get too far from the generation");
        let common = bit_if(self.pool != 0, HAS_POOL)
            | bit_if(self.expiry_ms != 0, HAS_EXPIRY)
            | bit_if(self.flags != 0, HAS_FLAGS)
            | bit_if(self.version.is_some(), HAS_VERSION)
            | bit_if(self.replaces.is_some(), HAS_REPLACES)
            | bit_if(self.is_damaged, IS_DAMAGED);
        let short = bit_if(self.has_long_version(), LONG_VERSION)
            | bit_if(self.changes_order, CHANGES_ORDER)
            | bit_if(self.encoding.omits_footprint, OMITS_FOOTPRINT);
        let mut end = 4;
        let mut append = |number: u64, bytes: usize| {
            into[end..][..bytes].copy_from_slice(&number.to_le_bytes()[..bytes]);
            end += bytes;
        };
        append(self.value_checksum.into(), 4);
        append(distance.into(), 4);
        if self.is_long(key_bytes) || self.releases.is_some() {
            let rare = bit_if(self.large.is_some(), HAS_LARGE)
                | bit_if(self.releases.is_some(), HAS_RELEASES)
                | bit_if(self.marks.is_stale, IS_STALE)
                | bit_if(self.is_leaf, IS_LEAF)
                | bit_if(self.marks.is_claimed, IS_CLAIMED);
            append((short | LONG_FORM << FORM_SHIFT).into(), 4);
            append(self.value_bytes.into(), 4);
            append((key_bytes as u32 | (self.kind as u32) << KEY_BITS | common | rare).into(), 4);
        } else {
            let lengths = self.value_bytes | (key_bytes as u32) << SHORT_VALUE_BITS;
            append((lengths | common | short | (self.kind as u32) << FORM_SHIFT).into(), 4);
        }
        if self.pool != 0 {
            append(self.pool.into(), 4);
        }
        if self.expiry_ms != 0 {
            append(self.expiry_ms, 8);
        }
        if self.flags != 0 {
            append(self.flags.into(), 4);
        }
        match self.version {
            Some(version) if self.has_long_version() => append(version, 8),
            Some(version) => append(version, 5),
            None => {}
        }
        if let Some(replaced) = self.replaces {
            append(replaced.address.0, 6);
            if !self.encoding.omits_footprint {
                append(replaced.footprint.into(), 3);
            }
        }
        for large in [self.large, self.releases].iter().flatten() {
            into[end..][..Large::BYTES].copy_from_slice(&large.encode());
            end += Large::BYTES;
        }
        end
    }

    /// Reads the header at the start of `bytes`, without verifying it. Also returns the key's length.
    #[inline]
    pub(super) fn decode(mut bytes: &[u8], generation: Sequence) -> Option<(Self, usize)> {
        let rest = &mut bytes;
        let (mut header, shape) = Self::decode_fixed(rest, generation)?;
        if shape & HAS_POOL != 0 {
            header.pool = u32::from_le_bytes(take(rest)?);
        }
        if shape & HAS_EXPIRY != 0 {
            header.expiry_ms = u64::from_le_bytes(take(rest)?);
        }
        if shape & HAS_FLAGS != 0 {
            header.flags = u32::from_le_bytes(take(rest)?);
        }
        if shape & HAS_VERSION != 0 {
            let is_long = header.version_bytes() == 8;
            header.version =
                Some(if is_long { take_number::<8>(rest) } else { take_number::<5>(rest) }?);
            header.encoding.reserves_long_version = false;
        }
        if shape & HAS_REPLACES != 0 {
            let (address, footprint) = match header.encoding {
                Encoding { is_format_1: true, .. } => {
                    (take_number::<8>(rest)?, take_number::<4>(rest)?)
                }
                Encoding { omits_footprint: true, .. } => (take_number::<6>(rest)?, 0),
                _ => (take_number::<6>(rest)?, take_number::<3>(rest)?),
            };
            header.replaces =
                Some(RecordRef { address: Address(address), footprint: footprint as u32 });
        }
        if shape & HAS_LARGE != 0 {
            header.large = Some(Large::decode(rest)?);
        }
        if shape & HAS_RELEASES != 0 {
            header.releases = Some(Large::decode(rest)?);
        }
        Some((header, low_bits(shape, KEY_BITS) as usize))
    }

    /// Splits the fixed part off `rest`. A short shape is returned as the long shape that says the same.
    #[inline]
    fn decode_fixed(rest: &mut &[u8], generation: Sequence) -> Option<(Self, u32)> {
        let mut word = || take(rest).map(u32::from_le_bytes);
        let [_, value_checksum, distance, short] = [word()?, word()?, word()?, word()?];
        let is_format_1 = short >> 24 == 0;
        let (value_bytes, shape) = match short >> FORM_SHIFT {
            _ if is_format_1 => (word()?, word()?),
            LONG_FORM => (word()?, word()?),
            kind => {
                let key_bytes = low_bits(short >> SHORT_VALUE_BITS, SHORT_KEY_BITS);
                (low_bits(short, SHORT_VALUE_BITS), key_bytes | kind << KEY_BITS | short & COMMON)
            }
        };
        let kind = match low_bits(shape >> KEY_BITS, KIND_BITS) {
            1 => Kind::Value,
            2 => Kind::Tombstone,
            3 => Kind::Removals,
            4 => Kind::Lost,
            5 => Kind::Catalog,
            6 => Kind::Held,
            7 => Kind::Stamp,
            _ => return None,
        };
        if low_bits(shape, KEY_BITS) as usize > MAX_KEY_BYTES
            || value_bytes as usize > MAX_VALUE_BYTES
        {
            return None;
        }
        let base = if is_format_1 { u64::from(short) << 32 } else { generation.0 };
        let header = Self {
            sequence: Sequence(base.checked_add(distance.into())?),
            marks: Marks { is_stale: shape & IS_STALE != 0, is_claimed: shape & IS_CLAIMED != 0 },
            is_damaged: shape & IS_DAMAGED != 0,
            is_leaf: shape & IS_LEAF != 0,
            changes_order: short & CHANGES_ORDER != 0,
            value_checksum,
            value_bytes,
            encoding: Encoding {
                is_format_1,
                reserves_long_version: short & LONG_VERSION != 0,
                omits_footprint: short & OMITS_FOOTPRINT != 0,
            },
            ..Self::empty(kind)
        };
        Some((header, shape))
    }
}

/// The length of the key, if a record starts at `bytes`. Zero if the fixed part is cut short or makes
/// no sense.
pub(super) fn key_bytes(mut bytes: &[u8]) -> usize {
    let fixed = Header::decode_fixed(&mut bytes, Sequence(0));
    fixed.map_or(0, |(_, shape)| low_bits(shape, KEY_BITS) as usize)
}

/// The length of the header and the key of a record at `bytes`. Only the shapes have to be intact.
pub(super) fn covered_bytes(bytes: &[u8]) -> Option<usize> {
    let mut rest = bytes;
    let (header, shape) = Header::decode_fixed(&mut rest, Sequence(0))?;
    let fields = [
        (HAS_POOL, 4),
        (HAS_EXPIRY, 8),
        (HAS_FLAGS, 4),
        (HAS_VERSION, header.version_bytes()),
        (HAS_REPLACES, header.reference_bytes(header.encoding.omits_footprint)),
        (HAS_LARGE, Large::BYTES),
        (HAS_RELEASES, Large::BYTES),
    ];
    let optional: usize = fields.iter().filter(|(bit, _)| shape & bit != 0).map(|one| one.1).sum();
    Some(bytes.len() - rest.len() + optional + low_bits(shape, KEY_BITS) as usize)
}
