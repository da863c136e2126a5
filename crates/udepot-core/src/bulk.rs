//! How many threads share a pass through a whole store, such as a check or a backup.
//!
//! One core handles small records more slowly than a drive reads them. *Helpers* are threads that
//! each read and handle whole segments. The caller does what they leave, so a pass is complete even
//! if the system refuses every thread.

use std::thread;

use udepot_io::{Driver, memory_allowance, usable_cores};

use crate::volume::Volume;

const MAX_HELPERS: u64 = 4;
/// Less than this is done about as soon as a thread and its driver have started.
const MIN_BYTES_PER_HELPER: u64 = 16 << 20;
/// A helper's buffers take about 6 MiB, which must be a small part of what the process may have.
const MIN_ALLOWANCE_PER_HELPER: u64 = 128 << 20;

/// The helpers for a pass through `bytes`. They inherit the caller's cores, so a pinned caller has none.
pub(crate) fn helpers(bytes: u64) -> impl Iterator<Item = thread::Builder> {
    let mut count = (bytes / MIN_BYTES_PER_HELPER).min(MAX_HELPERS);
    if count > 1 {
        let allowed_bytes = memory_allowance().least_bytes().unwrap_or(u64::MAX);
        count = count.min(usable_cores() as u64).min(allowed_bytes / MIN_ALLOWANCE_PER_HELPER);
    }
    // A lone helper would only take the caller's place.
    let count = if count > 1 { count } else { 0 };
    (0..count).map(|_| thread::Builder::new().name("udepot-bulk".into()))
}

/// The driver for the calling helper, unless the system refuses one.
pub(crate) fn driver(volume: &Volume) -> Option<Driver> {
    volume.array.driver().inspect_err(do_without).ok()
}

pub(crate) fn do_without(error: &impl std::error::Error) {
    tracing::warn!("a pass through the store does without another thread: {error}");
}
