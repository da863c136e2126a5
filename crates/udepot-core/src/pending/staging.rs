//! Staging buffers, which hold records from their first poll until they are written.
//!
//! A write must go ahead even if its future is dropped, so its value is copied at the first poll.
//! The copy goes to where the value will lie in its commit: a staging buffer starts with room for
//! a commit's header, and each value has room before it for the record's header and key. If a
//! commit turns out to be exactly one buffer's records, that buffer goes to the device as it is.
//! Otherwise the commit's pieces are copied together, outside any shared lock.

use std::ops::Range;
use std::sync::{Arc, Weak};

use udepot_io::Buffer;
use udepot_log::Geometry;
use udepot_log::commit::Commit;
use udepot_log::record::Record;

use crate::sync::SpinLock;
use crate::trace::{count_recopied, reached};
use crate::volume::Volume;

/// Buffers up to this size come from a cache of the thread's own.
const SMALLEST_BUFFER_BYTES: usize = 16 << 10;

enum Bytes {
    Writable(Buffer),
    /// The buffer has become a commit. Readers may still copy values out of it.
    Frozen(Arc<Buffer>),
}

struct StagingBuffer {
    bytes: Bytes,
    used: usize,
    takes_more: bool,
}

impl StagingBuffer {
    fn new(capacity: usize, used: usize) -> Arc<SpinLock<Self>> {
        let bytes = Bytes::Writable(Buffer::new(capacity));
        Arc::new(SpinLock::new(Self { bytes, used, takes_more: true }))
    }

    fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Writable(buffer) => buffer,
            Bytes::Frozen(buffer) => buffer,
        }
    }

    #[inline]
    fn bytes_mut(&mut self) -> &mut Buffer {
        let Bytes::Writable(buffer) = &mut self.bytes else {
            unreachable!("a buffer is frozen only when all of its records are complete")
        };
        buffer
    }

    /// Adds a record of `bytes`, with `value` at `value_start` and zeros after it.
    #[inline]
    fn push(&mut self, bytes: usize, value_start: usize, value: &[u8]) -> Range<u32> {
        let range = self.used..self.used + bytes;
        let (into, padding) =
            self.bytes_mut()[range.clone()][value_start..].split_at_mut(value.len());
        into.copy_from_slice(value);
        padding.fill(0);
        self.used = range.end;
        range.start as u32..range.end as u32
    }
}

/// One record in a staging buffer, or several that follow one another.
#[derive(Clone)]
pub(crate) struct Staged {
    buffer: Arc<SpinLock<StagingBuffer>>,
    range: Range<u32>,
    /// Where the first record's value starts, from the record's start.
    value_start: u32,
    starts_commit: bool,
}

impl Staged {
    /// Stages `record` in a buffer of its own.
    pub(crate) fn alone(geometry: &Geometry, record: &Record<'_>, value: &[u8]) -> Self {
        let (bytes, value_start) = (geometry.to_grains(record.bytes()), record.value_range().start);
        let buffer = StagingBuffer::new(bytes, 0);
        let range = buffer.lock().push(bytes, value_start, value);
        Self { buffer, range, value_start: value_start as u32, starts_commit: false }
    }

    /// Has `encode` write complete records of `bytes` into a buffer that can be a commit as it is.
    pub(crate) fn whole_commit(
        geometry: &Geometry,
        bytes: usize,
        encode: impl FnOnce(&mut [u8]),
    ) -> Self {
        let start = geometry.commit_header_bytes();
        let end = start + bytes;
        let buffer = StagingBuffer::new(geometry.to_units(end), end);
        encode(&mut buffer.lock().bytes_mut()[start..end]);
        Self { buffer, range: start as u32..end as u32, value_start: 0, starts_commit: true }
    }

    /// Whether the record is the first of a buffer that a stream of writes will probably fill. A
    /// commit that starts with it can then be written without another copy.
    #[inline]
    pub(crate) fn starts_commit(&self) -> bool {
        self.starts_commit
    }

    /// Has later records go to another buffer, unless this one would be left mostly empty.
    pub(crate) fn end_buffer(&self) {
        let mut buffer = self.buffer.lock();
        buffer.takes_more &= buffer.used < buffer.bytes().len() / 4;
    }

    /// Shows `read` the staged value, which has `bytes` bytes.
    pub(crate) fn with_value<T>(&self, bytes: u32, read: impl FnOnce(&[u8]) -> T) -> T {
        let start = (self.range.start + self.value_start) as usize;
        read(&self.buffer.lock().bytes()[start..][..bytes as usize])
    }

    /// Appends the bytes of records that are complete to `into`.
    pub(crate) fn copy_to(&self, into: &mut Vec<u8>) {
        into.extend(
            &self.buffer.lock().bytes()[self.range.start as usize..self.range.end as usize],
        );
    }

    /// Has `encode` write the header and key of `record` before the value. If the header has not
    /// the length that was expected when the value was staged, the value is copied again first.
    #[inline]
    pub(crate) fn complete(
        &mut self,
        geometry: &Geometry,
        record: &Record<'_>,
        encode: impl FnOnce(&mut [u8]),
    ) {
        if record.value_range().start != self.value_start as usize {
            reached("a value was staged for a header of another length", || true);
            count_recopied(record.header.value_bytes as usize);
            let restage = |value: &[u8]| Self::alone(geometry, record, value);
            *self = self.with_value(record.header.value_bytes, restage);
        }
        encode(
            &mut self.buffer.lock().bytes_mut()[self.range.start as usize..self.range.end as usize],
        );
    }

    /// Takes in `next` if that follows directly in the same buffer. Returns whether it does.
    #[inline]
    pub(crate) fn extend(&mut self, next: &Self) -> bool {
        let follows = Arc::ptr_eq(&self.buffer, &next.buffer) && self.range.end == next.range.start;
        if follows {
            self.range.end = next.range.end;
        }
        follows
    }
}

/// Puts one thread's values into staging buffers.
pub(crate) struct Stager {
    /// The records keep the buffer alive, so an idle thread holds no memory.
    open: Weak<SpinLock<StagingBuffer>>,
    capacity: usize,
    used: usize,
}

impl Stager {
    /// A stager whose first buffer holds about `expected_bytes`.
    pub(crate) fn new(expected_bytes: usize) -> Self {
        Self { open: Weak::new(), capacity: 0, used: expected_bytes }
    }

    /// Copies `value` to where it lies in `record`, whose header is as it is expected to be.
    #[inline]
    pub(crate) fn stage(
        &mut self,
        geometry: &Geometry,
        record: &Record<'_>,
        value: &[u8],
    ) -> Staged {
        let (bytes, value_start) = (geometry.to_grains(record.bytes()), record.value_range().start);
        let staged = |buffer, range, starts_commit| Staged {
            buffer,
            range,
            value_start: value_start as u32,
            starts_commit,
        };
        let mut is_full = false;
        if let Some(buffer) = self.open.upgrade() {
            let mut open = buffer.lock();
            is_full = open.takes_more && open.used + bytes > self.capacity;
            if open.takes_more && !is_full {
                let range = open.push(bytes, value_start, value);
                self.used = open.used;
                drop(open);
                return staged(buffer, range, false);
            }
        }
        let buffer = self.open_next(geometry, bytes, is_full);
        let range = buffer.lock().push(bytes, value_start, value);
        self.used = range.end as usize;
        staged(buffer, range, is_full && self.capacity >= geometry.group_bytes())
    }

    /// The next buffer is sized for the thread's recent bursts, so that one burst fits one buffer.
    #[cold]
    fn open_next(
        &mut self,
        geometry: &Geometry,
        record_bytes: usize,
        was_full: bool,
    ) -> Arc<SpinLock<StagingBuffer>> {
        let wanted = match was_full {
            true => 4 * self.capacity,
            false => (self.used + self.used / 2).max(self.capacity / 2),
        };
        let usual = wanted.max(SMALLEST_BUFFER_BYTES).next_power_of_two();
        let least = geometry.to_units(geometry.commit_header_bytes() + record_bytes);
        self.capacity = usual.min(geometry.group_bytes()).max(least);
        let buffer = StagingBuffer::new(self.capacity, geometry.commit_header_bytes());
        self.open = Arc::downgrade(&buffer);
        buffer
    }
}

/// The bytes of `commit`, whose records are `pieces`, padded to the write unit.
pub(crate) fn assemble<'a>(
    volume: &Volume,
    commit: &Commit,
    pieces: impl Iterator<Item = &'a Staged> + Clone,
) -> Arc<Buffer> {
    let geometry = &volume.geometry;
    let (start, end) = (geometry.commit_header_bytes(), commit.bytes as usize);
    let finish = |mut buffer: Buffer| {
        buffer.truncate(geometry.to_units(end));
        buffer[..start].fill(0);
        buffer[end..].fill(0);
        commit.encode(volume.salt, &mut buffer);
        Arc::new(buffer)
    };
    let mut rest = pieces.clone();
    let mut whole = rest.next().expect("a commit has a record").clone();
    if rest.all(|next| whole.extend(next)) && whole.range == (start as u32..end as u32) {
        let mut staging = whole.buffer.lock();
        if staging.used == end && staging.bytes().len() >= geometry.to_units(end) {
            reached("a staging buffer is written as it is", || true);
            // An empty buffer stands in for the bytes while they move.
            let frozen = finish(std::mem::replace(staging.bytes_mut(), Buffer::new(0)));
            (staging.bytes, staging.takes_more) = (Bytes::Frozen(frozen.clone()), false);
            return frozen;
        }
    }
    reached("a commit is copied together from pieces", || true);
    count_recopied(end - start);
    let (mut buffer, mut filled) = (Buffer::new(geometry.to_units(end)), start);
    for Staged { buffer: source, range, .. } in pieces {
        let mut source = source.lock();
        let bytes = &source.bytes()[range.start as usize..range.end as usize];
        buffer[filled..][..bytes.len()].copy_from_slice(bytes);
        filled += bytes.len();
        // The thread's next records then start a buffer, which can be a commit by itself.
        source.takes_more = false;
    }
    assert_eq!(filled, end, "a commit's pieces do not fill its reservation");
    finish(buffer)
}
