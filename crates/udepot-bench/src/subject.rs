//! uDepot as a contender.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use udepot_core::{Backend, BlockingStore, Builder, Durability, LocalStore, Store, Value};
use udepot_load::dataset::KEY_BYTES;
use udepot_load::{Client, Latencies, Load, Sample, on_threads};
use udepot_log::Geometry;
use udepot_log::record::MAX_HEADER_BYTES;

/// A commit is padded to a multiple of this.
pub(crate) const WRITE_UNIT_BYTES: u64 = 4096;

#[derive(Clone, Copy, Default)]
pub(crate) enum Handle {
    #[default]
    Local,
    /// It queues to a worker. By default there is one, on the same core.
    Send,
    Blocking,
}

/// How the store is opened and used.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subject {
    pub(crate) handle: Handle,
    pub(crate) durability: Durability,
    pub(crate) backend: Option<Backend>,
    pub(crate) spin: Option<Duration>,
}

impl Subject {
    pub(crate) fn builder(&self, path: &Path) -> Builder {
        let builder = Store::builder(path).durability(self.durability).threads(1);
        let builder = self.backend.into_iter().fold(builder, Builder::io);
        self.spin.into_iter().fold(builder, Builder::spin)
    }

    pub(crate) fn create(&self, path: &Path, capacity: u64) -> Result<Store> {
        let store = self.builder(path).capacity(capacity.max(Geometry::MIN_CAPACITY)).create();
        store.context("cannot create the store, whose size follows from --keys")
    }

    pub(crate) fn open(&self, path: &Path) -> Result<Store> {
        self.builder(path).open().context("cannot open the store again")
    }

    /// The time includes making its writes durable.
    pub(crate) fn run(&self, store: &Store, load: &Load) -> Result<Sample> {
        let before = store.stats();
        let sample = on_threads(1, async |_| {
            let latencies = self.drive(store, load).await?;
            store.flush().await?;
            Ok(latencies)
        })?;
        let after = store.stats();
        let (bytes, count) = match after.commits - before.commits {
            0 => (
                after.device_read_bytes - before.device_read_bytes,
                after.device_reads - before.device_reads,
            ),
            commits => (after.device_write_bytes - before.device_write_bytes, commits),
        };
        Ok(Sample { io_bytes: (count > 0).then(|| bytes as f64 / count as f64), ..sample })
    }

    /// Runs one thread on each of `cores`. The threads share one store, or have one each. `load` is
    /// given the thread's number.
    pub(crate) fn run_on_cores(
        &self,
        stores: &[&Store],
        cores: &[usize],
        load: impl Fn(usize) -> Load + Sync,
    ) -> Result<Sample> {
        on_threads(cores.len(), async |thread| {
            udepot_io::pin_to_core(cores[thread])?;
            self.drive(stores[thread % stores.len()], &load(thread)).await
        })
    }

    /// Runs on the current `LocalSet`.
    pub(crate) async fn drive(&self, store: &Store, load: &Load) -> Result<Latencies> {
        match self.handle {
            Handle::Send => load.run(Ours(store.clone())).await,
            Handle::Blocking => load.run(Ours(store.blocking())).await,
            Handle::Local => {
                let (local, driver) = store.local_on_tokio()?;
                let driver = tokio::task::spawn_local(driver);
                let latencies = load.run(Ours(local)).await;
                driver.await?;
                latencies
            }
        }
    }
}

/// Roomy enough that the cleaner stays idle, even where only two records fit a segment.
pub(crate) fn roomy_capacity(inserts: &Load) -> u64 {
    let record = (MAX_HEADER_BYTES + KEY_BYTES + inserts.value_bytes) as u64;
    let padding = 2 * WRITE_UNIT_BYTES / u64::from(inserts.depth);
    (inserts.calls * (record + padding)) / 4 * 7 + 2 * Geometry::MIN_CAPACITY
}

/// Waits until the cleaner has caught up: until the store has written nothing for `pause`.
pub(crate) fn settle(store: &Store, pause: Duration) {
    let mut writes = 0;
    while std::mem::replace(&mut writes, store.stats().device_writes) != writes {
        std::thread::sleep(pause);
    }
}

struct Ours<H>(H);

macro_rules! client {
    ($handle:ty $(, $await:ident)?) => {
        impl Client for Ours<$handle> {
            type Value = Value;

            async fn get(&self, key: &[u8]) -> Result<Option<Value>> {
                Ok(self.0.get(key)$(.$await)??)
            }

            async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
                self.0.put(key, value)$(.$await)??;
                Ok(())
            }

            async fn get_many(&self, keys: &[[u8; KEY_BYTES]]) -> Result<Vec<Option<Value>>> {
                Ok(self.0.get_many(keys)$(.$await)??.into_iter().collect::<Result<_, _>>()?)
            }
        }
    };
}

client!(Store, await);
client!(LocalStore, await);
client!(BlockingStore);
