//! Large values, which do not fit one record.
//!
//! A large value is cut into *chunks*, and each chunk is an ordinary record in a hidden pool. The
//! *head*, a record under the user's key, is written last. The head holds a [`Large`], from which
//! the keys of the chunks follow.

use std::num::NonZeroU64;
use std::ops::Range;

use super::take;

/// The longest value.
pub const MAX_LARGE_BYTES: u64 = 1 << 32;

/// A head's description of its chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Large {
    /// A sequence number that identifies the value. The key of each chunk contains this id.
    pub id: NonZeroU64,
    /// The value's length less one.
    pub last_byte: u32,
    /// The length of every chunk but the last. Never zero.
    pub chunk_bytes: u32,
}

impl Large {
    pub(super) const BYTES: usize = 16;

    /// The value's length.
    pub fn bytes(self) -> u64 {
        u64::from(self.last_byte) + 1
    }

    /// How many chunks the value has.
    pub fn chunks(self) -> u32 {
        (self.last_byte / self.chunk_bytes).saturating_add(1)
    }

    /// The chunk with this number, counting from zero.
    pub fn chunk(self, number: u32) -> Chunk {
        Chunk { id: self.id, number }
    }

    /// The range of the value's bytes that a chunk holds.
    pub fn span(self, number: u32) -> Range<u64> {
        let start = u64::from(number) * u64::from(self.chunk_bytes);
        start..self.bytes().min(start + u64::from(self.chunk_bytes))
    }

    /// The numbers of the chunks that hold any of `bytes`. The range must lie within the value.
    pub fn covering(self, bytes: &Range<u64>) -> Range<u32> {
        let each = u64::from(self.chunk_bytes);
        if bytes.is_empty() {
            return 0..0;
        }
        (bytes.start / each) as u32..bytes.end.div_ceil(each) as u32
    }

    pub(super) fn encode(self) -> [u8; Self::BYTES] {
        let sizes = u128::from(self.last_byte) | u128::from(self.chunk_bytes) << 32;
        (u128::from(self.id.get()) | sizes << 64).to_le_bytes()
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let id = NonZeroU64::new(u64::from_le_bytes(take(bytes)?))?;
        let (last_byte, chunk_bytes) = (take(bytes)?, u32::from_le_bytes(take(bytes)?));
        let large = Self { id, last_byte: u32::from_le_bytes(last_byte), chunk_bytes };
        (chunk_bytes != 0).then_some(large)
    }
}

/// Identifies one chunk of a large value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// The [id](Large::id) of the large value.
    pub id: NonZeroU64,
    /// The chunk's position in the value, counting from zero.
    pub number: u32,
}

impl Chunk {
    /// The key of the chunk's record, in [`CHUNK_POOL`](crate::CHUNK_POOL).
    pub fn key(self) -> [u8; 12] {
        let packed = u128::from(self.id.get()) | u128::from(self.number) << 64;
        *packed.to_le_bytes().first_chunk().expect("12 of 16 bytes")
    }

    /// Splits a chunk's key off the start of `bytes`.
    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let id = NonZeroU64::new(u64::from_le_bytes(take(bytes)?))?;
        Some(Self { id, number: u32::from_le_bytes(take(bytes)?) })
    }
}
