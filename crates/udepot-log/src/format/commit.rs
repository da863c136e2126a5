//! The headers of commits and of log segments.
//!
//! A log segment is a header followed by commits. A commit is a header followed by records, padded
//! to the write unit. Each commit names its predecessor, whichever stream or device that went to,
//! so the log is one chain.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::checksum::{Domain, Salt};
use crate::{Geometry, Location, SegmentId, Sequence, Stream};

pub(crate) const HEADER_BYTES: usize = size_of::<RawCommit>();
/// The longest commit. The limit bounds what recovery holds in memory.
pub const MAX_COMMIT_BYTES: usize = 8 << 20;
const COMMIT_MAGIC: [u8; 3] = *b"uDc";
const SEGMENT_MAGIC: [u8; 4] = *b"uDsg";

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RawCommit {
    checksum: U32,
    magic: [u8; 3],
    lane: u8,
    bytes: U32,
    opening: U32,
    generation: U64,
    sequence: U64,
    last: U64,
    previous: U64,
    durable: U64,
    time_ms: U64,
}

/// The header of a commit. A commit is a group of records that are written together, and that take
/// effect together or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Commit {
    /// Where the commit starts.
    pub at: Location,
    /// The stream that wrote the commit.
    pub stream: Stream,
    /// The index of the commit's device among the store's devices.
    pub device: usize,
    /// The commit's length, with this header and without the padding to the write unit.
    pub bytes: u32,
    /// How many times the store had been opened.
    pub opening: u32,
    /// The segment's generation.
    pub generation: Sequence,
    /// The commit's own sequence number. Its records take the numbers that follow.
    pub sequence: Sequence,
    /// The number of the commit's last record.
    pub last: Sequence,
    /// The `last` of the preceding commit in the log.
    pub previous: Sequence,
    /// How far the log was durable when this commit was written. A fault at or before that number
    /// is damage, not a torn write.
    pub durable: Sequence,
    /// The store's time, in milliseconds since 1970.
    pub time_ms: u64,
}

impl Commit {
    /// Whether this is its segment's first commit.
    pub fn opens_segment(&self) -> bool {
        self.generation == self.sequence
    }

    /// The number of the commit's [lane](Stream::lane).
    pub fn lane(&self) -> usize {
        self.stream.lane(self.device)
    }

    /// Where the lane's next commit starts, if that commit fits in the segment.
    pub fn end(&self, geometry: &Geometry) -> Location {
        self.at.plus(geometry.to_units(self.bytes as usize))
    }

    /// Writes the header at the start of `into`.
    pub fn encode(&self, salt: Salt, into: &mut [u8]) {
        let raw = RawCommit {
            checksum: U32::ZERO,
            magic: COMMIT_MAGIC,
            lane: self.lane() as u8,
            bytes: self.bytes.into(),
            opening: self.opening.into(),
            generation: self.generation.0.into(),
            sequence: self.sequence.0.into(),
            last: self.last.0.into(),
            previous: self.previous.0.into(),
            durable: self.durable.0.into(),
            time_ms: self.time_ms.into(),
        };
        into[..HEADER_BYTES].copy_from_slice(raw.as_bytes());
        salt.bind(Domain::Commit, Sequence(0), self.at).stamp(&mut into[..HEADER_BYTES]);
    }

    /// Corrects one flipped bit in the header at the start of `bytes`. Returns whether the header
    /// was unreadable and can now be [decoded](Self::decode). Otherwise `bytes` are unchanged.
    pub fn mend(bytes: &mut [u8], salt: Salt, geometry: &Geometry, at: Location) -> bool {
        let Some(header) = bytes.first_chunk_mut::<HEADER_BYTES>() else { return false };
        let wrong_bits = header[4..].iter().zip(COMMIT_MAGIC).map(|(a, b)| (a ^ b).count_ones());
        let mut mended = *header;
        let is_mended = wrong_bits.sum::<u32>() <= 1
            && salt.bind(Domain::Commit, Sequence(0), at).mend(&mut mended)
            && Self::decode(&mended, salt, geometry, at).is_some();
        if is_mended {
            *header = mended;
        }
        is_mended
    }

    /// Reads the header at the start of `bytes`. The header may be left from an earlier use of the
    /// segment, so the caller must check its generation.
    pub fn decode(bytes: &[u8], salt: Salt, geometry: &Geometry, at: Location) -> Option<Self> {
        let (raw, _) = RawCommit::ref_from_prefix(bytes).ok()?;
        if raw.magic != COMMIT_MAGIC
            || !salt.bind(Domain::Commit, Sequence(0), at).verify(raw.as_bytes())
        {
            return None;
        }
        let commit = Self {
            at,
            stream: [Stream::Hot, Stream::Cold][usize::from(raw.lane % 2)],
            device: Some(usize::from(raw.lane / 2))
                .filter(|&device| device < geometry.spread.devices as usize)?,
            bytes: raw.bytes.get(),
            opening: raw.opening.get(),
            generation: Sequence(raw.generation.get()),
            sequence: Sequence(raw.sequence.get()),
            last: Sequence(raw.last.get()),
            previous: Sequence(raw.previous.get()),
            durable: Sequence(raw.durable.get()),
            time_ms: raw.time_ms.get(),
        };
        let room = ((geometry.segment_bytes - at.offset) as usize).min(MAX_COMMIT_BYTES);
        let fits = (geometry.commit_header_bytes()..=room).contains(&(commit.bytes as usize));
        (fits && commit.previous < commit.sequence && commit.sequence <= commit.last)
            .then_some(commit)
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RawSegment {
    checksum: U32,
    magic: [u8; 4],
    generation: U64,
}

/// Writes a segment's header at the start of `into`. The header repeats the first commit's
/// generation in a separate write, so that no single fault hides a segment from recovery.
pub fn encode_segment_header(
    salt: Salt,
    segment: SegmentId,
    generation: Sequence,
    into: &mut [u8],
) {
    let raw =
        RawSegment { checksum: U32::ZERO, magic: SEGMENT_MAGIC, generation: generation.0.into() };
    let into = &mut into[..size_of::<RawSegment>()];
    into.copy_from_slice(raw.as_bytes());
    salt.bind(Domain::Segment, Sequence(0), Location { segment, offset: 0 }).stamp(into);
}

/// The generation in the segment header at the start of `bytes`.
pub fn decode_segment_header(bytes: &[u8], salt: Salt, segment: SegmentId) -> Option<Sequence> {
    let (raw, _) = RawSegment::ref_from_prefix(bytes).ok()?;
    let binding = salt.bind(Domain::Segment, Sequence(0), Location { segment, offset: 0 });
    (raw.magic == SEGMENT_MAGIC && binding.verify(raw.as_bytes()))
        .then(|| Sequence(raw.generation.get()))
}
