//! Reading headers and keys that fail their checksums.
//!
//! Reading the key of a damaged record must keep giving an error, and writing the key must replace
//! the record. Both need to know whose record it is. Correcting one flipped bit recovers the key.
//! After worse damage, the record is attributed to a key by elimination.

use udepot_log::commit::Commit;
use udepot_log::record::{Header, Record, RecordRef};
use udepot_log::{Address, Location, Sequence};

use super::{Found, Key, Reader, RecordBytes, Stored, Volume};
use crate::Result;
use crate::trace::reached;

pub(crate) const CORRECTED: &str = "one bit was flipped, and its checksum has located it";
pub(crate) const UNREADABLE_RECORD: &str = "the key's record is unreadable; put or delete the key";

/// An index entry whose record is too damaged to say which key it had.
#[derive(Clone, Copy)]
pub(crate) struct Unreadable {
    pub(crate) address: Address,
    /// The generation of the record's segment at the time of the read.
    pub(crate) generation: Sequence,
}

impl Unreadable {
    pub(crate) fn place(self) -> RecordRef {
        RecordRef { address: self.address, footprint: 0 }
    }
}

impl Volume {
    /// The header of the commit at the start of `bytes`, with one flipped bit corrected.
    pub(crate) fn commit_header(&self, bytes: &mut [u8], at: Location) -> Option<Commit> {
        let Self { salt, geometry, .. } = self;
        Commit::decode(bytes, *salt, geometry, at).or_else(|| {
            Commit::mend(bytes, *salt, geometry, at).then_some(())?;
            reached("a flipped bit in a commit's header is corrected", || true);
            tracing::error!("{}; no key is affected", self.damaged(at, CORRECTED));
            Commit::decode(bytes, *salt, geometry, at)
        })
    }

    /// Corrects one flipped bit in a record, to learn its key.
    /// Returns the record, marked as damaged, if it belongs to `key`, and `None` if it belongs to
    /// another key. Fails if the record is beyond correction.
    #[cold]
    pub(super) fn identify(
        &self,
        RecordBytes { mut buffer, start, .. }: RecordBytes,
        (generation, at): (Sequence, Location),
        key: Key<'_>,
    ) -> Result<Option<Found>> {
        Record::mend(&mut buffer[start..], self.salt, generation, at);
        let record = Record::decode(&buffer[start..], self.salt, generation, at)
            .filter(|record| record.header.has_value())
            .ok_or_else(|| self.damaged(at, UNREADABLE_RECORD))?;
        reached("a lookup corrects a flipped bit", || true);
        let is_own = (record.header.pool, record.key) == (key.pool, key.bytes);
        let header = Header { is_damaged: true, ..record.header };
        let stored = Stored { header, place: record.place(&self.geometry, at) };
        Ok(is_own.then_some(Found { stored, buffer, value: 0..0 }))
    }

    /// Finds the entry of `key` by elimination. Succeeds if exactly one record with the key's
    /// fingerprint is beyond correction, and all other such records belong to other keys.
    pub(crate) async fn find_unreadable(
        &self,
        reader: &impl Reader,
        key: Key<'_>,
    ) -> Option<Unreadable> {
        let mut found = None;
        for candidate in self.candidates(key) {
            let address = candidate.address;
            let read = self.read_record(reader, address, usize::MAX).await.ok()?;
            let at = self.geometry.location(address);
            let generation = self.generation_after_read(candidate)?;
            match self.identify(read, (generation, at), key) {
                Ok(None) => {}
                Err(_) if found.is_none() => found = Some(Unreadable { address, generation }),
                _ => return None,
            }
        }
        found
    }
}
