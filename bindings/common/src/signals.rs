//! Keeps the program's signals away from the library's threads.

use std::panic::resume_unwind;
use std::thread;

use nix::sys::signal::Signal::{SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP};
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::{Error, Kind, Result};

/// Runs `start` so that the threads it makes block every signal that is not about themselves. A
/// C program would otherwise die of a broken connection, or of a signal that it meant to wait for.
/// The caller still gets its signals meanwhile.
pub(crate) fn masked<T: Send>(start: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let failed = |cause| Error::new(Kind::Internal, format!("cannot mask signals: {cause}"));
    let mut blocked = SigSet::all();
    for own in [SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP] {
        blocked.remove(own);
    }
    thread::scope(|scope| {
        let before = blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK).map_err(failed)?;
        let starter = thread::Builder::new().name("udepot-start".into()).spawn_scoped(scope, start);
        before.thread_set_mask().map_err(failed)?;
        let starter = starter.map_err(|cause| {
            Error::new(Kind::Overloaded, format!("cannot start a thread: {cause}"))
        })?;
        starter.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}
