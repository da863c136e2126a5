//! Which failures pass, and how often an operation that meets one is tried again.

use std::io;
use std::time::Duration;

use crate::TICK;
use crate::queue::Kind;

/// So many retries follow at once. The later ones wait, each twice as long as the last.
pub(crate) const IMMEDIATE_RETRIES: u8 = 2;
const LONGEST_DELAY: Duration = Duration::from_secs(2);
/// These take nine seconds together.
const MAX_RETRIES: u8 = 11;
/// Linux gives its own NVMe commands as many.
const BRIEF_RETRIES: u8 = 5;

/// A drive's failure, of which the drive says that another try may succeed.
#[derive(Debug)]
pub(crate) struct Transient {
    pub(crate) cause: String,
    /// Whether the drive, or the path to it, needs time to recover.
    pub(crate) needs_time: bool,
}

impl std::fmt::Display for Transient {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.cause)
    }
}

impl std::error::Error for Transient {}

/// How long to wait before the next try, or `None` if the failure is final.
pub(crate) fn delay(kind: Kind, error: &io::Error, retries: u8) -> Option<Duration> {
    let transient = error.get_ref().and_then(|inner| inner.downcast_ref::<Transient>());
    let most = match (transient, error.raw_os_error()) {
        (Some(Transient { needs_time: false, .. }), _) => BRIEF_RETRIES,
        (Some(_), _) | (_, Some(libc::EINTR | libc::ECANCELED)) => MAX_RETRIES,
        // A flush reports a failed write-back only once, so a second flush would hide the loss.
        (_, Some(libc::EAGAIN)) if kind != Kind::Flush => MAX_RETRIES,
        _ => 0,
    };
    (retries < most).then(|| match retries.checked_sub(IMMEDIATE_RETRIES) {
        None => Duration::ZERO,
        Some(delayed) => LONGEST_DELAY.min(TICK * (1 << delayed)),
    })
}

/// Whether a blocking system call is likely to succeed where a queue has not. io_uring cancels an
/// operation when it cannot start a thread for it, and may never find room for a large transfer.
pub(crate) fn needs_blocking(error: &io::Error, retries: u8) -> bool {
    match error.raw_os_error() {
        Some(libc::ECANCELED) => true,
        Some(libc::EAGAIN) => retries >= IMMEDIATE_RETRIES,
        _ => false,
    }
}

/// Tries a blocking read until it succeeds or its failure is final.
#[inline]
pub(crate) fn read<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let mut retries = 0;
    loop {
        match attempt() {
            Err(error) => std::thread::sleep(delay(Kind::Read, &error, retries).ok_or(error)?),
            done => return done,
        }
        retries += 1;
    }
}

#[test]
fn retries_end_within_ten_seconds() {
    for number in [libc::EINTR, libc::EAGAIN, libc::ECANCELED] {
        let error = io::Error::from_raw_os_error(number);
        let delays = (0..=u8::MAX).map_while(|retries| delay(Kind::Write, &error, retries));
        assert_eq!(delays.sum::<Duration>().as_secs(), 9);
    }
}
