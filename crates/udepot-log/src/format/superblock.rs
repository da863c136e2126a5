//! The superblock: a store's identity, dimensions and devices, and the root of its checkpoint.
//!
//! Each device has two copies. The copies are written and flushed one after the other, so a crash
//! leaves at least one intact.
//!
//! An *opening* is one run of a store, from an open to the close or crash that ends it. The
//! superblock describes the last opening, so that recovery can tell which commits belong to the log
//! and whether a cache may be out of date.

use udepot_types::{Durability, Mode};
use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::checkpoint::{Digest, Summary};
use super::checksum::{Salt, checksum};
use super::seal::Seal;
use super::stamp::{Link, Stamp};
use crate::{Geometry, Location, MAX_DEVICES, Member, Room, SegmentId, Sequence, Spread};

/// Where the copies are on the device.
pub const OFFSETS: [u64; 2] = [0, 128 << 10];
/// The size of a copy, unless the store has more than 12 devices.
pub const BYTES: usize = 4096;
/// The size of a copy with the most devices.
pub const MAX_BYTES: usize = size_of::<Raw>() + MAX_DEVICES * size_of::<RawMember>();
/// The format that this code writes. The code also reads format 1.
pub const FORMAT_VERSION: u32 = 2;
/// The [`Superblock::unserved_since_ms`] of a file that must count as never served. It is the earliest
/// time that is not zero, so a cache's downtime since then exceeds any practical limit.
pub const NEVER_SERVED_MS: u64 = 1;
/// The magic, the checksum and the version keep their places in every format.
const MAGIC: [u8; 8] = *b"uDepotKV";
const CHECKED_FROM: usize = 12;
/// Bounds the keys that a superblock can claim, and so the memory that is set aside for them.
const SHORTEST_RECORD_BYTES: u64 = 16;
/// The modes and, below, the durabilities in the order of their codes. Codes start at 1 for modes
/// and at 0 for durabilities.
const MODES: [Mode; 2] = [Mode::Store, Mode::Cache];
const DURABILITIES: [Durability; 3] = [Durability::Buffer, Durability::Write, Durability::Sync];

fn code_in<T: PartialEq>(all: &[T], wanted: T) -> u8 {
    all.iter().position(|one| *one == wanted).expect("each has a code") as u8
}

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
    salt: U64,
    max_keys: U64,
    segment_bytes: U32,
    max_segments: U32,
    write_unit_bytes: U32,
    grain_bytes: U32,
    block_bytes: U32,
    hash: u8,
    fingerprint_bits: u8,
    closed: u8,
    device_count: u8,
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
    /// The checksum of the bytes beyond the first 4096.
    overflow_checksum: U32,
    padding: [u8; 4],
    lineage: [U64; 2],
    /// This field and all later fields are zero in format 1.
    mode: u8,
    durability: u8,
    more_padding: [u8; 6],
    cache_mark: U64,
    boot_id: U64,
    origin_ms: I64,
    lead_ms: I64,
    unserved_since_ms: U64,
    ceiling: U64,
    digest: U64,
    /// This field and the next four are zero unless the store is a replica.
    replica_state_bytes: U32,
    has_base: U32,
    base_at: [U32; 2],
    base_generation: U64,
    base_stamp: [u8; Stamp::BYTES],
    more_reserved: [u8; 656],
}

/// One device's row. A row for each device follows the header.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RawMember {
    id: U64,
    capacity_bytes: U64,
    zone_bytes: U64,
    reserved: [u8; 8],
    /// For each stream, the segment and offset of its next commit. An offset of zero means that the
    /// stream has no open segment on this device.
    cursors: [[U32; 2]; 2],
    /// The end of the path, padded with zeros.
    name: [u8; 192],
}

const _: () = assert!(size_of::<Raw>() == 1024 && MAX_BYTES == 16 << 10);

impl RawMember {
    fn decode(&self) -> Member {
        let room =
            Room { capacity_bytes: self.capacity_bytes.get(), zone_bytes: self.zone_bytes.get() };
        let name = String::from_utf8_lossy(&self.name).trim_end_matches('\0').to_owned();
        Member { id: self.id.get(), room, name }
    }
}

/// Where a replica's state starts.
fn rows_end(devices: usize) -> usize {
    size_of::<Raw>() + devices * size_of::<RawMember>()
}

/// What a member of a replicated group keeps beside its log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Replica {
    /// The member's identity, vote and group, as bytes that the store does not interpret. They are
    /// never empty.
    pub state: Vec<u8>,
    /// The last entry that the checkpoint holds, without its note.
    pub base: Option<(Stamp, Link)>,
}

/// The function that turns keys into fingerprints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyHash {
    /// SipHash-1-3 with a random key. Nobody who lacks that secret can choose keys that collide.
    #[default]
    Sip13 = 1,
    /// CityHash64, for trusted keys only: keys can be chosen that collide under every seed.
    City = 2,
}

/// The offsets between the store's time and the host's clocks. The next opening uses the offsets to
/// work out how long the store was down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockState {
    /// Identifies the host's boot. Zero is unknown.
    pub boot_id: u64,
    /// The store's time minus the boot clock. This offset stays the same throughout that boot.
    pub origin_ms: i64,
    /// The store's time minus the system clock. This offset changes when the system clock steps.
    pub lead_ms: i64,
}

/// A decoded superblock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Superblock {
    /// A random number that identifies the store. All of the store's devices have the same id here.
    pub store_id: u64,
    /// The salt that binds the checksums of the log, the checkpoint and the seals. The salt changes
    /// when a damaged cache starts again empty.
    pub salt: Salt,
    /// The store's devices. The first device, the *lead*, has the authoritative superblock.
    pub members: Vec<Member>,
    /// The id of the device that this copy is on.
    pub device_id: u64,
    /// Rises with each change. Of two valid copies, the copy with the higher revision wins.
    pub revision: u64,
    /// Whether the file is a store or a cache. `None` means format 1, which does not record a mode.
    pub mode: Option<Mode>,
    /// What the acknowledged writes of the last opening survive.
    pub durability: Durability,
    /// A hash of the last opening's boot and files. If the next opening computes the same hash, the
    /// devices still have the writes that were not flushed. Zero is unknown.
    pub cache_mark: u64,
    /// The store's time at which a cache, or a file that had format 1, was last served, if only
    /// tools have opened the file since. Otherwise zero. See also [`NEVER_SERVED_MS`].
    pub unserved_since_ms: u64,
    /// The offsets between the store's time and the host's clocks.
    pub clock: ClockState,
    /// The store's dimensions.
    pub geometry: Geometry,
    /// The hash function for keys.
    pub hash: KeyHash,
    /// The hash function's random secret.
    pub hash_key: [u64; 2],
    /// How many times the store has been opened. Zero means that formatting may be unfinished.
    pub opening: u32,
    /// The random marks of the last opening and of the opening before it. The marks tell apart
    /// copies of a store that were opened separately.
    pub lineage: [u64; 2],
    /// Whether the store was closed, so that nothing follows the checkpoint.
    pub closed: bool,
    /// Whether a restore or a repair has yet to finish filling the store.
    pub partial: bool,
    /// Where the log ended when the store was last opened.
    pub recovered: Sequence,
    /// The last opening's sequence numbers lie above this number. Commits between `recovered` and
    /// `floor` were lost in a crash, and are never replayed.
    pub floor: Sequence,
    /// The last opening writes no sequence number above this number. `None` if the opening has made
    /// no such promise.
    pub ceiling: Option<Sequence>,
    /// How far the log was durable, and the store's time, when the superblock was written.
    pub seal: Seal,
    /// The current checkpoint.
    pub checkpoint: Summary,
    /// `None` unless the store is a member of a replicated group.
    pub replica: Option<Replica>,
}

/// Why a device's superblock cannot be used. The variants are ordered from the least informative
/// reason to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unusable {
    /// The magic is missing.
    NotAStore,
    /// The checksum fails, or the content makes no sense.
    Damaged,
    /// The superblock needs a later version of the format, or features that this code lacks.
    Newer {
        /// Whether the checksum is valid. If not, damage may have produced the version or the
        /// features.
        verified: bool,
        /// The format version.
        version: u32,
        /// The feature bits that a reader must know.
        features: u64,
    },
}

impl Superblock {
    /// The total capacity of the store's devices.
    pub fn capacity_bytes(&self) -> u64 {
        self.members.iter().map(|member| member.room.capacity_bytes).sum()
    }

    /// The first segment of each device.
    pub fn firsts(&self) -> Vec<SegmentId> {
        let mut next = 0;
        let first = |member: &Member| {
            let end = next + member.room.segments(self.geometry.segment_bytes);
            SegmentId(std::mem::replace(&mut next, end))
        };
        self.members.iter().map(first).collect()
    }

    /// The size of a copy.
    pub fn bytes(&self) -> usize {
        let state_bytes = self.replica.as_ref().map_or(0, |replica| replica.state.len());
        (rows_end(self.members.len()) + state_bytes).next_multiple_of(BYTES)
    }

    /// The longest [state](Replica::state) that fits beside the devices' rows.
    pub fn max_replica_state_bytes(&self) -> usize {
        MAX_BYTES - rows_end(self.members.len())
    }

    /// Chooses the copy to use. Also returns the index of the other copy, which is the copy to
    /// overwrite first.
    pub fn choose(copies: [&[u8]; 2]) -> Result<(Self, usize), Unusable> {
        match copies.map(Self::decode) {
            [Err(newer @ Unusable::Newer { verified: true, .. }), _]
            | [_, Err(newer @ Unusable::Newer { verified: true, .. })] => Err(newer),
            // Formatting writes the first copy first, so the first copy wins if the two belong to
            // different stores.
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

    /// Writes a copy into the first [`bytes`](Self::bytes) of `into`.
    pub fn encode(&self, into: &mut [u8]) {
        let Self { geometry, checkpoint, .. } = self;
        let into = &mut into[..self.bytes()];
        into.fill(0);
        let raw = Raw {
            magic: MAGIC,
            format_version: self.mode.map_or(1, |_| FORMAT_VERSION).into(),
            mode: self.mode.map_or(0, |mode| code_in(&MODES, mode) + 1),
            durability: code_in(&DURABILITIES, self.durability),
            cache_mark: self.cache_mark.into(),
            boot_id: self.clock.boot_id.into(),
            origin_ms: self.clock.origin_ms.into(),
            lead_ms: self.clock.lead_ms.into(),
            unserved_since_ms: self.unserved_since_ms.into(),
            ceiling: self.ceiling.unwrap_or_default().0.into(),
            digest: checkpoint.digest.0.into(),
            store_id: self.store_id.into(),
            device_id: self.device_id.into(),
            revision: self.revision.into(),
            salt: self.salt.0.into(),
            max_keys: geometry.max_keys.into(),
            segment_bytes: geometry.segment_bytes.into(),
            max_segments: geometry.max_segments.into(),
            write_unit_bytes: geometry.write_unit_bytes.into(),
            grain_bytes: geometry.grain_bytes.into(),
            block_bytes: geometry.block_bytes.into(),
            hash: self.hash as u8,
            fingerprint_bits: geometry.fingerprint_bits as u8,
            closed: self.closed.into(),
            partial: self.partial.into(),
            device_count: self.members.len() as u8,
            hash_key: self.hash_key.map(U64::new),
            opening: self.opening.into(),
            lineage: self.lineage.map(U64::new),
            recovered: self.recovered.0.into(),
            floor: self.floor.0.into(),
            durable: self.seal.durable.0.into(),
            time_ms: self.seal.time_ms.into(),
            checkpoint_id: checkpoint.id.0.into(),
            cut: checkpoint.cut.0.into(),
            keys: checkpoint.keys.into(),
            first_segment: checkpoint.first_segment.0.into(),
            blocks: checkpoint.blocks.into(),
            ..Raw::new_zeroed()
        };
        let (header, rest) = Raw::mut_from_prefix(into).expect("measured");
        *header = raw;
        let (rows, rest) =
            <[RawMember]>::mut_from_prefix_with_elems(rest, self.members.len()).expect("measured");
        if let Some(Replica { state, base }) = &self.replica {
            header.replica_state_bytes = (state.len() as u32).into();
            rest[..state.len()].copy_from_slice(state);
            if let Some((stamp, Link { at, generation })) = base {
                (header.has_base, header.base_generation) = (1.into(), generation.0.into());
                header.base_at = [at.segment.0.into(), at.offset.into()];
                header.base_stamp.copy_from_slice(&stamp.encode()[..Stamp::BYTES]);
            }
        }
        let mut cursors = checkpoint.cursors.iter().map(|cursor| cursor.unwrap_or_default());
        for (row, Member { id, room, name }) in rows.iter_mut().zip(&self.members) {
            (row.id, row.capacity_bytes, row.zone_bytes) =
                ((*id).into(), room.capacity_bytes.into(), room.zone_bytes.into());
            for (raw, at) in row.cursors.iter_mut().zip(&mut cursors) {
                *raw = [at.segment.0.into(), at.offset.into()];
            }
            let name = &name.as_bytes()[name.len().saturating_sub(row.name.len())..];
            row.name[..name.len()].copy_from_slice(name);
        }
        let overflow = checksum(&into[BYTES..]);
        Raw::mut_from_prefix(into).expect("measured").0.overflow_checksum = overflow.into();
        let sum = checksum(&into[CHECKED_FROM..BYTES]);
        into[MAGIC.len()..CHECKED_FROM].copy_from_slice(&sum.to_le_bytes());
    }

    /// Reads one copy.
    pub fn decode(bytes: &[u8]) -> Result<Self, Unusable> {
        if !bytes.starts_with(&MAGIC) {
            return Err(Unusable::NotAStore);
        }
        let (raw, rest) = Raw::ref_from_prefix(bytes).map_err(|_| Unusable::Damaged)?;
        let checked = bytes.get(CHECKED_FROM..BYTES).ok_or(Unusable::Damaged)?;
        let verified = raw.checksum.get() == checksum(checked);
        let (version, features) = (raw.format_version.get(), raw.required_features.get());
        if version > FORMAT_VERSION || features != 0 {
            return Err(Unusable::Newer { verified, version, features });
        }
        let count = usize::from(raw.device_count);
        let end = rows_end(count) + raw.replica_state_bytes.get() as usize;
        let overflow = bytes.get(BYTES..end.next_multiple_of(BYTES)).ok_or(Unusable::Damaged)?;
        if !verified || raw.overflow_checksum.get() != checksum(overflow) {
            return Err(Unusable::Damaged);
        }
        let (rows, _) = <[RawMember]>::ref_from_prefix_with_elems(rest, count).expect("measured");
        let members: Vec<_> = rows.iter().map(RawMember::decode).collect();
        let segment_bytes = raw.segment_bytes.get();
        let is_possible = |member: &Member| {
            let Room { capacity_bytes, zone_bytes } = member.room;
            capacity_bytes.max(zone_bytes) <= Geometry::MAX_CAPACITY
                && zone_bytes.is_multiple_of(512)
                && (zone_bytes == 0) == (members[0].room.zone_bytes == 0)
                && member.room.segments(segment_bytes) > 0
        };
        if segment_bytes == 0 || members.is_empty() || !members.iter().all(is_possible) {
            return Err(Unusable::Damaged);
        }
        let counts = members.iter().map(|member| member.room.segments(segment_bytes));
        let (segment_count, is_zoned) =
            (counts.fold(0, u32::saturating_add), members[0].room.zone_bytes != 0);
        let cursor = |[segment, offset]: [U32; 2]| {
            (offset != 0)
                .then(|| Location { segment: SegmentId(segment.get()), offset: offset.get() })
        };
        let base = Stamp::decode(&raw.base_stamp).filter(|_| raw.has_base != 0).map(|stamp| {
            let at = cursor(raw.base_at).unwrap_or_default();
            (stamp, Link { at, generation: Sequence(raw.base_generation.get()) })
        });
        let state = &bytes[rows_end(count)..end];
        let superblock = Self {
            replica: (!state.is_empty()).then(|| Replica { state: state.to_vec(), base }),
            store_id: raw.store_id.get(),
            device_id: raw.device_id.get(),
            revision: raw.revision.get(),
            salt: Salt(raw.salt.get()),
            members,
            mode: match (version, raw.mode) {
                (1, _) => None,
                (_, code) => {
                    Some(*MODES.get(usize::from(code).wrapping_sub(1)).ok_or(Unusable::Damaged)?)
                }
            },
            durability: *DURABILITIES.get(usize::from(raw.durability)).ok_or(Unusable::Damaged)?,
            cache_mark: raw.cache_mark.get(),
            unserved_since_ms: raw.unserved_since_ms.get(),
            clock: ClockState {
                boot_id: raw.boot_id.get(),
                origin_ms: raw.origin_ms.get(),
                lead_ms: raw.lead_ms.get(),
            },
            ceiling: (raw.ceiling != 0).then(|| Sequence(raw.ceiling.get())),
            geometry: Geometry {
                segment_bytes,
                segment_count,
                max_segments: raw.max_segments.get(),
                write_unit_bytes: raw.write_unit_bytes.get(),
                grain_bytes: raw.grain_bytes.get(),
                block_bytes: raw.block_bytes.get(),
                max_keys: raw.max_keys.get(),
                fingerprint_bits: raw.fingerprint_bits.into(),
                spread: Spread { devices: count as u32, is_zoned, retired: 0 },
            },
            hash: match raw.hash {
                1 => KeyHash::Sip13,
                2 => KeyHash::City,
                _ => return Err(Unusable::Damaged),
            },
            hash_key: raw.hash_key.map(U64::get),
            opening: raw.opening.get(),
            lineage: raw.lineage.map(U64::get),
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
                digest: Digest(raw.digest.get()),
                keys: raw.keys.get(),
                cursors: rows.iter().flat_map(|row| row.cursors.map(cursor)).collect(),
            },
        };
        Some(superblock).filter(Self::is_sane).ok_or(Unusable::Damaged)
    }

    fn is_sane(&self) -> bool {
        let Self { geometry, checkpoint, .. } = self;
        let fits = |(lane, at): (usize, &Option<Location>)| {
            let Some(at) = at else { return true };
            at.segment.0 < geometry.segment_count
                && self.firsts().partition_point(|&first| first <= at.segment) == lane / 2 + 1
                && at.offset <= geometry.segment_bytes
                && at.offset.is_multiple_of(geometry.write_unit_bytes)
        };
        let numbers =
            [self.recovered, self.floor, self.seal.durable, checkpoint.id, checkpoint.cut];
        geometry.validate().is_ok()
            && numbers.iter().all(|number| number.0 < 1 << 63)
            && self.revision.max(self.seal.time_ms) < 1 << 63
            && self.ceiling.is_none_or(|ceiling| ceiling.0 < 1 << 63)
            && self.recovered <= self.floor
            && self.bytes() <= MAX_BYTES
            && self.members.iter().any(|member| member.id == self.device_id)
            && checkpoint.keys
                <= geometry.max_keys.min(self.capacity_bytes() / SHORTEST_RECORD_BYTES)
            && checkpoint.cursors.iter().enumerate().all(fits)
    }
}
