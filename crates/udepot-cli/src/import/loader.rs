//! Stores an import's entries in order, in batches, and counts them.

use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use serde_json::json;

use super::entry::Entry;
use super::pending::{BATCH_BYTES, Pending, Place};
use crate::console::{Console, printable};
use crate::exit::{Failure, Status, stop_flag};
use crate::store::{Handle, Writer};

/// A value whose parts are coming in.
struct Unfinished {
    writer: Writer,
    start: Place,
    /// The key, the offset and the total length that the next part must have.
    next_part: (Vec<u8>, u64, u64),
}

/// What an import has done.
#[derive(Default)]
pub(super) struct Counts {
    pub(super) stored: u64,
    pub(super) expired: u64,
    pub(super) skipped: u64,
    /// After a failure, the first record that was not stored. It is `None` if no record was read.
    pub(super) stopped_at: Option<Place>,
}

pub(super) struct Loader<'a> {
    /// The pool that the last entry went to, and its name.
    pool: Handle,
    name: String,
    /// The name that `--pool` gives.
    usual: &'a str,
    pending: Pending,
    unfinished: Option<Unfinished>,
    /// The record that was read last, and the line on which it ends.
    place: Place,
    last_line: u64,
    /// Whether that record was refused by the store, or met a signal.
    has_failed: bool,
    counts: Counts,
    is_stopped: Arc<AtomicBool>,
    console: &'a Console,
    bar: ProgressBar,
}

impl<'a> Loader<'a> {
    pub(super) fn new(
        store: Handle,
        usual: &'a str,
        console: &'a Console,
        bar: ProgressBar,
    ) -> Result<Self> {
        let (name, pending, unfinished, place, has_failed, counts) = Default::default();
        Ok(Self {
            pool: store,
            name,
            usual,
            pending,
            unfinished,
            place,
            last_line: 0,
            has_failed,
            counts,
            is_stopped: stop_flag()?,
            console,
            bar,
        })
    }

    /// Stores or queues an entry, or reports a bad record.
    pub(super) fn accept(
        &mut self,
        lines: RangeInclusive<u64>,
        entry: Result<Entry, String>,
    ) -> Result<()> {
        let line = *lines.start();
        self.place = Place { line, record: self.place.record + 1 };
        self.last_line = *lines.end();
        let accepted = self.check_signal().and_then(|()| match entry {
            Ok(entry) => self.take(entry),
            Err(cause) => {
                self.skip(line, &cause);
                Ok(())
            }
        });
        self.has_failed = accepted.is_err();
        accepted
    }

    /// Stores what is still queued. `read` is how the reading of the input has ended.
    pub(super) fn finish(mut self, read: Result<()>) -> (Result<()>, Counts) {
        let has_records = self.place.record > 0;
        let result = if self.has_failed {
            read
        } else {
            // The records before a break in the input are whole, and are kept.
            self.place = Place { line: self.last_line + 1, record: self.place.record + 1 };
            self.check_signal().and_then(|()| {
                self.abandon();
                self.apply().and(read)
            })
        };
        let unfinished = self.unfinished.as_ref().map_or(self.place, |value| value.start);
        let first_unstored = self.pending.first_place().unwrap_or(unfinished);
        self.counts.stopped_at = (result.is_err() && has_records).then_some(first_unstored);
        (result, self.counts)
    }

    fn check_signal(&mut self) -> Result<()> {
        if self.is_stopped.load(Relaxed) {
            self.apply()?;
            bail!(Failure(Status::Stopped, "a signal has stopped the import".into()));
        }
        Ok(())
    }

    fn skip(&mut self, line: u64, cause: &str) {
        self.counts.skipped += 1;
        let text = format!("line {line}: {}", printable(cause.as_bytes()));
        self.bar.suspend(|| self.console.complain(json!({ "line": line, "error": cause }), text));
    }

    fn abandon(&mut self) {
        if let Some(Unfinished { start, next_part: (_, offset, _), .. }) = self.unfinished.take() {
            self.skip(
                start.line,
                &format!("the value that starts here lacks its part at byte {offset}"),
            );
        }
    }

    fn take(&mut self, entry: Entry) -> Result<()> {
        let Entry { pool, key, value, options, offset, total_bytes, has_expired } = entry;
        let name = pool.unwrap_or_else(|| self.usual.to_owned());
        let part = (key, offset, total_bytes);
        if name != self.name
            || self.unfinished.as_ref().is_some_and(|value| value.next_part != part)
        {
            self.abandon();
        }
        if !self.usual.is_empty() && name != self.usual {
            self.skip(self.place.line, "it names another pool than --pool does");
            return Ok(());
        }
        if has_expired {
            self.unfinished = None;
            self.counts.expired += u64::from(offset == 0);
            return Ok(());
        }
        if offset > 0 && self.unfinished.is_none() {
            self.skip(
                self.place.line,
                &format!("the part before this one, which ends at byte {offset}, is missing"),
            );
            return Ok(());
        }
        let is_small = value.len() as u64 == total_bytes && value.len() < BATCH_BYTES;
        if name != self.name || !is_small || self.pending.is_full() {
            self.apply()?;
        }
        if name != self.name {
            self.pool = match self.pool.pool_or_create(&name) {
                Err(error) if Status::of(&error) == Status::Usage => {
                    self.skip(self.place.line, &error.to_string());
                    return Ok(());
                }
                pool => pool?,
            };
            self.name = name;
        }
        if is_small {
            self.pending.push(self.place, part.0, value, options);
            return Ok(());
        }
        let unfinished = match &mut self.unfinished {
            Some(unfinished) => unfinished,
            none => none.insert(Unfinished {
                writer: self.pool.writer(&part.0, options)?,
                start: self.place,
                next_part: part,
            }),
        };
        unfinished.writer.write_all(&value)?;
        unfinished.next_part.1 += value.len() as u64;
        if let Some(whole) = self.unfinished.take_if(|value| value.next_part.1 == total_bytes) {
            whole.writer.finish().inspect_err(|_| self.place = whole.start)?;
            self.counts.stored += 1;
        }
        Ok(())
    }

    fn apply(&mut self) -> Result<()> {
        self.pending.store(&self.pool, &mut self.counts.stored)
    }
}
