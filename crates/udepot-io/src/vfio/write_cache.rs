//! Whether a reset may have cost writes that the drive had acknowledged.
//!
//! A controller that needed a reset may have lost its volatile cache. A later flush would succeed
//! all the same, and so would pass the lost writes off as durable.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

#[derive(Default)]
pub(super) struct WriteCache {
    /// How many writes have completed without being durable.
    written: AtomicU64,
    /// How many of those a flush has covered.
    flushed: AtomicU64,
    may_have_lost_writes: AtomicBool,
}

impl WriteCache {
    pub(super) fn note_write(&self) {
        self.written.fetch_add(1, SeqCst);
    }

    /// Returns what a flush covers that starts now, or the reason why no flush can succeed.
    pub(super) fn begin_flush(&self) -> io::Result<u64> {
        if self.may_have_lost_writes.load(SeqCst) {
            return Err(io::Error::other(
                "the drive was reset with writes in its cache, and may have lost them",
            ));
        }
        Ok(self.written.load(SeqCst))
    }

    pub(super) fn end_flush(&self, covered: u64) {
        self.flushed.fetch_max(covered, SeqCst);
    }

    pub(super) fn note_reset(&self) {
        let has_writes = self.written.load(SeqCst) > self.flushed.load(SeqCst);
        self.may_have_lost_writes.fetch_or(has_writes, SeqCst);
    }
}
