//! Finding the records in any stretch of a segment, with or without the headers of their commits.
//!
//! A checksum is bound to its place, so trying each grain in turn finds every whole record and
//! nothing else. That steps over padding and damage alike.

use udepot_io::Buffer;
use udepot_log::commit::Commit;
use udepot_log::record::Record;
use udepot_log::{Location, Sequence};

use super::{Reader, Volume};
use crate::Result;

/// How many blocks a read takes in.
const READ_BLOCKS: usize = 4;
/// A record's number ends within this, and is never zero.
const NONZERO_WITHIN: usize = 16;

/// What is left to go through, of one segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub(crate) generation: Sequence,
    /// Where a record, a commit or padding starts.
    pub(crate) from: Location,
    /// Records that start here or later are not wanted.
    pub(crate) until: u32,
    /// No wanted record ends after this.
    pub(crate) end: u32,
    /// Nothing is wanted after the record with this number.
    pub(crate) last: Sequence,
    /// How much the next read must take in.
    pub(crate) needs: usize,
}

pub(crate) enum Part<'a> {
    Commit(Commit),
    /// With its place, and its own bytes.
    Record(Record<'a>, Location, &'a [u8]),
    /// Bytes that are neither, nor zero.
    Junk(Location),
}

impl Stretch {
    /// The commits of a segment that end by `end`.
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

    /// How long it is.
    pub(crate) fn read_bytes(&self, volume: &Volume) -> usize {
        let (geometry, start) = (&volume.geometry, self.start(volume).offset as usize);
        let end = start + READ_BLOCKS * geometry.block_bytes as usize;
        let end = end.max(self.from.offset as usize + self.needs).min(self.end as usize);
        geometry.to_units(end) - start
    }

    pub(crate) async fn read(&self, volume: &Volume, reader: &impl Reader) -> Result<Buffer> {
        volume.read(reader, self.start(volume), self.read_bytes(volume)).await
    }

    /// Shows `visit` what is whole in the `bytes` of a read, and moves past that.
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
