//! Staying correct when the program forks.
//!
//! A child has only the thread that forked, so it must use no lock or queue that another thread
//! may have been changing: see [`PerProcess`]. In the parent, a direct read that is in flight can
//! land in a page that the fork has given to the child (open(2)): see [`Forks`].

use std::io;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::SeqCst};

use memmap2::MmapMut;

/// The lower half counts the forks that are under way, and the upper half those that have ended.
static FORKS: AtomicU64 = AtomicU64::new(0);
const ENDED: u64 = 1 << 32;
/// A child's number is greater than that of any of its ancestors.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// Has the C library report forks. A `Once` could be copied half done, so threads that race here
/// each register the handlers, which does no harm.
#[inline]
fn watch() {
    extern "C" fn before() {
        FORKS.fetch_add(1, SeqCst);
    }
    extern "C" fn in_parent() {
        FORKS.fetch_add(ENDED - 1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.store(0, SeqCst);
        GENERATION.fetch_add(1, SeqCst);
    }
    static IS_WATCHED: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHED.load(SeqCst) {
        // SAFETY: the handlers only change atomics.
        let failure =
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        IS_WATCHED.store(failure == 0, SeqCst);
    }
}

/// Tells a process from those that it was forked from. Unlike a process id, it takes no system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u64);

impl Process {
    /// The calling process.
    #[inline]
    pub fn current() -> Self {
        watch();
        Self(GENERATION.load(SeqCst))
    }
}

/// A static value that each process makes for itself. A child leaks the copy of its parent's.
pub(crate) struct PerProcess<T>(AtomicPtr<(u64, T)>);

impl<T: Send + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        Self::if_current(self.0.load(SeqCst))
    }

    /// Threads that race may each call `make`, and all get the same one of the values.
    #[inline]
    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let old = self.0.load(SeqCst);
        Self::if_current(old).unwrap_or_else(|| self.replace(old, make()))
    }

    #[inline]
    fn if_current<'a>(published: *mut (u64, T)) -> Option<&'a T> {
        // SAFETY: a value that was published is never freed or changed.
        let (generation, value) = unsafe { published.as_ref() }?;
        (*generation == GENERATION.load(SeqCst)).then_some(value)
    }

    #[cold]
    fn replace(&self, old: *mut (u64, T), value: T) -> &T {
        watch();
        let new = Box::into_raw(Box::new((GENERATION.load(SeqCst), value)));
        if self.0.compare_exchange(old, new, SeqCst, SeqCst).is_err() {
            // SAFETY: no other thread has seen the box.
            drop(unsafe { Box::from_raw(new) });
        }
        self.get().expect("a thread of this process has published a value")
    }
}

/// The count of forks when a read began. Making a buffer has registered the handlers by then.
#[derive(Clone, Copy, Default)]
pub(crate) struct Forks(u64);

impl Forks {
    #[inline]
    pub(crate) fn now() -> Self {
        Self(FORKS.load(SeqCst))
    }

    /// Whether a fork has overlapped the time since then.
    #[inline]
    pub(crate) fn has_overlapped(self) -> bool {
        let now = FORKS.load(SeqCst);
        now != self.0 || !now.is_multiple_of(ENDED)
    }
}

/// Runs a blocking `read`. If a fork overlaps it, it runs again, into memory that no child gets.
#[inline]
pub(crate) fn read_safely<T>(
    into: &mut [u8],
    mut read: impl FnMut(&mut [u8]) -> io::Result<T>,
) -> io::Result<T> {
    let forks = Forks::now();
    let result = read(into)?;
    if !forks.has_overlapped() {
        return Ok(result);
    }
    let mut private = MmapMut::map_anon(into.len())?;
    crate::os::keep_from_children(&private)?;
    read(&mut private).inspect(|_| into.copy_from_slice(&private))
}
