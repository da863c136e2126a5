//! The checkpoint format. A checkpoint is a snapshot that spares recovery from replaying the whole
//! log.
//!
//! A checkpoint is a chain of blocks, which fill one segment after another. The blocks hold the
//! catalog, then the usage table's row for each segment, then the entries of the index. The
//! superblock holds a [`Summary`] that leads to the first block.
//!
//! Nothing in the format depends on how the index lays its entries out in memory.

mod entries;

use std::mem::offset_of;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::checksum::{Domain, Salt, correct_by_trial};
use crate::{Geometry, Location, SegmentId, SegmentUsage, Sequence};
pub use entries::{Entry, Packing};

const MAGIC: [u8; 4] = *b"uDCP";
const FORMAT_1_MAGIC: [u8; 4] = *b"uDck";

/// The superblock's description of the current checkpoint. The default describes an empty store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The checkpoint's own sequence number, to which the checksums of its blocks are bound.
    pub id: Sequence,
    /// The checkpoint holds the effect of every commit up to this number. Replay applies the later
    /// commits.
    pub cut: Sequence,
    /// The segment that holds the first block.
    pub first_segment: SegmentId,
    /// The number of blocks.
    pub blocks: u32,
    /// The digest of the blocks. Format 1 has no digest, and leaves this field zero.
    pub digest: Digest,
    /// How many keys there were at the cut.
    pub keys: u64,
    /// Where the next commit of each [lane](crate::Stream::lane) was due at the cut. A lane that is
    /// `None`, or beyond the end of the list, had no open segment.
    pub cursors: Vec<Option<Location>>,
}

/// A second checksum, over all of a checkpoint's blocks. The digest is independent of the blocks'
/// own checksums, so it shows whether [correcting](Block::mend) a block restored what was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(pub u64);

impl Digest {
    /// Adds the used part of the next block to the digest.
    pub fn add(&mut self, block: &[u8]) {
        self.0 = self.0.rotate_left(1) ^ crc_fast::crc64_nvme(block);
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RawBlock {
    checksum: U32,
    magic: [u8; 4],
    next_segment: U32,
    rows: U32,
    /// The length of the packed entries. In format 1, their count.
    entries: U32,
    catalog_bytes: U32,
}

impl RawBlock {
    fn used_bytes(&self) -> usize {
        size_of::<Self>()
            + self.catalog_bytes.get() as usize
            + self.rows.get() as usize * size_of::<RawRow>()
            + self.entry_bytes()
    }

    fn entry_bytes(&self) -> usize {
        let unit = if self.magic == FORMAT_1_MAGIC { entries::FORMAT_1_BYTES } else { 1 };
        self.entries.get() as usize * unit
    }

    fn has_magic(&self) -> bool {
        [MAGIC, FORMAT_1_MAGIC].contains(&self.magic)
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RawRow {
    generation: U64,
    last_commit: U64,
    ordinal: U64,
    earliest_expiry_ms: U64,
    latest_expiry_ms: U64,
    pools: U64,
    cleared: U64,
    live_bytes: U32,
    records: U32,
    wear: U32,
    flags: U32,
}

/// What the usage table takes, with the empty catalog, which is shorter than a row.
pub(crate) fn row_bytes(geometry: &Geometry) -> u64 {
    (u64::from(geometry.segment_count) + 1) * size_of::<RawRow>() as u64
}

/// The most blocks that a checkpoint takes whose catalog and entries have `content_bytes`.
pub(crate) fn blocks_needed(geometry: &Geometry, content_bytes: u64) -> u64 {
    // What a block's end leaves unused is less than a row.
    let overhead = size_of::<RawBlock>() + entries::PREAMBLE_BYTES + size_of::<RawRow>();
    (row_bytes(geometry) + content_bytes)
        .div_ceil(u64::from(geometry.block_bytes) - overhead as u64)
}

/// The part of a checkpoint that is still to be written. The fields are written in order.
#[derive(Clone, Copy, Debug)]
pub struct Content<'a> {
    /// The encoded catalog.
    pub catalog: &'a [u8],
    /// The rows of the usage table.
    pub rows: &'a [SegmentUsage],
    /// The entries of the index, sorted by fingerprint.
    pub entries: &'a [Entry],
    /// How the entries are packed.
    pub packing: Packing,
}

impl Content<'_> {
    /// The least that the content takes when it is encoded. Zero only if nothing is left.
    pub fn least_bytes(&self) -> usize {
        self.catalog.len()
            + self.rows.len() * size_of::<RawRow>()
            + (self.entries.len() as u64 * self.packing.least_bits()).div_ceil(8) as usize
    }
}

/// Fills `block` with as much of the content as fits, and removes that much from the content.
/// `next_segment` is where the chain continues after this block's segment. Returns the number of
/// bytes used.
pub fn encode_block(
    (salt, id, at): (Salt, Sequence, Location),
    next_segment: SegmentId,
    Content { catalog, rows, entries, packing }: &mut Content<'_>,
    block: &mut [u8],
) -> usize {
    let (header, body) =
        RawBlock::mut_from_prefix(block).expect("a block is longer than its header");
    let catalog_bytes = catalog.len().min(body.len());
    let (raw_catalog, body) = body.split_at_mut(catalog_bytes);
    raw_catalog.copy_from_slice(catalog.split_off(..catalog_bytes).expect("counted"));
    let row_count = rows.len().min(body.len() / size_of::<RawRow>());
    let (raw_rows, body) =
        <[RawRow]>::mut_from_prefix_with_elems(body, row_count).expect("counted");
    for (raw, row) in raw_rows.iter_mut().zip(rows.split_off(..row_count).expect("counted")) {
        *raw = RawRow {
            generation: row.generation.0.into(),
            last_commit: row.last_commit.0.into(),
            ordinal: row.ordinal.into(),
            earliest_expiry_ms: row.earliest_expiry_ms.into(),
            latest_expiry_ms: row.latest_expiry_ms.into(),
            pools: row.pools.into(),
            cleared: row.cleared.0.into(),
            live_bytes: row.live_bytes.into(),
            records: row.records.into(),
            wear: row.wear.into(),
            flags: u32::from(row.is_scarred).into(),
        };
    }
    let entry_bytes = if rows.is_empty() { packing.pack(entries, body) } else { 0 };
    *header = RawBlock {
        checksum: U32::ZERO,
        magic: MAGIC,
        next_segment: next_segment.0.into(),
        rows: (row_count as u32).into(),
        entries: (entry_bytes as u32).into(),
        catalog_bytes: (catalog_bytes as u32).into(),
    };
    let used = header.used_bytes();
    salt.bind(Domain::Checkpoint, id, at).stamp(&mut block[..used]);
    block[used..].fill(0);
    used
}

/// A checkpoint block that has passed its checksum.
pub struct Block<'a> {
    /// Where the chain goes on after this block's segment.
    pub next_segment: SegmentId,
    /// The next bytes of the catalog.
    pub catalog: &'a [u8],
    /// The whole block, without its padding.
    pub used: &'a [u8],
    rows: &'a [RawRow],
    entries: &'a [u8],
    is_format_1: bool,
}

impl<'a> Block<'a> {
    /// Reads the block at the start of `bytes`.
    pub fn decode(bytes: &'a [u8], (salt, id, at): (Salt, Sequence, Location)) -> Option<Self> {
        let (header, body) = RawBlock::ref_from_prefix(bytes).ok()?;
        let (catalog, body) = body.split_at_checked(header.catalog_bytes.get() as usize)?;
        let (rows, body) =
            <[RawRow]>::ref_from_prefix_with_elems(body, header.rows.get() as usize).ok()?;
        let entries = body.get(..header.entry_bytes())?;
        let used = &bytes[..header.used_bytes()];
        let next_segment = SegmentId(header.next_segment.get());
        let is_format_1 = header.magic == FORMAT_1_MAGIC;
        (header.has_magic() && salt.bind(Domain::Checkpoint, id, at).verify(used)).then_some(Self {
            next_segment,
            catalog,
            used,
            rows,
            entries,
            is_format_1,
        })
    }

    /// Corrects one flipped bit in the block at the start of `bytes`. Returns whether the block was
    /// unreadable and can now be [decoded](Self::decode).
    ///
    /// One garbled block in 2,000 looks like a block with one flipped bit, so the checkpoint's
    /// [`Digest`] has to confirm the result.
    pub fn mend(bytes: &mut [u8], (salt, id, at): (Salt, Sequence, Location)) -> bool {
        let Ok((header, _)) = RawBlock::ref_from_prefix(bytes) else { return false };
        let used = header.used_bytes();
        let is_valid = |bytes: &[u8]| Block::decode(bytes, (salt, id, at)).is_some();
        // The magic says in what unit the entries are counted.
        let counts = offset_of!(RawBlock, magic)..size_of::<RawBlock>();
        let binding = salt.bind(Domain::Checkpoint, id, at);
        correct_by_trial(bytes, counts, is_valid)
            || bytes.get_mut(..used).is_some_and(|used| binding.mend(used)) && is_valid(bytes)
    }

    /// Whether `bytes` start with the magic of a checkpoint block. The checksum is not verified.
    pub fn is_marked(bytes: &[u8]) -> bool {
        RawBlock::ref_from_prefix(bytes).is_ok_and(|(header, _)| header.has_magic())
    }

    /// The usage table's rows for the next segments.
    pub fn rows(&self) -> impl Iterator<Item = SegmentUsage> {
        self.rows.iter().map(|raw| SegmentUsage {
            generation: Sequence(raw.generation.get()),
            last_commit: Sequence(raw.last_commit.get()),
            ordinal: raw.ordinal.get(),
            earliest_expiry_ms: raw.earliest_expiry_ms.get(),
            latest_expiry_ms: raw.latest_expiry_ms.get(),
            pools: raw.pools.get(),
            cleared: Sequence(raw.cleared.get()),
            live_bytes: raw.live_bytes.get(),
            records: raw.records.get(),
            wear: raw.wear.get(),
            is_scarred: raw.flags.get() & 1 != 0,
        })
    }

    /// Shows `visit` each entry. Returns `None`, perhaps after some entries, if they make no sense
    /// although the block has passed its checksum.
    pub fn visit_entries(&self, visit: impl FnMut(Entry)) -> Option<()> {
        match self.is_format_1 {
            true => entries::read_format_1(self.entries, visit),
            false => entries::unpack(self.entries, visit),
        }
    }
}
