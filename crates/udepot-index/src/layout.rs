//! How a fingerprint and a payload share a 64-bit entry.
//!
//! ```text
//! fingerprint   | prefix | tag | bucket |
//! entry                  | tag | distance from the bucket | payload |
//! ```
//!
//! The directory is indexed by a fingerprint's leading bits, and each split takes one more of
//! them. A table that is deep enough implies the whole prefix. A shallower one is *wide*: it keeps
//! the rest of each prefix beside the entry. Either way the table knows every fingerprint in full,
//! so growth never needs a key.

/// An entry lies fewer than this many slots past its bucket.
pub(crate) const NEIGHBOURHOOD: usize = 32;
const DISTANCE_BITS: u32 = NEIGHBOURHOOD.ilog2();
const MAX_PAYLOAD_BITS: u32 = 52;
/// An index starts with a table for each prefix if there are at most 128, since it is then never
/// wide and takes a fifth less memory for each entry.
const MAX_INITIAL_DEPTH: u32 = 7;
/// A wide table keeps prefixes in arrays of this many bits for each slot.
pub(crate) const PREFIX_PART_BITS: u32 = u16::BITS;
pub(crate) const MAX_PREFIX_PARTS: usize = 2;

/// The widths of an index's fingerprints and payloads, and the size of its tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    fingerprint_bits: u32,
    payload_bits: u32,
    bucket_bits: u32,
    tag_bits: u32,
    initial_depth: u32,
    /// At least `2^bucket_bits`, and less than twice that.
    buckets: u64,
    // The rest follows from the above, and saves instructions in every operation.
    bucket_mask: u64,
    tag_mask: u64,
    tag_rotation: u32,
    step: u64,
    /// `2^bucket_bits / buckets`, with 32 binary places.
    bucket_reciprocal: u64,
}

/// The widths asked for do not fit an entry and its prefix.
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
        let prefix_bits = fingerprint_bits - bucket_bits - tag_bits;
        let layout = Self {
            fingerprint_bits,
            payload_bits,
            bucket_bits,
            tag_bits,
            initial_depth: if prefix_bits <= MAX_INITIAL_DEPTH { prefix_bits } else { 0 },
            buckets: 1 << bucket_bits,
            bucket_mask: (1 << bucket_bits) - 1,
            tag_mask: ((1 << tag_bits) - 1) << bucket_bits,
            tag_rotation: (64 + payload_bits + DISTANCE_BITS - bucket_bits) % 64,
            step: 1 << payload_bits,
            bucket_reciprocal: 1 << 32,
        };
        if layout.prefix_parts(0) > MAX_PREFIX_PARTS { Err(error) } else { Ok(layout) }
    }

    /// The same with shorter tags, for an index that starts with one table. Short tags let a test
    /// reach wide tables, and outgrow them, with few keys.
    ///
    /// # Panics
    ///
    /// If that leaves a prefix of more than 32 bits.
    pub fn with_tag_bits(self, tag_bits: u32) -> Self {
        let tag_bits = tag_bits.min(self.tag_bits);
        let tag_mask = ((1 << tag_bits) - 1) << self.bucket_bits;
        let layout = Self { tag_bits, tag_mask, initial_depth: 0, ..self };
        assert!(layout.prefix_parts(0) <= MAX_PREFIX_PARTS, "the prefix is too long");
        layout
    }

    /// The same with about `buckets` buckets in each table: at least the power of two that the
    /// layout was made with, and less than twice that.
    pub fn stretched(self, buckets: u64) -> Self {
        let buckets = buckets.clamp(1 << self.bucket_bits, (2 << self.bucket_bits) - 1);
        Self { buckets, bucket_reciprocal: (1 << (32 + self.bucket_bits)) / buckets, ..self }
    }

    /// The longest fingerprint that fits an entry beside such a payload, with no prefix left over.
    pub fn free_fingerprint_bits(payload_bits: u32) -> u32 {
        (64 - DISTANCE_BITS).saturating_sub(payload_bits) + Self::BUCKET_BITS
    }

    pub(crate) fn buckets(&self) -> usize {
        self.buckets as usize
    }

    /// Neighbourhoods do not wrap around, so the last ones need slots past the last bucket.
    pub(crate) fn slots(&self) -> usize {
        self.buckets() + NEIGHBOURHOOD
    }

    pub(crate) fn initial_depth(&self) -> u32 {
        self.initial_depth
    }

    pub(crate) fn max_depth(&self) -> u32 {
        self.fingerprint_bits - self.bucket_bits
    }

    /// How many 16-bit parts of each prefix a table at `depth` must keep. Zero unless it is wide.
    pub(crate) fn prefix_parts(&self, depth: u32) -> usize {
        (self.max_depth() - self.tag_bits).saturating_sub(depth).div_ceil(PREFIX_PART_BITS) as usize
    }

    /// How many fingerprints a table at `depth` covers.
    pub(crate) fn span(&self, depth: u32) -> u64 {
        1 << (self.fingerprint_bits - depth)
    }

    /// The first `depth` bits of a fingerprint.
    #[inline]
    pub(crate) fn leading(&self, fingerprint: u64, depth: u32) -> u64 {
        fingerprint >> (self.fingerprint_bits - depth)
    }

    /// The bits of a fingerprint that neither its tag nor its bucket holds.
    #[inline]
    pub(crate) fn prefix(&self, fingerprint: u64) -> u64 {
        fingerprint >> (self.bucket_bits + self.tag_bits)
    }

    /// A stretched table spaces the buckets out, so no two values of the last bits share one.
    #[inline]
    pub(crate) fn bucket(&self, fingerprint: u64) -> usize {
        (((fingerprint & self.bucket_mask) * self.buckets) >> self.bucket_bits) as usize
    }

    /// The entry as it would stand in the fingerprint's own bucket.
    #[inline]
    pub(crate) fn entry(&self, fingerprint: u64, payload: u64) -> u64 {
        (fingerprint & self.tag_mask).rotate_left(self.tag_rotation) | payload
    }

    /// What an entry gains by moving one slot away from its bucket.
    #[inline]
    pub(crate) fn step(&self) -> u64 {
        self.step
    }

    #[inline]
    pub(crate) fn payload(&self, entry: u64) -> u64 {
        entry & (self.step - 1)
    }

    #[inline]
    pub(crate) fn distance(&self, entry: u64) -> usize {
        (entry >> self.payload_bits) as usize & (NEIGHBOURHOOD - 1)
    }

    /// The bits of a fingerprint that a prefix and an entry hold, each in its place.
    #[inline]
    pub(crate) fn above_bucket(&self, prefix: u64, entry: u64) -> u64 {
        let tag = entry.rotate_right(self.tag_rotation) & self.tag_mask;
        prefix << (self.bucket_bits + self.tag_bits) | tag
    }

    /// The last bits of the fingerprints in `bucket`: the inverse of [`Self::bucket`].
    #[inline]
    pub(crate) fn last_bits(&self, bucket: usize) -> u64 {
        (bucket as u64 * self.bucket_reciprocal + u64::from(u32::MAX)) >> 32
    }
}

#[test]
fn every_bucket_of_every_size_of_table_gives_back_its_bits() {
    for (bucket_bits, steps) in (0..=13).flat_map(|bits| (0..=64).map(move |steps| (bits, steps))) {
        let layout = Layout::with_bucket_bits(20, 40, bucket_bits).unwrap();
        let layout = layout.stretched(((64 + steps) << bucket_bits) / 64);
        for bits in 0..1 << bucket_bits {
            assert!(layout.bucket(bits) < layout.buckets());
            assert_eq!(layout.last_bits(layout.bucket(bits)), bits);
        }
    }
}
