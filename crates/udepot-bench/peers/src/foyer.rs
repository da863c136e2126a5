//! foyer's disk tier, with direct I/O. Reads go past its memory tier, as uDepot has none.

use std::cell::Cell;
use std::sync::OnceLock;

use anyhow::Result;
use foyer::{
    BlockEngineConfig, DeviceBuilder, FileDeviceBuilder, HybridCache, HybridCachePolicy,
    IoEngineConfig, PsyncIoEngineConfig, UringIoEngineConfig,
};
use udepot_load::{Client, Latencies, Sample, Stopwatch, on_threads};

use crate::Order;

const PAGE_BYTES: usize = 4096;
/// foyer drops writes that outrun its flusher, so the load waits after this many bytes.
const BURST_BYTES: usize = 4 << 20;

type Cache = HybridCache<Vec<u8>, Vec<u8>>;

struct Foyer {
    cache: Cache,
    burst_bytes: Cell<usize>,
}

impl Client for Foyer {
    type Value = Vec<u8>;

    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.cache.storage().load(key).await?.kv().map(|(_, value)| value))
    }

    async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.cache.insert(key.to_vec(), value.to_vec());
        self.burst_bytes.set(self.burst_bytes.get() + entry_bytes(value.len()));
        if self.burst_bytes.get() >= BURST_BYTES {
            self.burst_bytes.set(0);
            self.cache.storage().wait().await;
        }
        Ok(())
    }
}

fn entry_bytes(value_bytes: usize) -> usize {
    (value_bytes + 128).next_multiple_of(PAGE_BYTES)
}

async fn open(order: &Order, uring: bool) -> Result<Cache> {
    std::fs::create_dir_all(&order.directory)?;
    let capacity = order.keys as usize * entry_bytes(order.value_bytes) / 8 * 9 + (256 << 20);
    let device = FileDeviceBuilder::new(order.directory.join("cache"))
        .with_capacity(capacity.next_multiple_of(PAGE_BYTES))
        .with_direct(true);
    let io: Box<dyn IoEngineConfig> = if uring {
        Box::new(UringIoEngineConfig::new().with_io_depth(order.depth as usize))
    } else {
        PsyncIoEngineConfig::new().into()
    };
    let builder = HybridCache::builder().with_policy(HybridCachePolicy::WriteOnInsertion);
    let builder = builder.memory(1024).storage().with_io_engine_config(io);
    Ok(builder.with_engine_config(BlockEngineConfig::new(device.build()?)).build().await?)
}

pub(crate) fn run(order: &Order, uring: bool) -> Result<Sample> {
    // The cache must be opened on its runtime, and opening is not to be timed.
    let sample = OnceLock::new();
    on_threads(1, async |_| {
        let cache = open(order, uring).await?;
        let client = Foyer { cache: cache.clone(), burst_bytes: Cell::new(0) };
        let stopwatch = Stopwatch::start();
        let latencies = order.load().run(client).await?;
        sample.get_or_init(|| stopwatch.sample(&latencies));
        cache.close().await?;
        Ok(Latencies::default())
    })?;
    Ok(sample.into_inner().expect("the run succeeded"))
}
