//! The names and settings that most experiments use.

/// Our usual contender: the local handle.
pub(super) const OURS: &str = "uDepot";
pub(super) const ONE_THREAD: &str = "uDepot, one thread";
pub(super) const TWO_THREADS: &str = "uDepot, two threads";
pub(super) const DEPTH: u32 = 128;
pub(super) const KIB: usize = 1024;
