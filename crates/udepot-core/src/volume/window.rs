//! Reading a segment from front to back, in a few large reads.
//!
//! A [`Window`] buffers the part of a segment that was read last, and decodes commits and records
//! from the buffer. Recovery and the cleaner read the log this way.

use udepot_io::{Buffer, Driver};
use udepot_log::commit::Commit;
use udepot_log::record::{Kind, Record};
use udepot_log::{Location, Sequence};

use super::Volume;
use crate::Result;

/// The least number of blocks that a read fetches, short of the segment's end.
const READ_AHEAD_BLOCKS: usize = 4;

/// A read-ahead buffer over one segment at a time.
pub(crate) struct Window<'a> {
    volume: &'a Volume,
    driver: &'a Driver,
    at: Location,
    buffer: Buffer,
    /// The window reads beyond this offset only for bytes that are asked for.
    end: u32,
}

impl<'a> Window<'a> {
    pub(crate) fn new(volume: &'a Volume, driver: &'a Driver) -> Self {
        Self { volume, driver, at: Location::default(), buffer: Buffer::new(0), end: u32::MAX }
    }

    /// Stops reading ahead at the offset `end`, which is on a write unit.
    pub(crate) fn until(self, end: u32) -> Self {
        Self { end, ..self }
    }

    /// The `len` bytes at `at`. `at` must be aligned to the write unit, and the bytes must lie
    /// within the segment. A caller's corrections to the bytes last until the window moves.
    pub(crate) async fn bytes(&mut self, at: Location, len: usize) -> Result<&mut [u8]> {
        let geometry = &self.volume.geometry;
        let held = at.segment == self.at.segment
            && at.offset >= self.at.offset
            && (at.offset - self.at.offset) as usize + len <= self.buffer.len();
        if !held {
            let ahead = (READ_AHEAD_BLOCKS * geometry.block_bytes as usize)
                .min(self.end.saturating_sub(at.offset) as usize);
            let wanted = geometry.to_units(len).max(ahead);
            let wanted = wanted.min((geometry.segment_bytes - at.offset) as usize);
            self.buffer = self.volume.read(self.driver, at, wanted).await?;
            self.at = at;
        }
        Ok(&mut self.buffer[(at.offset - self.at.offset) as usize..][..len])
    }

    /// The header of the commit at `at`, if a commit of this `generation` starts there.
    pub(crate) async fn commit(
        &mut self,
        at: Location,
        generation: Sequence,
    ) -> Result<Option<Commit>> {
        let volume = self.volume;
        if at.offset >= volume.geometry.segment_bytes {
            return Ok(None);
        }
        let bytes = self.bytes(at, volume.geometry.commit_header_bytes()).await?;
        Ok(volume.commit_header(bytes, at).filter(|commit| commit.generation == generation))
    }

    /// The header of the first commit of this `generation` that starts at or after `from`, and
    /// before the offset `end`. `from` must be aligned to the write unit.
    ///
    /// Where no header is readable, the search skips to the next write unit, so it passes over
    /// damage and over what a crash left. To walk a segment, call again from [`Commit::end`].
    pub(crate) async fn next_commit(
        &mut self,
        from: Location,
        end: u32,
        generation: Sequence,
    ) -> Result<Option<Commit>> {
        for offset in (from.offset..end).step_by(self.volume.geometry.write_unit_bytes as usize) {
            if let Some(commit) = self.commit(Location { offset, ..from }, generation).await? {
                return Ok(Some(commit));
            }
        }
        Ok(None)
    }

    /// Corrects single flipped bits in the parts of a commit that replay needs: headers, keys, and
    /// the values that change the index or the catalog. The commit must have been durable, since a
    /// torn commit could be corrected into something that was never written.
    pub(crate) async fn mend_records(&mut self, commit: Commit) -> Result<()> {
        let Volume { geometry, salt, .. } = self.volume;
        let (bytes, generation) =
            (self.bytes(commit.at, commit.bytes as usize).await?, commit.generation);
        let mut start = geometry.commit_header_bytes();
        while let Some(rest) = bytes.get_mut(start..) {
            let at = commit.at.plus(start);
            if Record::decode(rest, *salt, generation, at).is_none() {
                Record::mend(rest, *salt, generation, at);
            }
            let Some(record) = Record::decode(rest, *salt, generation, at) else { break };
            start += geometry.to_grains(record.bytes());
            if matches!(record.header.kind, Kind::Removals | Kind::Catalog | Kind::Stamp) {
                Record::mend_value(rest, *salt, generation, at);
            }
        }
        Ok(())
    }

    /// A commit's records, each with its location and the commit's bytes from that location on. An
    /// unreadable record ends the iteration with an `Err` of its location.
    pub(crate) async fn records(
        &mut self,
        commit: Commit,
    ) -> Result<impl Iterator<Item = Result<(Record<'_>, Location, &[u8]), Location>>> {
        let Volume { geometry, salt, .. } = self.volume;
        let bytes = &*self.bytes(commit.at, commit.bytes as usize).await?;
        let mut start = geometry.commit_header_bytes();
        Ok(std::iter::from_fn(move || {
            let rest = bytes.get(start..).filter(|rest| !rest.is_empty())?;
            let at = commit.at.plus(start);
            // A torn commit can lie over a commit from before a crash, whose records still pass
            // their checksums. Their sequence numbers give them away.
            let record = Record::decode(rest, *salt, commit.generation, at).filter(|record| {
                (commit.sequence..=commit.last).contains(&record.header.sequence)
                    && record.bytes() <= rest.len()
            });
            start += record.map_or(rest.len(), |record| geometry.to_grains(record.bytes()));
            Some(record.map(|record| (record, at, rest)).ok_or(at))
        }))
    }
}
