//! The status of a completed command, as a result.

use std::io;

use crate::retry::Transient;

/// The fields of a status, without the phase bit.
const STATUS_CODE: u16 = 0x07ff;
const RETRY_DELAY: u16 = 0x1800;
const DO_NOT_RETRY: u16 = 0x4000;

#[inline]
pub(crate) fn outcome(status: u16) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(failure(status)) }
}

#[cold]
fn failure(status: u16) -> io::Error {
    let code = status & STATUS_CODE;
    let meaning = match code {
        0x007 => "the command took too long, and was aborted",
        0x020 => "the namespace is write-protected",
        0x080 => "the sector is out of range",
        0x082 => "the namespace is not ready",
        0x1b8 => "the transfer crosses the end of a zone",
        0x1b9 => "the zone is full",
        0x1ba => "the zone is read-only",
        0x1bb => "the zone is offline",
        0x1bc => "the write is not at the zone's write pointer",
        0x1bd | 0x1be => "too many zones are open",
        0x200..=0x2ff => "the medium has failed",
        0x300..=0x3ff => "the path to the drive has failed",
        _ => "the command has failed",
    };
    let cause = format!("{meaning} (NVMe status {code:#05x})");
    if status & DO_NOT_RETRY != 0 {
        return io::Error::other(cause);
    }
    let needs_time = status & RETRY_DELAY != 0 || matches!(code, 0x082 | 0x300..=0x3ff);
    io::Error::other(Transient { cause, needs_time })
}

#[test]
fn a_status_is_retried_unless_the_drive_forbids_that() {
    use crate::queue::Kind;
    let retries = |status| {
        (0..).map_while(|done| crate::retry::delay(Kind::Flush, &failure(status), done)).count()
    };
    // An internal error, an unrecovered read error, a delay, and a path that is down.
    assert_eq!([0x006, 0x281, 0x821, 0x370].map(retries), [5, 5, 11, 11]);
    assert_eq!([0x4006, 0x4281, 0x4370].map(retries), [0; 3]);
    assert_eq!(failure(0x4281).to_string(), "the medium has failed (NVMe status 0x281)");
}
