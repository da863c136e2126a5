//! The lookup from a key to its record, which takes no lock.
//!
//! The index gives the addresses of all records with the key's fingerprint. The lookup reads each
//! candidate, from the read cache or the device, and compares the key.
//!
//! Nothing pins a segment during the read. The reader checks afterwards that the segment has not
//! been reused since the index lookup, and starts over if it has.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use udepot_io::Buffer;
use udepot_log::record::{Header, MAX_HEADER_BYTES, Record, RecordRef};
use udepot_log::{Address, CHUNK_POOL, Location, Sequence};

use super::{CacheKey, Count, Key, Reader, UNREADABLE_RECORD, Volume};
use crate::Result;
use crate::trace::reached;

/// How much of a record to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// The header and the key.
    Head,
    Whole,
}

/// The header and the reference of a key's record.
#[derive(Clone, Copy)]
pub(crate) struct Stored {
    pub(crate) header: Header,
    pub(crate) place: RecordRef,
}

/// A key's record, and the buffer that it was read into.
pub(crate) struct Found {
    pub(crate) stored: Stored,
    pub(crate) buffer: Buffer,
    /// Where the value is in the buffer, if the whole record was read. The value's checksum is not
    /// yet verified.
    pub(crate) value: Range<usize>,
}

/// A record that the index has under a key's fingerprint.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub(crate) address: Address,
    /// The store's newest generation from before the index lookup.
    newest: Sequence,
}

/// The whole sectors that hold a record.
#[derive(Clone, Copy)]
pub(crate) struct RecordSpan {
    pub(crate) at: Location,
    pub(crate) len: usize,
    /// Where the record starts among them.
    pub(crate) start: usize,
}

/// A candidate's bytes.
pub(crate) struct RecordBytes {
    pub(crate) buffer: Buffer,
    /// Where the record starts in the buffer.
    pub(crate) start: usize,
    /// Whether the read cache is to get the record, if it is sound.
    pub(crate) fills_cache: bool,
}

/// What a candidate has turned out to be.
pub(crate) enum Verdict {
    Own(Found),
    OtherKey,
    NotAValue,
    /// The header or the key fails its checksum, or was not read whole.
    Undecodable(RecordBytes),
}

impl Volume {
    /// Finds the record that the index had for `key` at some moment during the call, whether or not
    /// the record has expired.
    #[inline]
    pub(crate) async fn find(
        &self,
        reader: &impl Reader,
        key: Key<'_>,
        extent: Extent,
    ) -> Result<Option<Found>> {
        self.find_among(reader, key, extent, || Ok(self.candidates(key))).await
    }

    /// As [`find`](Self::find), among what `candidates` gives in place of the index.
    #[inline]
    pub(crate) async fn find_among<I: IntoIterator<Item = Candidate>>(
        &self,
        reader: &impl Reader,
        key: Key<'_>,
        mut extent: Extent,
        candidates: impl Fn() -> Result<I>,
    ) -> Result<Option<Found>> {
        'lookup: loop {
            // An unreadable candidate may be this key's record, so its error is returned unless
            // another candidate matches.
            let mut unreadable = None;
            for candidate in candidates()? {
                let (address, at) = (candidate.address, self.geometry.location(candidate.address));
                let at_most = match extent {
                    Extent::Head => MAX_HEADER_BYTES + key.bytes.len(),
                    Extent::Whole => usize::MAX,
                };
                let read = match self.cached(key, address) {
                    Some(bytes) => Ok(bytes),
                    None => self.read_record(reader, address, at_most).await,
                };
                let Some(generation) = self.generation_after_read(candidate) else {
                    continue 'lookup;
                };
                match read.map(|bytes| self.examine(key, (candidate, generation), bytes, extent)) {
                    Ok(Verdict::Own(found)) => return Ok(Some(found)),
                    Ok(Verdict::OtherKey) => {}
                    Ok(Verdict::NotAValue) => {
                        unreadable = Some(self.damaged(at, UNREADABLE_RECORD));
                    }
                    // The record may belong to a longer key, which the short read has cut off.
                    Ok(Verdict::Undecodable(_)) if extent == Extent::Head => {
                        extent = Extent::Whole;
                        continue 'lookup;
                    }
                    Ok(Verdict::Undecodable(bytes)) => {
                        match self.identify(bytes, (generation, at), key) {
                            Ok(Some(found)) => return Ok(Some(found)),
                            Ok(None) => {}
                            Err(error) => unreadable = Some(error),
                        }
                    }
                    Err(error) => unreadable = Some(error),
                }
            }
            self.check_index()?;
            return unreadable.map_or(Ok(None), Err);
        }
    }

    /// Looks in the index.
    #[inline]
    pub(crate) fn candidates(&self, key: Key<'_>) -> impl Iterator<Item = Candidate> + use<> {
        let newest = Sequence(self.newest_generation.load(SeqCst));
        let addresses = self.index.get(self.fingerprint(key.hash)).into_iter();
        addresses.map(move |address| Candidate { address: Address(address), newest })
    }

    /// The record at `address`, whose segment cannot be reused during this call.
    pub(crate) fn candidate(&self, address: Address) -> Candidate {
        Candidate { address, newest: Sequence(self.newest_generation.load(SeqCst)) }
    }

    /// The generation of a candidate that has been read. `None` if its segment has been reused
    /// since the index lookup, so that the bytes mean nothing.
    #[inline]
    pub(crate) fn generation_after_read(&self, candidate: Candidate) -> Option<Sequence> {
        let generation = self.generation(self.geometry.location(candidate.address).segment);
        if generation > candidate.newest {
            reached("a segment is reused under a read", || true);
            return None;
        }
        Some(generation)
    }

    /// Decodes a candidate. If it is the key's record, and is whole, this notes the read for
    /// eviction and offers the record to the read cache.
    #[inline(always)]
    pub(crate) fn examine(
        &self,
        key: Key<'_>,
        (candidate, generation): (Candidate, Sequence),
        bytes: RecordBytes,
        extent: Extent,
    ) -> Verdict {
        let (at, start) = (self.geometry.location(candidate.address), bytes.start);
        let encoded = &bytes.buffer[start..];
        let record = match Record::decode(encoded, self.salt, generation, at) {
            Some(record) if !record.header.has_value() => return Verdict::NotAValue,
            Some(record) if record.key == key.bytes && record.header.pool == key.pool => record,
            Some(_) => {
                reached("a read meets another key with its fingerprint", || true);
                return Verdict::OtherKey;
            }
            None => return Verdict::Undecodable(bytes),
        };
        let place = record.place(&self.geometry, at);
        if let Some(recency) = &self.recency
            && extent == Extent::Whole
        {
            recency.note_read(self.fingerprint(key.hash), at.segment, candidate.newest);
        }
        // Chunks are not cached: streaming a large value would push out everything else.
        if let Some(cache) = &self.cache
            && bytes.fills_cache
            && extent == Extent::Whole
            && key.pool != CHUNK_POOL
            && record.verified_value(encoded).is_some()
        {
            let name = CacheKey::new(self.fingerprint(key.hash), generation, place.address);
            cache.insert(name, &encoded[..record.bytes()]);
        }
        let (stored, value) = (Stored { header: record.header, place }, record.value_range());
        let value = start + value.start..start + value.end;
        Verdict::Own(Found { stored, buffer: bytes.buffer, value })
    }

    /// Starts to load the memory that finding `key` begins with.
    #[inline]
    pub(crate) fn prefetch(&self, key: Key<'_>) {
        let fingerprint = self.fingerprint(key.hash);
        self.index.prefetch(fingerprint);
        self.cache.iter().for_each(|cache| cache.prefetch(fingerprint));
        self.recency.iter().for_each(|recency| recency.prefetch(fingerprint));
    }

    /// The longest read that finding `key` would take now.
    #[inline]
    pub(crate) fn read_bytes(&self, key: Key<'_>) -> usize {
        let bytes = |candidate: Candidate| self.record_span(candidate.address, usize::MAX).len;
        self.candidates(key).map(bytes).max().unwrap_or(0)
    }

    #[inline]
    pub(crate) fn cached(&self, key: Key<'_>, address: Address) -> Option<RecordBytes> {
        let cache = self.cache.as_ref()?;
        let generation = self.generation(self.geometry.location(address).segment);
        let buffer = cache.get(CacheKey::new(self.fingerprint(key.hash), generation, address))?;
        self.counters.add(Count::CacheHits, 1);
        Some(RecordBytes { buffer, start: 0, fills_cache: false })
    }

    /// The read that holds up to `at_most` bytes of a record.
    #[inline]
    pub(crate) fn record_span(&self, address: Address, at_most: usize) -> RecordSpan {
        let record = self.geometry.location(address);
        let span = self.geometry.span(address, at_most, self.alignment);
        let (at, start) = (Location { offset: span.start, ..record }, record.offset - span.start);
        RecordSpan { at, len: span.len(), start: start as usize }
    }

    /// Reads up to `at_most` bytes of a record.
    #[inline]
    pub(crate) async fn read_record(
        &self,
        reader: &impl Reader,
        address: Address,
        at_most: usize,
    ) -> Result<RecordBytes> {
        let RecordSpan { at, len, start } = self.record_span(address, at_most);
        Ok(RecordBytes { buffer: self.read(reader, at, len).await?, start, fills_cache: true })
    }
}
