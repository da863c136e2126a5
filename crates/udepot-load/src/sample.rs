//! What one contender did in one round, and the instruments that measure it.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The percentiles of [`Sample::latency_us`].
pub const PERCENTILES: [f64; 4] = [50.0, 99.0, 99.9, 99.99];
const LONGEST_LATENCY_NS: u64 = 3600 * 1_000_000_000;

/// One run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// How many it completed.
    pub operations: f64,
    /// How long it took.
    pub seconds: f64,
    /// Of all the contender's threads, in user and kernel mode.
    pub cpu_seconds: f64,
    /// The share of that which was spent in user mode, for a server.
    pub user_share: Option<f64>,
    /// Where operations were timed.
    pub latency_us: Option<[f64; PERCENTILES.len()]>,
    /// The mean size of a read or a commit, where the contender says.
    pub io_bytes: Option<f64>,
    /// The reads that the disk counted meanwhile, where it counts.
    pub disk_reads: Option<u64>,
}

impl Sample {
    /// Operations a second.
    pub fn rate(&self) -> f64 {
        self.operations / self.seconds
    }

    /// Microseconds of processor time for each.
    pub fn cpu_us(&self) -> f64 {
        self.cpu_seconds * 1e6 / self.operations
    }

    /// The part of [`cpu_us`](Self::cpu_us) that was spent in user mode, where that is known.
    pub fn user_us(&self) -> Option<f64> {
        Some(self.cpu_us() * self.user_share?)
    }

    /// One of the [`PERCENTILES`] in microseconds, or NaN if there is none such.
    pub fn latency_at(&self, rank: f64) -> f64 {
        let place = PERCENTILES.iter().position(|&other| other == rank);
        self.latency_us.zip(place).map_or(f64::NAN, |(latency_us, place)| latency_us[place])
    }

    /// How many reads the disk counted for each operation.
    pub fn disk_reads_each(&self) -> Option<f64> {
        Some(self.disk_reads? as f64 / self.operations)
    }
}

/// How long each of a run's operations took.
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST_LATENCY_NS, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    /// Notes `count` operations that each took `latency`.
    #[inline]
    pub fn record(&mut self, latency: Duration, count: u64) {
        self.0.saturating_record_n(latency.as_nanos() as u64, count);
    }

    /// Takes in the operations of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.0 += &other.0;
    }

    /// The latency at each of the [`PERCENTILES`], in microseconds.
    pub fn percentiles_us(&self) -> [f64; PERCENTILES.len()] {
        PERCENTILES.map(|rank| self.0.value_at_percentile(rank) as f64 / 1e3)
    }

    /// The longest, in microseconds.
    pub fn longest_us(&self) -> f64 {
        self.0.max() as f64 / 1e3
    }
}

/// Measures elapsed time, and this process's processor time.
pub struct Stopwatch {
    start: Instant,
    cpu: Duration,
}

impl Stopwatch {
    /// Starts it.
    pub fn start() -> Self {
        Self { cpu: process_cpu_time(), start: Instant::now() }
    }

    /// A sample of `operations` that were not timed one by one.
    pub fn count(&self, operations: u64) -> Sample {
        Sample {
            operations: operations as f64,
            seconds: self.start.elapsed().as_secs_f64(),
            cpu_seconds: (process_cpu_time() - self.cpu).as_secs_f64(),
            ..Sample::default()
        }
    }

    /// A sample of the operations in `latencies`.
    pub fn sample(&self, latencies: &Latencies) -> Sample {
        let sample = self.count(latencies.0.len());
        Sample { latency_us: Some(latencies.percentiles_us()), ..sample }
    }
}

fn process_cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
