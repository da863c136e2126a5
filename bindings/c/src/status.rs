//! How a call ends: a status, and a thread's last error.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use udepot_binding::{Error, Kind, Result, guard};

use self::udepot_status::*;

/// How a call ended. Failures are negative, and later releases may add more. A write that fails
/// has changed nothing, except after UDEPOT_DEVICE, UDEPOT_UNCERTAIN and UDEPOT_INTERNAL.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum udepot_status {
    UDEPOT_OK = 0,
    /// The key is absent, or the scan has no more.
    UDEPOT_ABSENT = 1,
    /// See udepot_last_conflict().
    UDEPOT_CONDITION_FAILED = -1,
    /// The store or the pool's quota has no room. Reads and deletes still work.
    UDEPOT_FULL = -2,
    /// A key, a value, a batch or a list of keys is too long.
    UDEPOT_TOO_LARGE = -3,
    UDEPOT_INVALID_ARGUMENT = -4,
    UDEPOT_NO_SUCH_POOL = -5,
    UDEPOT_POOL_EXISTS = -6,
    /// A long read, a scan or a snapshot was overtaken by writes. Another try may succeed.
    UDEPOT_INTERRUPTED = -7,
    /// Too much is waiting or open, or no thread can start. Another try may succeed.
    UDEPOT_OVERLOADED = -8,
    /// Stored bytes fail their checksum.
    UDEPOT_DAMAGED = -9,
    /// The operating system reported a failure of the file or drive.
    UDEPOT_DEVICE = -10,
    /// The store was opened read-only, its device failed earlier, or its file is gone.
    UDEPOT_READ_ONLY = -11,
    UDEPOT_CLOSED = -12,
    /// The store is open already, in this process or another.
    UDEPOT_LOCKED = -13,
    UDEPOT_NO_SUCH_STORE = -14,
    /// The path holds something else, or a store that needs another mode or other options.
    UDEPOT_CANNOT_OPEN = -15,
    /// The token or TLS was refused.
    UDEPOT_UNAUTHENTICATED = -16,
    /// The token lacks the right.
    UDEPOT_FORBIDDEN = -17,
    /// No uDepot server answers at the address.
    UDEPOT_UNREACHABLE = -18,
    UDEPOT_TIMED_OUT = -19,
    /// A write was sent, and it is not known whether the server has made it.
    UDEPOT_UNCERTAIN = -20,
    /// A bug in uDepot.
    UDEPOT_INTERNAL = -21,
    /// Another write has changed what the transaction has read. See udepot_restart().
    UDEPOT_CONFLICT = -22,
    /// The pool has no order. See udepot_set_ordered().
    UDEPOT_NOT_ORDERED = -23,
}

#[derive(Default)]
struct Last {
    message: CString,
    current: u64,
    position: usize,
}

thread_local! {
    static LAST: RefCell<Last> = RefCell::default();
}

/// Runs the body of a function, which returns whether there was what it looked for.
#[inline]
pub(crate) fn find(body: impl FnOnce() -> Result<bool>) -> udepot_status {
    match guard(body) {
        Ok(true) => UDEPOT_OK,
        Ok(false) => UDEPOT_ABSENT,
        Err(error) => fail(error),
    }
}

#[inline]
pub(crate) fn run(body: impl FnOnce() -> Result<()>) -> udepot_status {
    find(|| body().map(|()| true))
}

#[cold]
fn fail(Error { kind, message, current, position }: Error) -> udepot_status {
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    // A thread that is ending may have lost its variables already.
    _ = LAST.try_with(|last| last.replace(Last { message, current, position }));
    match kind {
        Kind::ConditionFailed => UDEPOT_CONDITION_FAILED,
        Kind::Full => UDEPOT_FULL,
        Kind::TooLarge => UDEPOT_TOO_LARGE,
        Kind::InvalidArgument => UDEPOT_INVALID_ARGUMENT,
        Kind::NoSuchPool => UDEPOT_NO_SUCH_POOL,
        Kind::PoolExists => UDEPOT_POOL_EXISTS,
        Kind::Interrupted => UDEPOT_INTERRUPTED,
        Kind::Overloaded => UDEPOT_OVERLOADED,
        Kind::Damaged => UDEPOT_DAMAGED,
        Kind::Device => UDEPOT_DEVICE,
        Kind::ReadOnly => UDEPOT_READ_ONLY,
        Kind::Closed => UDEPOT_CLOSED,
        Kind::Locked => UDEPOT_LOCKED,
        Kind::NoSuchStore => UDEPOT_NO_SUCH_STORE,
        Kind::CannotOpen => UDEPOT_CANNOT_OPEN,
        Kind::Unauthenticated => UDEPOT_UNAUTHENTICATED,
        Kind::Forbidden => UDEPOT_FORBIDDEN,
        Kind::Unreachable => UDEPOT_UNREACHABLE,
        Kind::TimedOut => UDEPOT_TIMED_OUT,
        Kind::Uncertain => UDEPOT_UNCERTAIN,
        Kind::Conflict => UDEPOT_CONFLICT,
        Kind::NotOrdered => UDEPOT_NOT_ORDERED,
        Kind::Internal => UDEPOT_INTERNAL,
    }
}

/// Why this thread's last failed call did, in UTF-8. It is never NULL, and is valid until the
/// thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn udepot_last_error() -> *const c_char {
    LAST.try_with(|last| last.borrow().message.as_ptr()).unwrap_or(c"".as_ptr())
}

/// After UDEPOT_CONDITION_FAILED on this thread: the key's version, or 0 if it is absent.
/// `position`, unless NULL, gets the place in its batch of the operation that failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udepot_last_conflict(position: *mut usize) -> u64 {
    let last = LAST.try_with(|last| (last.borrow().current, last.borrow().position));
    let (current, place) = last.unwrap_or_default();
    // SAFETY: the crate's contract.
    unsafe { crate::pointers::offer(position, place) };
    current
}
