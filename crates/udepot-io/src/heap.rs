//! The allocator's idle memory.

/// Gives the heap's free pages back to the system. glibc would keep those below a live allocation.
pub fn trim_heap() {
    // SAFETY: it has no precondition, and takes the allocator's own locks.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
