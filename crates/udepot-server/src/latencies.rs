//! How long one worker's commands take, and which fail.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use udepot_proto::command::Code;

use crate::Service;

/// The first bucket ends at 2⁴ µs, and each other at twice the one before. The last has no end.
const FIRST_POWER: u32 = 4;
pub(crate) const BUCKETS: usize = 22;
pub(crate) const SERVICES: [Service; 3] = [Service::Memcached, Service::Native, Service::Grpc];

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Get,
    Put,
    Delete,
    /// A read and a write of one key.
    Update,
    Batch,
    /// One page of a range.
    Range,
    /// The commit of a transaction.
    Commit,
    /// One step of a long read or write, a scan or a backup.
    Stream,
    Invoke,
    Other,
}

impl Operation {
    pub(crate) const ALL: [(Self, &str); 10] = [
        (Self::Get, "get"),
        (Self::Put, "put"),
        (Self::Delete, "delete"),
        (Self::Update, "update"),
        (Self::Batch, "batch"),
        (Self::Range, "range"),
        (Self::Commit, "commit"),
        (Self::Stream, "stream"),
        (Self::Invoke, "invoke"),
        (Self::Other, "other"),
    ];
}

#[derive(Default)]
pub(crate) struct Histogram {
    pub(crate) buckets: [AtomicU64; BUCKETS],
    pub(crate) nanoseconds: AtomicU64,
}

/// Only its worker writes it.
#[derive(Default)]
pub(crate) struct Latencies {
    histograms: [[Histogram; Operation::ALL.len()]; SERVICES.len()],
    faults: [AtomicU64; Code::ALL.len() + 1],
}

#[inline]
fn add(count: &AtomicU64, amount: u64) {
    count.store(count.load(Relaxed).wrapping_add(amount), Relaxed);
}

#[inline]
fn bucket(nanoseconds: u64) -> usize {
    let power = nanoseconds.div_ceil(1000).next_power_of_two().trailing_zeros();
    (power.saturating_sub(FIRST_POWER) as usize).min(BUCKETS - 1)
}

/// The longest time in a bucket.
pub(crate) fn limit(bucket: usize) -> Option<Duration> {
    (bucket < BUCKETS - 1).then(|| Duration::from_micros(1 << (bucket as u32 + FIRST_POWER)))
}

impl Latencies {
    #[inline]
    pub(crate) fn histogram(&self, service: Service, operation: Operation) -> &Histogram {
        &self.histograms[service as usize][operation as usize]
    }

    #[inline]
    pub(crate) fn note(&self, service: Service, operation: Operation, time: Duration) {
        let (histogram, nanoseconds) = (self.histogram(service, operation), time.as_nanos() as u64);
        add(&histogram.buckets[bucket(nanoseconds)], 1);
        add(&histogram.nanoseconds, nanoseconds);
    }

    pub(crate) fn note_fault(&self, code: Code) {
        add(&self.faults[code as usize], 1);
    }

    pub(crate) fn faults(&self, code: Code) -> u64 {
        self.faults[code as usize].load(Relaxed)
    }
}

#[test]
fn a_bucket_takes_its_limit_and_no_more() {
    for place in 0..BUCKETS - 1 {
        let limit = limit(place).unwrap().as_nanos() as u64;
        assert_eq!([bucket(limit), bucket(limit + 1)], [place, place + 1]);
    }
    assert_eq!([bucket(0), bucket(u64::MAX)], [0, BUCKETS - 1]);
}
