//! Going through whole segments: every commit, every record, and every gap between them.

use futures_util::future::join_all;
use udepot_io::{Buffer, Driver};
use udepot_log::commit::Commit;
use udepot_log::record::Record;
use udepot_log::{Location, Sequence};

use crate::volume::{Part, ReadAhead, Stretch, Volume};

/// Each is of another segment.
const READS_IN_FLIGHT: usize = 6;

pub(super) enum Step<'a> {
    Record {
        record: Record<'a>,
        at: Location,
        /// `None` if it fails its checksum.
        value: Option<&'a [u8]>,
    },
    /// After its records. It is whole if each of them was there, and sound if their values were too.
    Commit { commit: Commit, is_whole: bool, is_sound: bool },
    /// Something is missing here, from the log at about this number.
    Gap(Location, Sequence),
    /// This much more of the stretches is done.
    Advanced(u64),
}

/// One segment's walk.
struct Walker {
    stretch: Stretch,
    /// Where the next record or, after rounding, the next commit is due.
    due: Location,
    latest: Sequence,
    commit: Option<Commit>,
    is_whole: bool,
    is_sound: bool,
}

pub(super) async fn walk(
    volume: &Volume,
    driver: &Driver,
    stretches: &[Stretch],
    mut visit: impl FnMut(Step<'_>),
) {
    let (mut waiting, mut running) = (stretches.iter(), ReadAhead::new());
    let read = async |walker: Walker| {
        let (start, bytes) = (walker.stretch.start(volume), walker.stretch.read_bytes(volume));
        (read_despite_faults(volume, driver, start, bytes).await, walker)
    };
    loop {
        for &stretch in waiting.by_ref().take(READS_IN_FLIGHT - running.len()) {
            let (due, latest) = (stretch.from, stretch.generation);
            running.push(read(Walker {
                stretch,
                due,
                latest,
                commit: None,
                is_whole: true,
                is_sound: true,
            }));
        }
        let Some((bytes, mut walker)) = running.next().await else { return };
        let mut stretch = walker.stretch;
        stretch.parse(volume, &bytes, |part| walker.take(volume, part, &mut visit));
        let reached = if stretch.is_empty() { stretch.end } else { stretch.from.offset };
        visit(Step::Advanced((reached - walker.stretch.from.offset).into()));
        walker.stretch = stretch;
        if !stretch.is_empty() {
            running.push(read(walker));
        } else if walker.commit.is_some() {
            walker.break_off(&mut visit);
        } else if stretch.last.0 != u64::MAX && walker.latest < stretch.last {
            visit(Step::Gap(walker.due, stretch.last));
        }
    }
}

/// What the device cannot read is zeros, and so shows as damage.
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

impl Walker {
    fn take<'a>(&mut self, volume: &Volume, part: Part<'a>, visit: &mut impl FnMut(Step<'_>)) {
        let geometry = &volume.geometry;
        let end = |commit: &Commit| commit.at.plus(commit.bytes as usize);
        match part {
            Part::Junk(_) => {}
            Part::Commit(commit) => {
                if self.commit.is_some() {
                    self.break_off(visit);
                } else if commit.at.offset as usize != geometry.to_units(self.due.offset as usize) {
                    visit(Step::Gap(self.due, commit.previous));
                }
                (self.commit, self.is_whole, self.is_sound) = (Some(commit), true, true);
                self.due = commit.at.plus(geometry.commit_header_bytes());
            }
            Part::Record(record, at, bytes) => {
                if self.commit.is_some_and(|commit| at >= end(&commit)) {
                    self.break_off(visit);
                } else if at != self.due {
                    visit(Step::Gap(
                        self.due,
                        self.commit.map_or(record.header.sequence, |commit| commit.last),
                    ));
                    self.is_whole = false;
                }
                let value = record.verified_value(bytes);
                visit(Step::Record { record, at, value });
                self.is_sound &= value.is_some();
                (self.due, self.latest) =
                    (at.plus(geometry.to_grains(bytes.len())), record.header.sequence);
                if let Some(commit) = self.commit.take_if(|commit| end(commit) == self.due) {
                    visit(Step::Commit {
                        commit,
                        is_whole: self.is_whole,
                        is_sound: self.is_sound,
                    });
                    self.due = commit.end(geometry);
                }
            }
        }
    }

    /// The commit in hand lacks its last records.
    fn break_off(&mut self, visit: &mut impl FnMut(Step<'_>)) {
        let commit = self.commit.take().expect("one is in hand");
        visit(Step::Gap(self.due, commit.last));
        visit(Step::Commit { commit, is_whole: false, is_sound: false });
    }
}
