//! Finding the records in a *stretch*, a byte range of a segment, whether or not the headers of
//! their commits are readable. Scans, checks and repair read the log this way.
//!
//! A record's checksum is bound to its location, so trying to decode at each grain in turn finds
//! every intact record and nothing else. The search steps over padding and damage alike.

use udepot_io::Buffer;
use udepot_log::commit::Commit;
use udepot_log::record::Record;
use udepot_log::{Location, Sequence};

use super::{Reader, Volume};
use crate::Result;

/// How many blocks a read fetches.
const READ_BLOCKS: usize = 4;
const PREFETCH_RECORDS: usize = 4;
/// A record's first so many bytes are never all zero, since they hold its number or its shape.
/// So no record starts earlier than this before the end of a run of zeros.
const NONZERO_WITHIN: usize = 16;

/// The part of one segment that is still to be parsed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub(crate) generation: Sequence,
    /// The next location to parse, where a record, a commit or padding starts.
    pub(crate) from: Location,
    /// Records that start here or later are not wanted.
    pub(crate) until: u32,
    /// No wanted record ends after this offset.
    pub(crate) end: u32,
    /// The stretch ends after the record with this sequence number.
    pub(crate) last: Sequence,
    /// The least number of bytes that the next read must fetch at `from`.
    pub(crate) needs: usize,
}

/// One thing that parsing a stretch finds.
pub(crate) enum Part<'a> {
    Commit(Commit),
    /// A record, with its location and its bytes.
    Record(Record<'a>, Location, &'a [u8]),
    /// Bytes that are not a commit's header, a record or zeros.
    Junk(Location),
}

impl Stretch {
    /// The stretch from `from` up to the offset `end`, or up to the record numbered `last`.
    pub(crate) fn new(generation: Sequence, from: Location, end: u32, last: Sequence) -> Self {
        Self { generation, from, until: end, end, last, needs: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.from.offset >= self.until
    }

    /// Where the next read starts.
    pub(crate) fn start(&self, volume: &Volume) -> Location {
        let offset = self.from.offset & !(volume.geometry.write_unit_bytes - 1);
        Location { offset, ..self.from }
    }

    /// The length of the next read.
    pub(crate) fn read_bytes(&self, volume: &Volume) -> usize {
        let (geometry, start) = (&volume.geometry, self.start(volume).offset as usize);
        let end = start + READ_BLOCKS * geometry.block_bytes as usize;
        let end = end.max(self.from.offset as usize + self.needs).min(self.end as usize);
        geometry.to_units(end) - start
    }

    pub(crate) async fn read(&self, volume: &Volume, reader: &impl Reader) -> Result<Buffer> {
        volume.read(reader, self.start(volume), self.read_bytes(volume)).await
    }

    /// Calls `visit` for each part that lies wholly in `bytes`, the result of the next read, and
    /// advances the stretch past those parts.
    pub(crate) fn parse<'a>(
        &mut self,
        volume: &Volume,
        bytes: &'a [u8],
        mut visit: impl FnMut(Part<'a>),
    ) {
        let Volume { geometry, salt, .. } = volume;
        let (start, grain) = (self.start(volume).offset as usize, geometry.grain_bytes as usize);
        let is_all = start + bytes.len() >= self.end as usize;
        self.needs = 0;
        while !self.is_empty() {
            let at = self.from;
            let Some(rest) = bytes.get(at.offset as usize - start..) else { return };
            let commit = (at.offset & (geometry.write_unit_bytes - 1) == 0)
                .then(|| Commit::decode(rest, *salt, geometry, at))
                .flatten();
            if let Some(commit) = commit.filter(|commit| commit.generation == self.generation) {
                visit(Part::Commit(commit));
                self.from = at.plus(geometry.commit_header_bytes());
                continue;
            }
            let record = Record::decode(rest, *salt, self.generation, at);
            let needs = record.map_or_else(|| Record::head_bytes(rest), |record| record.bytes());
            if needs > rest.len() && !is_all {
                self.needs = needs;
                return;
            }
            if let Some(record) = record.filter(|_| needs <= rest.len()) {
                // The next header is known only once this one is decoded, and the device has left none in
                // the processor's cache. Neighbours often have one length, so this guesses.
                let ahead =
                    rest.get(PREFETCH_RECORDS * geometry.to_grains(needs)..).unwrap_or_default();
                ahead.iter().step_by(64).take(2).for_each(udepot_io::prefetch);
                visit(Part::Record(record, at, &rest[..needs]));
                self.from = at.plus(geometry.to_grains(needs));
                if record.header.sequence >= self.last {
                    self.until = self.from.offset;
                }
                continue;
            }
            let (words, _) = rest.as_chunks::<8>();
            let zeros = 8 * words.iter().take_while(|&&word| word == [0; 8]).count();
            if zeros < grain {
                visit(Part::Junk(at));
            }
            self.from = at.plus((zeros.saturating_sub(NONZERO_WITHIN) / grain).max(1) * grain);
        }
    }
}
