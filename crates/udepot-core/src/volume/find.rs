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
use udepot_log::record::{Header, Kind, MAX_HEADER_BYTES, Record, RecordRef};
use udepot_log::{Address, CHUNK_POOL, Location, Sequence};

use super::{Count, Key, Reader, UNREADABLE_RECORD, Volume};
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
        self.find_as(reader, key, extent, |_| Ok(()), |found| found).await
    }

    /// Like [`find`](Self::find), but `keep` reduces the result first, so that less is copied up
    /// through the callers' futures. `admit` is given the length of each read before it is made, and
    /// can fail the lookup.
    #[inline]
    pub(crate) async fn find_as<T>(
        &self,
        reader: &impl Reader,
        key: Key<'_>,
        mut extent: Extent,
        admit: impl Fn(usize) -> Result<()>,
        keep: impl FnOnce(Found) -> T,
    ) -> Result<Option<T>> {
        'lookup: loop {
            let newest = self.newest_generation.load(SeqCst);
            // An unreadable candidate may be this key's record, so its error is returned unless
            // another candidate matches.
            let mut unreadable = None;
            for address in self.index.get(self.fingerprint(key.hash)) {
                let at = self.geometry.location(Address(address));
                let at_most = match extent {
                    Extent::Head => MAX_HEADER_BYTES + key.bytes.len(),
                    Extent::Whole => usize::MAX,
                };
                admit(self.geometry.span(Address(address), at_most, self.alignment).len())?;
                let cached = self.cached(Address(address));
                let is_cached = cached.is_some();
                let read = match cached {
                    Some(buffer) => Ok((buffer, 0)),
                    None => self.read_record(reader, Address(address), at_most).await,
                };
                let generation = self.generation(at.segment);
                if generation.0 > newest {
                    reached("a segment is reused under a read", || true);
                    continue 'lookup;
                }
                let (buffer, start) = match read {
                    Ok(read) => read,
                    Err(error) => {
                        unreadable = Some(error);
                        continue;
                    }
                };
                match Record::decode(&buffer[start..], self.salt, generation, at) {
                    Some(record) if record.header.kind != Kind::Value => {
                        unreadable = Some(self.damaged(at, UNREADABLE_RECORD));
                    }
                    Some(record) if record.key == key.bytes && record.header.pool == key.pool => {
                        let place = record.place(&self.geometry, at);
                        if let Some(recency) = &self.recency
                            && extent == Extent::Whole
                        {
                            recency.note_read(
                                self.fingerprint(key.hash),
                                at.segment,
                                Sequence(newest),
                            );
                        }
                        // Chunks are not cached: streaming a large value would push out everything
                        // else.
                        if let Some(cache) = &self.cache
                            && !is_cached
                            && extent == Extent::Whole
                            && key.pool != CHUNK_POOL
                            && record.verified_value(&buffer[start..]).is_some()
                        {
                            cache.insert(
                                generation,
                                place.address,
                                &buffer[start..][..record.bytes()],
                            );
                        }
                        let stored = Stored { header: record.header, place };
                        let value = record.value_range();
                        let value = start + value.start..start + value.end;
                        return Ok(Some(keep(Found { stored, buffer, value })));
                    }
                    Some(_) => reached("a read meets another key with its fingerprint", || true),
                    // The record may belong to a longer key, which the short read has cut off.
                    None if extent == Extent::Head => {
                        extent = Extent::Whole;
                        continue 'lookup;
                    }
                    None => match self.identify((buffer, start), (generation, at), key) {
                        Ok(Some(found)) => return Ok(Some(keep(found))),
                        Ok(None) => {}
                        Err(error) => unreadable = Some(error),
                    },
                }
            }
            self.check_index()?;
            return unreadable.map_or(Ok(None), Err);
        }
    }

    /// Starts to load the memory that finding `key` begins with.
    #[inline]
    pub(crate) fn prefetch(&self, key: Key<'_>) {
        let fingerprint = self.fingerprint(key.hash);
        self.index.prefetch(fingerprint);
        self.recency.iter().for_each(|recency| recency.prefetch(fingerprint));
    }

    /// The longest read that finding `key` would take now.
    #[inline]
    pub(crate) fn read_bytes(&self, key: Key<'_>) -> usize {
        let bytes =
            |address| self.geometry.span(Address(address), usize::MAX, self.alignment).len();
        self.index.get(self.fingerprint(key.hash)).into_iter().map(bytes).max().unwrap_or(0)
    }

    #[inline]
    fn cached(&self, address: Address) -> Option<Buffer> {
        let cache = self.cache.as_ref()?;
        let found = cache.get(self.generation(self.geometry.location(address).segment), address)?;
        self.counters.add(Count::CacheHits, 1);
        Some(found)
    }

    /// Reads up to `at_most` bytes of a record. Also returns the record's offset in the buffer.
    #[inline]
    pub(crate) async fn read_record(
        &self,
        reader: &impl Reader,
        address: Address,
        at_most: usize,
    ) -> Result<(Buffer, usize)> {
        let at = self.geometry.location(address);
        let span = self.geometry.span(address, at_most, self.alignment);
        let buffer = self.read(reader, Location { offset: span.start, ..at }, span.len()).await?;
        Ok((buffer, (at.offset - span.start) as usize))
    }
}
