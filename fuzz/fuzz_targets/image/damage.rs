//! What the input does to an image, and what the guarantees then excuse.

use std::ops::Range;

use arbitrary::Arbitrary;
use udepot_log::commit::Commit;
use udepot_log::seal::{self, Seal};
use udepot_log::{Geometry, checksum, superblock};

use crate::specimen::Specimen;
use udepot_fuzz::host::SECTOR_BYTES;

const SEAL_BYTES: usize = 24;
const SEGMENT_HEADER_BYTES: usize = 16;
const COMMIT_HEADER_BYTES: usize = 64;

/// A sector. The few that decide the most have choices of their own.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Sector {
    Any(u16),
    Written(u16),
    Superblock(bool),
    Seal(bool),
    /// Where a commit starts, counted back from the end of the log.
    Tail(u8),
}

#[derive(Arbitrary, Debug)]
pub enum Damage {
    Flip { sector: Sector, byte: u16, mask: u8 },
    FlipBit { sector: Sector, byte: u16, bit: u8 },
    Zero { first: Sector, more: u8 },
    Swap(Sector, Sector),
    Copy { from: Sector, to: Sector, more: u8 },
}

/// A change to a field of the superblock, whose checksum is then mended.
#[derive(Arbitrary, Debug)]
pub struct Edit {
    field: u8,
    change: Change,
    /// Otherwise the second copy stays as it was.
    in_both_copies: bool,
}

#[derive(Arbitrary, Debug)]
enum Change {
    Set(u64),
    Small(i8),
    Add(i8),
    Rotate(u8),
}

impl Sector {
    fn offset(self, specimen: &Specimen) -> usize {
        let Specimen { image, written_sectors: written, tail, .. } = specimen;
        match self {
            Self::Any(n) => usize::from(n) * SECTOR_BYTES % image.len(),
            Self::Written(n) => written[usize::from(n) % written.len()] * SECTOR_BYTES,
            Self::Superblock(copy) => superblock::OFFSETS[usize::from(copy)] as usize,
            Self::Seal(slot) => seal::OFFSETS[usize::from(slot)] as usize,
            Self::Tail(n) => match tail.iter().rev().cycle().nth(n.into()) {
                Some(commit) => specimen.extent(commit).start,
                None => Self::Written(n.into()).offset(specimen),
            },
        }
    }

    /// This sector and up to seven more.
    fn run(self, more: u8, specimen: &Specimen) -> Range<usize> {
        let start = self.offset(specimen);
        start..specimen.image.len().min(start + (1 + usize::from(more % 8)) * SECTOR_BYTES)
    }
}

impl Damage {
    pub fn apply(&self, specimen: &Specimen, image: &mut [u8]) {
        match *self {
            Self::Flip { sector, byte, mask } => {
                image[sector.offset(specimen) + usize::from(byte) % SECTOR_BYTES] ^= mask;
            }
            Self::FlipBit { sector, byte, bit } => {
                Self::Flip { sector, byte, mask: 1 << (bit % 8) }.apply(specimen, image);
            }
            Self::Zero { first, more } => image[first.run(more, specimen)].fill(0),
            Self::Swap(first, second) => {
                let (first, second) = (first.run(0, specimen), second.run(0, specimen));
                first.zip(second).for_each(|(first, second)| image.swap(first, second));
            }
            Self::Copy { from, to, more } => {
                let (from, to) = (from.run(more, specimen), to.run(more, specimen));
                image.copy_within(from.start..from.start + from.len().min(to.len()), to.start);
            }
        }
    }
}

impl Edit {
    /// The places of the fields are those of `docs/format.md`.
    fn field(&self) -> Range<usize> {
        // Each of these ends where the next starts.
        const HEAD: [usize; 45] = [
            12, 16, 24, 32, 40, 48, 56, 64, 72, 76, 80, 84, 88, 92, 93, 94, 95, 96, 104, 112, 116,
            120, 128, 136, 144, 152, 160, 168, 176, 180, 184, 188, 192, 200, 208, 209, 210, 216,
            224, 232, 240, 248, 256, 264, 272,
        ];
        const REST: [Range<usize>; 8] = [
            1024..1032,
            1032..1040,
            1040..1048,
            1056..1060,
            1060..1064,
            1064..1068,
            1068..1072,
            1072..1080,
        ];
        let fields = HEAD.windows(2).map(|pair| pair[0]..pair[1]).chain(REST);
        fields.cycle().nth(self.field.into()).expect("it cycles")
    }

    pub fn apply(&self, image: &mut [u8]) {
        for &offset in &superblock::OFFSETS[..1 + usize::from(self.in_both_copies)] {
            let copy = &mut image[offset as usize..][..superblock::BYTES];
            let field = &mut copy[self.field()];
            let old = field.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            let new = match self.change {
                Change::Set(new) => new,
                Change::Small(new) => i64::from(new) as u64,
                Change::Add(step) => old.wrapping_add_signed(step.into()),
                Change::Rotate(bits) => old.rotate_left(bits.into()),
            };
            field.copy_from_slice(&new.to_le_bytes()[..field.len()]);
            let sum = checksum(&copy[12..]);
            copy[8..12].copy_from_slice(&sum.to_le_bytes());
        }
    }
}

/// Whether the segments and one copy of the superblock are as they were, so that nothing may fail.
pub fn is_harmless(specimen: &Specimen, image: &[u8]) -> bool {
    let is_whole = |range: Range<usize>| image[range.clone()] == specimen.image[range];
    is_whole(Geometry::DATA_OFFSET as usize..image.len())
        && superblock::OFFSETS
            .into_iter()
            .any(|offset| is_whole(offset as usize..offset as usize + superblock::BYTES))
}

/// Whether one bit is flipped, which must not stop an opening or cost a repair anything.
pub fn is_one_bit(specimen: &Specimen, image: &[u8]) -> bool {
    image.iter().zip(&specimen.image).map(|(new, old)| (new ^ old).count_ones()).sum::<u32>() == 1
}

/// The number from which writes may be dropped: that of the first damaged commit which no whole
/// commit header, seal or superblock says was durable. Commits say nothing in a segment that has
/// lost both its header and its first commit's.
pub fn droppable(specimen: &Specimen, image: &[u8]) -> u64 {
    let Specimen { superblock, tail, .. } = specimen;
    let is_whole = |range: Range<usize>| image[range.clone()] == specimen.image[range];
    let seals = seal::OFFSETS
        .into_iter()
        .map(|offset| offset as usize)
        .filter(|&start| is_whole(start..start + SEAL_BYTES))
        .filter_map(|start| Seal::decode(&image[start..], superblock.salt));
    let has_header = |commit: &Commit| {
        let start = superblock.geometry.device_offset(commit.at) as usize;
        is_whole(start..start + COMMIT_HEADER_BYTES)
    };
    let hides_segment = |first: &Commit| {
        let start = specimen.extent(first).start;
        first.opens_segment()
            && !has_header(first)
            && !is_whole(start..start + SEGMENT_HEADER_BYTES)
    };
    let hidden: Vec<_> =
        tail.iter().filter(|first| hides_segment(first)).map(|first| first.generation).collect();
    let commits =
        tail.iter().filter(|commit| has_header(commit) && !hidden.contains(&commit.generation));
    let claims = seals.map(|seal| seal.durable).chain(commits.map(|commit| commit.durable));
    let proven = claims.fold(superblock.seal.durable, Ord::max);
    let torn =
        tail.iter().find(|&commit| commit.last > proven && !is_whole(specimen.extent(commit)));
    torn.map_or(u64::MAX, |commit| commit.sequence.0)
}
