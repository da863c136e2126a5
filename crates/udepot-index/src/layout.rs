//! How a fingerprint and a payload share a 64-bit entry.
//!
//! ```text
//! fingerprint   | implied by the table | tag | bucket |
//! entry                                | tag | distance from the bucket | payload |
//! ```
//!
//! The directory is indexed by a fingerprint's leading bits. Each split takes one more of them,
//! which the tag already holds, so growth never needs a key.

/// An entry lies fewer than this many slots past its bucket.
pub(crate) const NEIGHBOURHOOD: usize = 32;
const DISTANCE_BITS: u32 = NEIGHBOURHOOD.ilog2();
const MAX_PAYLOAD_BITS: u32 = 52;
const MAX_INITIAL_DEPTH: u32 = 24;

/// The widths of an index's fingerprints and payloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    fingerprint_bits: u32,
    payload_bits: u32,
    bucket_bits: u32,
    tag_bits: u32,
}

/// The widths asked for do not fit an 8-byte entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no index holds {fingerprint_bits}-bit fingerprints with {payload_bits}-bit payloads")]
pub struct LayoutError {
    fingerprint_bits: u32,
    payload_bits: u32,
}

impl Layout {
    /// The usual tables are 64 KiB: one splits in tens of microseconds, and small ones fill further.
    pub const BUCKET_BITS: u32 = 13;

    /// A layout with tables of the usual size.
    pub fn new(fingerprint_bits: u32, payload_bits: u32) -> Result<Self, LayoutError> {
        Self::with_bucket_bits(fingerprint_bits, payload_bits, Self::BUCKET_BITS)
    }

    /// A layout whose tables have at most `2^bucket_bits` buckets. Tiny tables let a test reach
    /// displacement and growth with few keys.
    pub fn with_bucket_bits(
        fingerprint_bits: u32,
        payload_bits: u32,
        bucket_bits: u32,
    ) -> Result<Self, LayoutError> {
        let error = LayoutError { fingerprint_bits, payload_bits };
        if !(1..64).contains(&fingerprint_bits) || !(1..=MAX_PAYLOAD_BITS).contains(&payload_bits) {
            return Err(error);
        }
        let bucket_bits = bucket_bits.min(Self::BUCKET_BITS).min(fingerprint_bits);
        let tag_bits = (64 - DISTANCE_BITS - payload_bits).min(fingerprint_bits - bucket_bits);
        let layout = Self { fingerprint_bits, payload_bits, bucket_bits, tag_bits };
        if layout.initial_depth() > MAX_INITIAL_DEPTH {
            return Err(error);
        }
        Ok(layout)
    }

    /// The longest fingerprint that an index of one table holds beside such a payload. Each
    /// further bit doubles the size of the empty index.
    pub fn free_fingerprint_bits(payload_bits: u32) -> u32 {
        (64 - DISTANCE_BITS).saturating_sub(payload_bits) + Self::BUCKET_BITS
    }

    /// The memory that an empty index takes.
    pub fn empty_bytes(self) -> u64 {
        (self.slots() as u64 * 8) << self.initial_depth()
    }

    pub(crate) fn buckets(self) -> usize {
        1 << self.bucket_bits
    }

    /// Neighbourhoods do not wrap around, so the last ones need slots past the last bucket.
    pub(crate) fn slots(self) -> usize {
        self.buckets() + NEIGHBOURHOOD
    }

    pub(crate) fn initial_depth(self) -> u32 {
        self.max_depth() - self.tag_bits
    }

    pub(crate) fn max_depth(self) -> u32 {
        self.fingerprint_bits - self.bucket_bits
    }

    /// How many fingerprints a table at `depth` covers.
    pub(crate) fn span(self, depth: u32) -> u64 {
        1 << (self.fingerprint_bits - depth)
    }

    #[inline]
    pub(crate) fn prefix(self, fingerprint: u64, depth: u32) -> u64 {
        fingerprint >> (self.fingerprint_bits - depth)
    }

    #[inline]
    pub(crate) fn bucket(self, fingerprint: u64) -> usize {
        fingerprint as usize & (self.buckets() - 1)
    }

    /// The entry as it would stand in the fingerprint's own bucket.
    #[inline]
    pub(crate) fn entry(self, fingerprint: u64, payload: u64) -> u64 {
        let tag = (fingerprint >> self.bucket_bits) & ((1 << self.tag_bits) - 1);
        tag << (self.payload_bits + DISTANCE_BITS) | payload
    }

    /// What an entry gains by moving one slot away from its bucket.
    #[inline]
    pub(crate) fn step(self) -> u64 {
        1 << self.payload_bits
    }

    #[inline]
    pub(crate) fn payload(self, entry: u64) -> u64 {
        entry & (self.step() - 1)
    }

    #[inline]
    pub(crate) fn distance(self, entry: u64) -> usize {
        (entry >> self.payload_bits) as usize & (NEIGHBOURHOOD - 1)
    }

    /// The fingerprint of the entry in `slot` of the table that starts at fingerprint `first`.
    #[inline]
    pub(crate) fn fingerprint(self, first: u64, slot: usize, entry: u64) -> u64 {
        let tag = entry >> (self.payload_bits + DISTANCE_BITS);
        first | tag << self.bucket_bits | (slot - self.distance(entry)) as u64
    }
}
