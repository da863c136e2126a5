//! The superblock, which has two copies. They are written and flushed one after the other.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::checkpoint::Summary;
use super::checksum::{Salt, checksum};
use super::seal::Seal;
use crate::{Geometry, Location, SegmentId, Sequence};

/// Where the copies are on the device.
pub const OFFSETS: [u64; 2] = [0, 128 << 10];
/// The size of a copy.
pub const BYTES: usize = 4096;
/// The format that this code reads and writes.
pub const FORMAT_VERSION: u32 = 1;
/// The magic, the checksum and the version keep their places in every format.
const MAGIC: [u8; 8] = *b"uDepotKV";
const CHECKED_FROM: usize = 12;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Raw {
    magic: [u8; 8],
    checksum: U32,
    format_version: U32,
    required_features: U64,
    optional_features: U64,
    store_id: U64,
    device_id: U64,
    revision: U64,
    capacity_bytes: U64,
    max_keys: U64,
    segment_bytes: U32,
    max_segments: U32,
    write_unit_bytes: U32,
    grain_bytes: U32,
    block_bytes: U32,
    hash: u8,
    fingerprint_bits: u8,
    closed: u8,
    extent_count: u8,
    hash_key: [U64; 2],
    opening: U32,
    partial: u8,
    reserved: [u8; 3],
    recovered: U64,
    floor: U64,
    durable: U64,
    time_ms: U64,
    checkpoint_id: U64,
    cut: U64,
    keys: U64,
    first_segment: U32,
    blocks: U32,
    /// Segment and offset. An offset of zero means that the stream has no open segment.
    cursors: [[U32; 2]; 2],
    more_reserved: [u8; 824],
    extents: [RawExtent; 128],
}

const _: () = assert!(size_of::<Raw>() == BYTES);

/// A run of segments on one device. Without the feature bit for more, there is exactly one.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RawExtent {
    device_id: U64,
    offset: U64,
    first_segment: U32,
    segment_count: U32,
}

/// The function that turns keys into fingerprints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyHash {
    /// SipHash-1-3 with a random key. Nobody who lacks the key can choose keys that collide.
    #[default]
    Sip13 = 1,
    /// CityHash64, for trusted keys only: keys that collide under it do so under every seed.
    City = 2,
}

/// What the superblock says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Superblock {
    /// Random. It is also the salt of all other checksums.
    pub store_id: u64,
    /// Random.
    pub device_id: u64,
    /// Rises with each change. Of two valid copies, the higher counts.
    pub revision: u64,
    /// The size that the store was formatted with, or has grown to.
    pub capacity_bytes: u64,
    /// The store's dimensions.
    pub geometry: Geometry,
    /// The hash of keys.
    pub hash: KeyHash,
    /// Its random key.
    pub hash_key: [u64; 2],
    /// How many leading bits of a hash the index keeps.
    pub fingerprint_bits: u32,
    /// How many times the store has been opened. Zero means that formatting may be unfinished.
    pub opening: u32,
    /// Whether the store was closed, so that nothing follows the checkpoint.
    pub closed: bool,
    /// Whether a restore or a repair has yet to finish filling the store.
    pub partial: bool,
    /// Where the log ended when the store was last opened.
    pub recovered: Sequence,
    /// That opening's numbers lie above this. Commits between `recovered` and here never count.
    pub floor: Sequence,
    /// How far the log was durable, and the time.
    pub seal: Seal,
    /// The current checkpoint.
    pub checkpoint: Summary,
}

/// Why a device's superblock cannot be used, from the least telling reason to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unusable {
    /// The magic is missing.
    NotAStore,
    /// The checksum fails, or the content makes no sense.
    Damaged,
    /// It needs a later version of the format, or features that this code lacks.
    Newer {
        /// Whether the checksum bears that out.
        verified: bool,
        /// The version.
        version: u32,
        /// The feature bits that a reader must know.
        features: u64,
    },
}

impl Superblock {
    /// The salt of the store's checksums.
    pub fn salt(&self) -> Salt {
        Salt(self.store_id)
    }

    /// Chooses between the copies, and says which of them to overwrite first: the one not chosen.
    pub fn choose(copies: [&[u8]; 2]) -> Result<(Self, usize), Unusable> {
        match copies.map(Self::decode) {
            [Err(newer @ Unusable::Newer { verified: true, .. }), _]
            | [_, Err(newer @ Unusable::Newer { verified: true, .. })] => Err(newer),
            // Formatting writes the first copy first, so that one wins if the stores differ.
            [Ok(first), Ok(second)]
                if first.store_id == second.store_id && second.revision > first.revision =>
            {
                Ok((second, 0))
            }
            [Ok(first), _] => Ok((first, 1)),
            [_, Ok(second)] => Ok((second, 0)),
            [Err(first), Err(second)] => Err(first.max(second)),
        }
    }

    /// Writes a copy into the first [`BYTES`] of `into`.
    pub fn encode(&self, into: &mut [u8]) {
        let Self { geometry, checkpoint, .. } = self;
        let mut raw = Raw {
            magic: MAGIC,
            format_version: FORMAT_VERSION.into(),
            store_id: self.store_id.into(),
            device_id: self.device_id.into(),
            revision: self.revision.into(),
            capacity_bytes: self.capacity_bytes.into(),
            max_keys: geometry.max_keys.into(),
            segment_bytes: geometry.segment_bytes.into(),
            max_segments: geometry.max_segments.into(),
            write_unit_bytes: geometry.write_unit_bytes.into(),
            grain_bytes: geometry.grain_bytes.into(),
            block_bytes: geometry.block_bytes.into(),
            hash: self.hash as u8,
            fingerprint_bits: self.fingerprint_bits as u8,
            closed: self.closed.into(),
            partial: self.partial.into(),
            extent_count: 1,
            hash_key: self.hash_key.map(U64::new),
            opening: self.opening.into(),
            recovered: self.recovered.0.into(),
            floor: self.floor.0.into(),
            durable: self.seal.durable.0.into(),
            time_ms: self.seal.time_ms.into(),
            checkpoint_id: checkpoint.id.0.into(),
            cut: checkpoint.cut.0.into(),
            keys: checkpoint.keys.into(),
            first_segment: checkpoint.first_segment.0.into(),
            blocks: checkpoint.blocks.into(),
            cursors: checkpoint
                .cursors
                .map(Option::unwrap_or_default)
                .map(|at| [at.segment.0.into(), at.offset.into()]),
            ..Raw::new_zeroed()
        };
        raw.extents[0] = RawExtent {
            device_id: self.device_id.into(),
            offset: Geometry::DATA_OFFSET.into(),
            first_segment: U32::ZERO,
            segment_count: geometry.segment_count.into(),
        };
        raw.checksum = checksum(&raw.as_bytes()[CHECKED_FROM..]).into();
        into[..BYTES].copy_from_slice(raw.as_bytes());
    }

    fn decode(bytes: &[u8]) -> Result<Self, Unusable> {
        if !bytes.starts_with(&MAGIC) {
            return Err(Unusable::NotAStore);
        }
        let (raw, _) = Raw::ref_from_prefix(bytes).map_err(|_| Unusable::Damaged)?;
        let verified = raw.checksum.get() == checksum(&raw.as_bytes()[CHECKED_FROM..]);
        let (version, features) = (raw.format_version.get(), raw.required_features.get());
        if version > FORMAT_VERSION || features != 0 {
            return Err(Unusable::Newer { verified, version, features });
        }
        let cursor = |[segment, offset]: [U32; 2]| {
            (offset != 0)
                .then(|| Location { segment: SegmentId(segment.get()), offset: offset.get() })
        };
        let superblock = Self {
            store_id: raw.store_id.get(),
            device_id: raw.device_id.get(),
            revision: raw.revision.get(),
            capacity_bytes: raw.capacity_bytes.get(),
            geometry: Geometry {
                segment_bytes: raw.segment_bytes.get(),
                segment_count: raw.extents[0].segment_count.get(),
                max_segments: raw.max_segments.get(),
                write_unit_bytes: raw.write_unit_bytes.get(),
                grain_bytes: raw.grain_bytes.get(),
                block_bytes: raw.block_bytes.get(),
                max_keys: raw.max_keys.get(),
            },
            hash: match raw.hash {
                1 => KeyHash::Sip13,
                2 => KeyHash::City,
                _ => return Err(Unusable::Damaged),
            },
            hash_key: raw.hash_key.map(U64::get),
            fingerprint_bits: raw.fingerprint_bits.into(),
            opening: raw.opening.get(),
            closed: raw.closed != 0,
            partial: raw.partial != 0,
            recovered: Sequence(raw.recovered.get()),
            floor: Sequence(raw.floor.get()),
            seal: Seal { durable: Sequence(raw.durable.get()), time_ms: raw.time_ms.get() },
            checkpoint: Summary {
                id: Sequence(raw.checkpoint_id.get()),
                cut: Sequence(raw.cut.get()),
                first_segment: SegmentId(raw.first_segment.get()),
                blocks: raw.blocks.get(),
                keys: raw.keys.get(),
                cursors: raw.cursors.map(cursor),
            },
        };
        (verified && raw.extent_count == 1 && superblock.is_sane())
            .then_some(superblock)
            .ok_or(Unusable::Damaged)
    }

    fn is_sane(&self) -> bool {
        let Self { geometry, checkpoint, .. } = self;
        let fits = |at: &Location| {
            at.segment.0 < geometry.segment_count
                && at.offset <= geometry.segment_bytes
                && at.offset.is_multiple_of(geometry.write_unit_bytes)
        };
        let numbers =
            [self.recovered, self.floor, self.seal.durable, checkpoint.id, checkpoint.cut];
        geometry.validate().is_ok()
            && numbers.iter().all(|number| number.0 < 1 << 63)
            && self.revision.max(self.seal.time_ms) < 1 << 63
            && self.recovered <= self.floor
            && geometry.device_bytes() <= self.capacity_bytes
            && (1..=48).contains(&self.fingerprint_bits)
            && checkpoint.keys <= geometry.max_keys.min(self.capacity_bytes / 32)
            && checkpoint.cursors.iter().flatten().all(fits)
    }
}
