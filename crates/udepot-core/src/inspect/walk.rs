//! Walking whole segments, and reporting every commit, every record and every gap as a [`Step`].
//!
//! A [`Stretch`] finds whatever is intact. A [`Walker`] tracks where the next header is due, and so
//! notices what is missing. Where a header is due and fails its checksum, the walker reads that
//! place again and tries to correct one flipped bit in memory. Nothing is written.

use std::collections::VecDeque;

use futures_util::future::join_all;
use udepot_io::{Buffer, Driver};
use udepot_log::commit::Commit;
use udepot_log::record::{Kind, MAX_HEADER_BYTES, MAX_KEY_BYTES, Record};
use udepot_log::{Address, Location, Sequence, Stream};

use crate::Result;
use crate::volume::{Part, ReadAhead, Stretch, Volume};

/// How many segments are read at once, with one read each.
const READS_IN_FLIGHT: usize = 6;
/// Visitors look each record up in the index. Parsing runs this far ahead of them, so that those cache
/// misses overlap.
const LOOKAHEAD_PARTS: usize = 4;
/// The longest user value in which a flipped bit is corrected. A garbled value of this length looks
/// like a value with one flipped bit once in 131,072 times, and a longer value more often.
const MAX_CORRECTED_VALUE_BYTES: u32 = 4096;

/// One thing that a walk finds.
pub(super) enum Step<'a> {
    Record {
        record: Record<'a>,
        at: Location,
        /// `None` if the value fails its checksum.
        value: Option<&'a [u8]>,
        /// Whether the record has a flipped bit on the device, which the walk has corrected.
        is_corrected: bool,
        /// Whether the header of the record's commit was readable.
        has_commit: bool,
    },
    /// A commit, reported after its records. The commit is sound if every record was present and
    /// needed no correction.
    Commit {
        commit: Commit,
        is_sound: bool,
    },
    /// The header of the commit at this location, with this number, has a flipped bit.
    Corrected(Location, Sequence),
    /// The header of the commit at this location is unreadable. The commit's first record is
    /// readable, and has this number.
    Headless(Location, Sequence),
    Gap(Gap),
    /// Progress: the walk has covered this many more bytes.
    Advanced(u64),
}

/// A part of a segment where records are missing.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    pub(super) at: Location,
    /// The offset at which the gap ends.
    pub(super) end: u32,
    /// The missing numbers lie above `after`, up to `last`.
    pub(super) after: Sequence,
    pub(super) last: Sequence,
    /// Whether the gap starts with a commit's header, which takes one of the missing numbers.
    pub(super) has_header: bool,
    /// Whether the gap is known to lie within one of the cleaner's commits.
    pub(super) is_cleaners: bool,
}

/// The state of the walk through one segment.
pub(super) struct Walker {
    stretch: Stretch,
    /// Where the next record is due. Rounded up to the write unit, this is where the next commit is
    /// due.
    due: Location,
    /// The last sequence number before `due`.
    latest: Sequence,
    position: Position,
    /// The last place at which a header was due and unreadable.
    suspect: Option<Location>,
    /// The last place at which a header was corrected.
    corrected: Option<Location>,
}

#[derive(Clone, Copy)]
enum Position {
    BetweenCommits,
    InCommit {
        commit: Commit,
        is_sound: bool,
    },
    /// Among records whose commit's header is unreadable.
    InHeadlessCommit,
}

/// Calls `visit` for every step of the `stretches`. Each stretch must start at a segment's first
/// commit or at a checkpoint's cut.
pub(super) async fn walk(
    volume: &Volume,
    driver: &Driver,
    stretches: impl Iterator<Item = Stretch>,
    mut visit: impl FnMut(Step<'_>),
) {
    let parse = async |walker: &mut Walker, bytes| {
        walker.parse(volume, bytes, &mut visit);
        Ok(())
    };
    walk_by_reads(volume, driver, stretches, parse).await.expect("parsing cannot fail");
}

/// Reads the `stretches`, and calls `parse` with each read and its segment's walker. Stops at the
/// first error from `parse`.
pub(super) async fn walk_by_reads(
    volume: &Volume,
    driver: &Driver,
    mut stretches: impl Iterator<Item = Stretch>,
    mut parse: impl AsyncFnMut(&mut Walker, Buffer) -> Result<()>,
) -> Result<()> {
    let mut running = ReadAhead::new();
    let read = async |walker: Walker| (walker.read(volume, driver).await, walker);
    loop {
        for stretch in stretches.by_ref().take(READS_IN_FLIGHT - running.len()) {
            running.push(read(Walker::new(stretch)));
        }
        let Some((bytes, mut walker)) = running.next().await else { return Ok(()) };
        parse(&mut walker, bytes).await?;
        if !walker.is_done() {
            running.push(read(walker));
        }
    }
}

/// Reads `bytes` bytes at `at`, and never fails. Each write unit that the device cannot read comes
/// back as zeros, and so shows as damage.
pub(super) async fn read_despite_faults(
    volume: &Volume,
    driver: &Driver,
    at: Location,
    bytes: usize,
) -> Buffer {
    let error = match volume.read(driver, at, bytes).await {
        Ok(buffer) => return buffer,
        Err(error) => error,
    };
    let (mut buffer, unit) = (Buffer::zeroed(bytes), volume.geometry.write_unit_bytes as usize);
    let (drive, offset) = volume.array.locate(volume.placement.position(at));
    if drive.size().is_ok_and(|size| size <= offset) {
        return buffer;
    }
    tracing::warn!("{error}, near byte {offset}");
    let units = (0..bytes).step_by(unit).map(|start| volume.read(driver, at.plus(start), unit));
    for (into, read) in buffer.chunks_mut(unit).zip(join_all(units).await) {
        read.iter().for_each(|read| into.copy_from_slice(read));
    }
    buffer
}

/// Corrects one flipped bit in the value of the record at the start of `bytes`.
fn correct_value(volume: &Volume, bytes: &mut [u8], generation: Sequence, at: Location) -> bool {
    Record::decode(bytes, volume.salt, generation, at).is_some_and(|Record { header, .. }| {
        header.kind != Kind::Value || header.value_bytes <= MAX_CORRECTED_VALUE_BYTES
    }) && Record::mend_value(bytes, volume.salt, generation, at)
}

/// One record that was read by its address, and corrected as a walk would.
pub(super) struct Fetched {
    buffer: Buffer,
    start: usize,
    pub(super) at: Location,
}

impl Fetched {
    /// Reads up to `at_most` bytes of the record at `address`.
    pub(super) async fn read(
        volume: &Volume,
        driver: &Driver,
        address: Address,
        at_most: usize,
    ) -> Self {
        let (geometry, at) = (&volume.geometry, volume.geometry.location(address));
        let span = geometry.span(address, at_most, geometry.write_unit_bytes as usize);
        let first = Location { offset: span.start, ..at };
        let mut buffer = read_despite_faults(volume, driver, first, span.len()).await;
        let (start, generation) =
            ((at.offset - span.start) as usize, volume.generation(at.segment));
        let bytes = &mut buffer[start..];
        if Record::decode(bytes, volume.salt, generation, at).is_none() {
            Record::mend(bytes, volume.salt, generation, at);
        }
        correct_value(volume, bytes, generation, at);
        Self { buffer, start, at }
    }

    pub(super) fn record(&self, volume: &Volume) -> Option<Record<'_>> {
        let generation = volume.generation(self.at.segment);
        Record::decode(&self.buffer[self.start..], volume.salt, generation, self.at)
    }

    /// The value of `record`, unless the value fails its checksum or is marked as damaged.
    pub(super) fn value<'a>(&'a self, record: &Record<'a>) -> Option<&'a [u8]> {
        record.verified_value(&self.buffer[self.start..]).filter(|_| !record.header.is_damaged)
    }
}

impl Walker {
    pub(super) fn new(stretch: Stretch) -> Self {
        Self {
            stretch,
            due: stretch.from,
            latest: Sequence(stretch.generation.0.saturating_sub(1)),
            position: Position::BetweenCommits,
            suspect: None,
            corrected: None,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.stretch.is_empty()
    }

    /// Reads the bytes to [parse](Self::parse) next.
    pub(super) async fn read(&self, volume: &Volume, driver: &Driver) -> Buffer {
        let (start, bytes) = (self.stretch.start(volume), self.stretch.read_bytes(volume));
        read_despite_faults(volume, driver, start, bytes).await
    }

    pub(super) fn parse(
        &mut self,
        volume: &Volume,
        mut bytes: Buffer,
        visit: &mut impl FnMut(Step<'_>),
    ) {
        let (before, mut stretch, mut suspect) = (self.stretch, self.stretch, None);
        if self.suspect == Some(before.from) {
            let start = before.from.offset - before.start(volume).offset;
            self.correct_header(volume, &mut bytes[start as usize..]);
        }
        let mut take = |part| match part {
            _ if suspect.is_some() => {}
            Part::Junk(at) if self.suspect != Some(at) && self.is_due(volume, at) => {
                suspect = Some(at);
            }
            Part::Junk(_) => {}
            Part::Commit(commit) => self.take_commit(volume, commit, visit),
            Part::Record(record, at, bytes) => self.take_record(volume, record, at, bytes, visit),
        };
        let mut ahead = VecDeque::with_capacity(LOOKAHEAD_PARTS);
        stretch.parse(volume, &bytes, |part| {
            if let Part::Record(record, ..) = &part
                && let fingerprint = volume.fingerprint_of(record)
                && volume.is_fingerprint(fingerprint)
            {
                volume.index.prefetch(fingerprint);
            }
            if ahead.len() == LOOKAHEAD_PARTS {
                ahead.pop_front().into_iter().for_each(&mut take);
            }
            ahead.push_back(part);
        });
        ahead.into_iter().for_each(take);
        if let Some(from) = suspect {
            self.suspect = suspect;
            stretch = Stretch { from, needs: MAX_HEADER_BYTES + MAX_KEY_BYTES, ..before };
        }
        self.stretch = stretch;
        let reached = if stretch.is_empty() { stretch.end } else { stretch.from.offset };
        visit(Step::Advanced((reached - before.from.offset).into()));
        if stretch.is_empty() {
            self.end_incomplete_commit(volume, visit);
            if stretch.last.0 != u64::MAX && self.latest < stretch.last {
                visit(Step::Gap(self.gap(stretch.end, stretch.last)));
            }
        }
    }

    fn next_commit(&self, volume: &Volume) -> Location {
        Location { offset: volume.geometry.to_units(self.due.offset as usize) as u32, ..self.due }
    }

    /// Whether a record or a commit is expected at `at`, judging by what the walk has seen so far.
    fn is_due(&self, volume: &Volume, at: Location) -> bool {
        at == self.due
            || matches!(self.position, Position::InHeadlessCommit) && at == self.next_commit(volume)
    }

    /// Tries to correct one flipped bit in the commit header or the record at the start of the
    /// stretch. `bytes` start there too.
    fn correct_header(&mut self, volume: &Volume, bytes: &mut [u8]) {
        let (Volume { salt, geometry, .. }, Stretch { from: at, generation, .. }) =
            (volume, self.stretch);
        let is_corrected = Record::decode(bytes, *salt, generation, at).is_none()
            && (at == self.next_commit(volume) && Commit::mend(bytes, *salt, geometry, at)
                || !matches!(self.position, Position::BetweenCommits)
                    && Record::mend(bytes, *salt, generation, at));
        self.corrected = is_corrected.then_some(at);
    }

    /// The gap from `due` up to the offset `end` and the sequence number `last`.
    fn gap(&self, end: u32, last: Sequence) -> Gap {
        let is_cleaners = matches!(
            self.position,
            Position::InCommit { commit, .. } if commit.stream == Stream::Cold
        );
        let has_header = matches!(self.position, Position::BetweenCommits);
        Gap { at: self.due, end, after: self.latest, last, has_header, is_cleaners }
    }

    fn take_commit(&mut self, volume: &Volume, commit: Commit, visit: &mut impl FnMut(Step<'_>)) {
        self.end_incomplete_commit(volume, visit);
        if commit.at > self.next_commit(volume) {
            visit(Step::Gap(self.gap(commit.at.offset, commit.previous)));
        }
        if self.corrected == Some(commit.at) {
            visit(Step::Corrected(commit.at, commit.sequence));
        }
        self.position = Position::InCommit { commit, is_sound: true };
        self.due = commit.at.plus(volume.geometry.commit_header_bytes());
        self.latest = commit.sequence;
    }

    fn take_record(
        &mut self,
        volume: &Volume,
        record: Record<'_>,
        at: Location,
        bytes: &[u8],
        visit: &mut impl FnMut(Step<'_>),
    ) {
        let (geometry, number) = (&volume.geometry, record.header.sequence);
        let end = |commit: &Commit| commit.at.plus(commit.bytes as usize);
        if matches!(self.position, Position::InCommit { commit, .. } if at >= end(&commit)) {
            self.end_incomplete_commit(volume, visit);
        }
        let is_between = matches!(self.position, Position::BetweenCommits);
        if is_between && at == self.due.plus(geometry.commit_header_bytes()) {
            visit(Step::Headless(self.due, number));
        } else if at != self.due {
            visit(Step::Gap(self.gap(at.offset, Sequence(number.0.saturating_sub(1)))));
        }

        let (mut value, mut is_corrected) =
            (record.verified_value(bytes), self.corrected == Some(at));
        let mut copy;
        if value.is_none() {
            copy = bytes.to_vec();
            if correct_value(volume, &mut copy, self.stretch.generation, at) {
                (value, is_corrected) = (Some(&copy[record.value_range()]), true);
            }
        }
        let has_commit = matches!(self.position, Position::InCommit { .. });
        visit(Step::Record { record, at, value, is_corrected, has_commit });

        let is_in_place = at == self.due;
        (self.due, self.latest) = (at.plus(geometry.to_grains(bytes.len())), number);
        let Position::InCommit { commit, is_sound } = self.position else {
            self.position = Position::InHeadlessCommit;
            return;
        };
        let is_sound = is_sound && is_in_place && value.is_some() && !is_corrected;
        self.position = Position::InCommit { commit, is_sound };
        if end(&commit) == self.due {
            visit(Step::Commit { commit, is_sound });
            (self.position, self.due) = (Position::BetweenCommits, commit.end(geometry));
        }
    }

    /// If the walk is inside a commit, reports the commit's remaining records as a gap and ends the
    /// commit.
    fn end_incomplete_commit(&mut self, volume: &Volume, visit: &mut impl FnMut(Step<'_>)) {
        let Position::InCommit { commit, .. } = self.position else { return };
        let end = commit.end(&volume.geometry);
        visit(Step::Gap(self.gap(end.offset, commit.last)));
        visit(Step::Commit { commit, is_sound: false });
        (self.position, self.due, self.latest) = (Position::BetweenCommits, end, commit.last);
    }
}
