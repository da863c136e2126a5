//! A closed loop, with one task for each operation in flight. Every value that is read is checked.
//!
//! An operation costs it one reading of the clock. Each starts when its slot's last one ends, so
//! latencies include the generator's own work.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, Range};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};
use tokio::task::LocalSet;

use crate::dataset::{self, KEY_BYTES};
use crate::work::Chooser;
use crate::{Choice, Latencies, Sample, Stopwatch, Work, Write, interrupt};

/// A store in this process.
#[expect(async_fn_in_trait, reason = "its futures stay on their thread")]
pub trait Client: 'static {
    /// What a GET gives.
    type Value: Deref<Target = [u8]>;

    /// Reads a key.
    async fn get(&self, key: &[u8]) -> Result<Option<Self::Value>>;

    /// Writes a key. Writes must take effect in the order in which they start.
    async fn put(&self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Reads many keys.
    async fn get_many(&self, keys: &[[u8; KEY_BYTES]]) -> Result<Vec<Option<Self::Value>>> {
        let mut values = Vec::new();
        for key in keys {
            values.push(self.get(key).await?);
        }
        Ok(values)
    }
}

/// One run of the generator. It ends at the first of its two limits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Load {
    /// What it does.
    pub work: Work,
    /// How many calls it has in flight.
    pub depth: u32,
    /// The numbers of the keys that are there. New ones follow.
    pub keys: Range<u64>,
    /// The length of every value.
    pub value_bytes: usize,
    /// No call starts after this long.
    pub duration: Duration,
    /// The most calls.
    pub calls: u64,
}

impl Load {
    /// Runs on the current `LocalSet`. It has dropped `client` when it returns.
    pub async fn run(&self, client: impl Client) -> Result<Latencies> {
        let choice =
            if let Work::Mix { choice, .. } = self.work { choice } else { Choice::Uniform };
        let run = Rc::new(Run {
            load: self.clone(),
            client,
            chooser: Chooser::new(choice, self.keys.end - self.keys.start),
            latencies: RefCell::default(),
            calls_left: Cell::new(self.calls),
            next_key: Cell::new(self.keys.end),
            stored_end: Cell::new(self.keys.end),
            deadline: Instant::now().checked_add(self.duration),
        });
        let spawn = |_| tokio::task::spawn_local(run.clone().slot());
        let mut result = Ok(());
        for slot in (0..self.depth).map(spawn).collect::<Vec<_>>() {
            result = result.and(slot.await?);
        }
        result.map(|()| run.latencies.take())
    }
}

/// Runs `body` on `threads` threads, each with its number and a `LocalSet`, as one sample.
pub fn on_threads(
    threads: usize,
    body: impl AsyncFn(usize) -> Result<Latencies> + Sync,
) -> Result<Sample> {
    let run = |number| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        LocalSet::new().block_on(&runtime, body(number))
    };
    let (mut all, stopwatch) = (Latencies::default(), Stopwatch::start());
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|number| scope.spawn(move || run(number))).collect();
        for thread in threads {
            all.merge(&thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(stopwatch.sample(&all))
    })
}

/// What the slots share.
struct Run<C> {
    load: Load,
    client: C,
    chooser: Chooser,
    latencies: RefCell<Latencies>,
    calls_left: Cell<u64>,
    next_key: Cell<u64>,
    /// Every key below this is there.
    stored_end: Cell<u64>,
    deadline: Option<Instant>,
}

impl<C: Client> Run<C> {
    /// A failure stops every slot.
    async fn slot(self: Rc<Self>) -> Result<()> {
        self.repeat().await.inspect_err(|_| self.calls_left.set(0))
    }

    async fn repeat(&self) -> Result<()> {
        let writes = matches!(self.load.work, Work::Mix { reads, .. } if reads < 1.0);
        let mut value = dataset::blank_value(if writes { self.load.value_bytes } else { 0 });
        let mut random = SmallRng::from_os_rng();
        let mut began = Instant::now();
        while let Some(left) = self.calls_left.get().checked_sub(1) {
            self.calls_left.set(left);
            interrupt::check()?;
            let operations = self.call(&mut random, &mut value).await?;
            let ended = Instant::now();
            self.latencies.borrow_mut().record(ended - began, operations);
            began = ended;
            if self.deadline.is_some_and(|deadline| ended >= deadline) {
                break;
            }
        }
        Ok(())
    }

    /// Returns how many operations the call was.
    async fn call(&self, random: &mut SmallRng, value: &mut [u8]) -> Result<u64> {
        match self.load.work {
            Work::Miss => {
                let number = random.random_range(1 << 63..u64::MAX);
                let value = self.client.get(&dataset::key(number)).await?;
                ensure!(value.is_none(), "the store has key {number}, which was never put");
            }
            Work::Many(count) => {
                let numbers: Vec<_> = (0..count).map(|_| self.choose(random)).collect();
                let keys: Vec<_> = numbers.iter().copied().map(dataset::key).collect();
                let mut values = self.client.get_many(&keys).await?.into_iter();
                numbers
                    .iter()
                    .try_for_each(|&number| self.check(number, values.next().flatten()))?;
                return Ok(count as u64);
            }
            Work::Mix { reads, .. } if random.random_bool(reads) => {
                self.get(self.choose(random)).await?;
            }
            Work::Mix { write: Write::Insert, .. } => {
                let number = self.next_key.replace(self.next_key.get() + 1);
                self.put(number, value).await?;
                self.stored_end.set(self.stored_end.get().max(number + 1));
            }
            Work::Mix { write, .. } => {
                let number = self.choose(random);
                if write == Write::Modify {
                    self.get(number).await?;
                }
                self.put(number, value).await?;
            }
        }
        Ok(1)
    }

    #[inline]
    fn choose(&self, random: &mut SmallRng) -> u64 {
        let first = self.load.keys.start;
        first + self.chooser.choose(random, self.stored_end.get() - first)
    }

    async fn put(&self, number: u64, value: &mut [u8]) -> Result<()> {
        dataset::stamp(number, value);
        self.client.put(&dataset::key(number), value).await
    }

    async fn get(&self, number: u64) -> Result<()> {
        self.check(number, self.client.get(&dataset::key(number)).await?)
    }

    #[inline]
    fn check(&self, number: u64, value: Option<C::Value>) -> Result<()> {
        let value = value.with_context(|| format!("the store has lost key {number}"))?;
        ensure!(
            value.len() == self.load.value_bytes && dataset::is_stamped(number, &value),
            "the store gave a wrong value for key {number}"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::{Arc, Mutex};

    use super::*;

    #[derive(Clone, Default)]
    struct Map(Arc<Mutex<HashMap<Vec<u8>, Vec<u8>>>>);

    impl Client for Map {
        type Value = Vec<u8>;

        async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
            Ok(self.0.lock().unwrap().get(key).cloned())
        }

        async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
            self.0.lock().unwrap().insert(key.to_vec(), value.to_vec());
            tokio::task::yield_now().await;
            Ok(())
        }
    }

    fn run(map: &Map, work: Work, keys: u64) -> Result<f64> {
        let (keys, duration) = (0..keys, Duration::MAX);
        let load = Load { work, depth: 8, keys, value_bytes: 100, duration, calls: 50 };
        Ok(on_threads(1, async |_| load.run(map.clone()).await)?.operations)
    }

    #[test]
    fn each_key_is_inserted_once_and_then_found() {
        let map = Map::default();
        assert_eq!(run(&map, Work::INSERT, 0).unwrap(), 50.0);
        assert_eq!(map.0.lock().unwrap().len(), 50);
        for work in [Work::GET, Work::Miss, Work::overwrite(Choice::Zipf)] {
            assert_eq!(run(&map, work, 50).unwrap(), 50.0);
        }
        assert_eq!(run(&map, Work::Many(3), 50).unwrap(), 150.0);
        assert_eq!(map.0.lock().unwrap().len(), 50);
        run(&map, Work::Mix { reads: 0.5, write: Write::Insert, choice: Choice::Latest }, 50)
            .unwrap();
        assert!(map.0.lock().unwrap().len() > 50);
    }

    #[test]
    fn a_lost_or_wrong_value_fails_the_run() {
        for work in [Work::GET, Work::Many(2)] {
            let map = Map::default();
            let failure = || run(&map, work, 1).unwrap_err().to_string();
            assert!(failure().contains("lost key 0"));
            for (number, bytes) in [(1, 100), (0, 99)] {
                let mut value = dataset::blank_value(bytes);
                dataset::stamp(number, &mut value);
                map.0.lock().unwrap().insert(dataset::key(0).to_vec(), value);
                assert!(failure().contains("wrong value for key 0"));
            }
        }
    }
}
