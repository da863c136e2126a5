//! The load generator: a closed loop, with one task for each operation in flight.
//!
//! An operation costs it one reading of the clock and no allocation. Each starts when its slot's
//! last one ends, so latencies include the generator's own work.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};

use crate::sample::{PERCENTILES, Sample};
use crate::{dataset, interrupt};

const LONGEST_LATENCY_NS: u64 = 3600 * 1_000_000_000;

/// A store in this process.
pub(crate) trait Client: 'static {
    type Value: Deref<Target = [u8]>;

    async fn get(&self, key: &[u8]) -> Result<Option<Self::Value>>;
    async fn put(&self, key: &[u8], value: &[u8]) -> Result<()>;
    async fn flush(&self) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    /// PUTs each key once, and then flushes.
    Insert,
    /// GETs keys that were inserted, uniformly at random.
    Hit,
    /// GETs keys that were not.
    Miss,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    pub(crate) work: Work,
    pub(crate) depth: u32,
    pub(crate) keys: u64,
    pub(crate) value_bytes: usize,
    /// No operation starts after this long.
    pub(crate) duration: Duration,
}

impl Load {
    /// Runs on the current `LocalSet`. It has dropped `client` when it returns.
    pub(crate) async fn run(self, client: impl Client) -> Result<Sample> {
        let value_bytes = if self.work == Work::Insert { self.value_bytes } else { 0 };
        let values: Vec<_> = (0..self.depth).map(|_| dataset::blank_value(value_bytes)).collect();
        let latencies = RefCell::new(Histogram::new_with_max(LONGEST_LATENCY_NS, 3)?);
        let cpu_before = process_cpu_time();
        let run = Rc::new(Run {
            load: self,
            client,
            latencies,
            inserted: Cell::new(0),
            failure: RefCell::new(None),
            start: Instant::now(),
        });

        let spawn = |value| tokio::task::spawn_local(run.clone().slot(value));
        for slot in values.into_iter().map(spawn).collect::<Vec<_>>() {
            slot.await?;
        }
        if let Some(failure) = run.failure.take() {
            return Err(failure);
        }
        if self.work == Work::Insert {
            run.client.flush().await?;
        }

        let (elapsed, cpu) = (run.start.elapsed(), process_cpu_time() - cpu_before);
        let latencies = run.latencies.borrow();
        Ok(Sample {
            operations: latencies.len() as f64,
            seconds: elapsed.as_secs_f64(),
            cpu_seconds: cpu.as_secs_f64(),
            latency_us: PERCENTILES.map(|rank| latencies.value_at_percentile(rank) as f64 / 1e3),
            io_bytes: None,
            disk_reads: None,
        })
    }
}

/// What the slots share.
struct Run<C> {
    load: Load,
    client: C,
    latencies: RefCell<Histogram<u64>>,
    inserted: Cell<u64>,
    /// The first failure, which stops every slot.
    failure: RefCell<Option<anyhow::Error>>,
    start: Instant,
}

impl<C: Client> Run<C> {
    async fn slot(self: Rc<Self>, mut value: Vec<u8>) {
        if let Err(failure) = self.repeat(&mut value).await {
            self.failure.borrow_mut().get_or_insert(failure);
        }
    }

    async fn repeat(&self, value: &mut [u8]) -> Result<()> {
        let Load { work, keys, duration, .. } = self.load;
        let deadline = self.start.checked_add(duration);
        let mut random = fastrand::Rng::new();
        let mut began = Instant::now();
        loop {
            interrupt::check()?;
            match work {
                Work::Insert if self.inserted.get() == keys => return Ok(()),
                Work::Insert => {
                    let number = self.inserted.replace(self.inserted.get() + 1);
                    self.put(number, value).await?;
                }
                Work::Hit => self.hit(random.u64(..keys)).await?,
                Work::Miss => self.miss(random.u64(keys..)).await?,
            }
            let ended = Instant::now();
            self.latencies.borrow_mut().saturating_record((ended - began).as_nanos() as u64);
            began = ended;
            if deadline.is_some_and(|end| ended >= end) || self.failure.borrow().is_some() {
                return Ok(());
            }
        }
    }

    async fn put(&self, number: u64, value: &mut [u8]) -> Result<()> {
        dataset::stamp(number, value);
        self.client.put(&dataset::key(number), value).await
    }

    async fn hit(&self, number: u64) -> Result<()> {
        let value = self.client.get(&dataset::key(number)).await?;
        let value = value.with_context(|| format!("the store has lost key {number}"))?;
        ensure!(
            value.len() == self.load.value_bytes && dataset::is_stamped(number, &value),
            "the store gave a wrong value for key {number}"
        );
        Ok(())
    }

    async fn miss(&self, number: u64) -> Result<()> {
        let value = self.client.get(&dataset::key(number)).await?;
        ensure!(value.is_none(), "the store has a value for key {number}, which was never put");
        Ok(())
    }
}

/// Of all threads, so that the store's workers count.
fn process_cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[derive(Clone, Default)]
    struct Map(Rc<RefCell<HashMap<Vec<u8>, Vec<u8>>>>);

    impl Client for Map {
        type Value = Vec<u8>;

        async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
            Ok(self.0.borrow().get(key).cloned())
        }

        async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
            tokio::task::yield_now().await;
            self.0.borrow_mut().insert(key.to_vec(), value.to_vec());
            Ok(())
        }

        async fn flush(&self) -> Result<()> {
            Ok(())
        }
    }

    /// With no time to spend, each slot does one GET.
    fn run(map: &Map, work: Work, keys: u64) -> Result<Sample> {
        let duration = if work == Work::Insert { Duration::MAX } else { Duration::ZERO };
        let load = Load { work, depth: 8, keys, value_bytes: 100, duration };
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        tokio::task::LocalSet::new().block_on(&runtime, load.run(map.clone()))
    }

    #[test]
    fn each_key_is_inserted_once_and_then_found() {
        let map = Map::default();
        assert_eq!(run(&map, Work::Insert, 50).unwrap().operations, 50.0);
        assert_eq!(map.0.borrow().len(), 50);
        assert_eq!(run(&map, Work::Hit, 50).unwrap().operations, 8.0);
        assert_eq!(run(&map, Work::Miss, 50).unwrap().operations, 8.0);
    }

    #[test]
    fn a_lost_or_wrong_value_fails_the_run() {
        let map = Map::default();
        let failure = || run(&map, Work::Hit, 1).unwrap_err().to_string();
        assert!(failure().contains("lost key 0"));
        for (number, bytes) in [(1, 100), (0, 99)] {
            let mut value = dataset::blank_value(bytes);
            dataset::stamp(number, &mut value);
            map.0.borrow_mut().insert(dataset::key(0).to_vec(), value);
            assert!(failure().contains("wrong value for key 0"));
        }
    }
}
