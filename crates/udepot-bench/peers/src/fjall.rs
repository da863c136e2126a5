//! fjall: fully compacted, with its indexes and filters in memory, and a thread for each read.

use anyhow::Result;
use fjall::config::{PartitioningPolicy, PinningPolicy};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode, Slice};
use udepot_load::{Client, Load, Sample, Stopwatch, Work, dataset, on_threads};

use crate::Order;

const CACHE_BYTES: u64 = 64 << 20;

struct Fjall(Keyspace);

impl Client for Fjall {
    type Value = Slice;

    async fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        Ok(self.0.get(key)?)
    }

    async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.0.insert(key, value)?)
    }
}

pub(crate) fn run(order: &Order) -> Result<Sample> {
    let database = Database::builder(&order.directory).cache_size(CACHE_BYTES).open()?;
    let keyspace = database.keyspace("bench", || {
        KeyspaceCreateOptions::default()
            .expect_point_read_hits(true)
            .index_block_partitioning_policy(PartitioningPolicy::all(false))
            .filter_block_partitioning_policy(PartitioningPolicy::all(false))
            .index_block_pinning_policy(PinningPolicy::all(true))
            .filter_block_pinning_policy(PinningPolicy::all(true))
    })?;
    let load = Load { depth: 1, ..order.load() };
    if load.work != Work::INSERT {
        return on_threads(order.depth as usize, async |_| load.run(Fjall(keyspace.clone())).await);
    }
    // On one core, plain inserts can fill the queue of fjall's only worker, which then waits on it.
    let (stopwatch, mut value) = (Stopwatch::start(), dataset::blank_value(load.value_bytes));
    let mut ingestion = keyspace.start_ingestion()?;
    for number in 0..load.calls {
        dataset::stamp(number, &mut value);
        ingestion.write(&dataset::key(number)[..], &value[..])?;
    }
    ingestion.finish()?;
    keyspace.major_compact()?;
    database.persist(PersistMode::SyncAll)?;
    Ok(stopwatch.count(load.calls))
}
