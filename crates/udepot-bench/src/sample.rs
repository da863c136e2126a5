//! What one contender did in one round.

use serde::Serialize;

/// The percentiles of [`Sample::latency_us`].
pub(crate) const PERCENTILES: [f64; 3] = [50.0, 99.0, 99.9];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Sample {
    pub(crate) operations: f64,
    pub(crate) seconds: f64,
    pub(crate) cpu_seconds: f64,
    pub(crate) latency_us: [f64; PERCENTILES.len()],
    /// The mean size of a read or a commit, where the contender says.
    pub(crate) io_bytes: Option<f64>,
    /// The reads that the disk counted meanwhile, where it counts.
    pub(crate) disk_reads: Option<u64>,
}

impl Sample {
    pub(crate) fn rate(&self) -> f64 {
        self.operations / self.seconds
    }

    pub(crate) fn cpu_us_per_operation(&self) -> f64 {
        self.cpu_seconds * 1e6 / self.operations
    }

    pub(crate) fn disk_reads_per_operation(&self) -> Option<f64> {
        Some(self.disk_reads? as f64 / self.operations)
    }
}
