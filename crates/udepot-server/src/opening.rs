//! Opening, creating or growing the store that a server is set to serve.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tokio::sync::oneshot;
use udepot_core::replica::Resume;
use udepot_core::{Builder, LocalStore, MAX_RECORD_VALUE_BYTES, Mode, Store};

use crate::sizing::StoreMemory;
use crate::{Config, Error};

const USUAL_MAX_DOWNTIME: Duration = Duration::from_secs(10 * 60);

/// Opens the store on a thread of its own. Tokio's pool would panic if it could not start one.
pub(crate) async fn open(config: Arc<Config>, replica: Option<Resume>) -> Result<Store, Error> {
    let builder = replica.into_iter().fold(builder(&config)?, Builder::replica);
    let (report, opened) = oneshot::channel();
    let open = move || {
        let opened = open_within(&config, builder, StoreMemory::new(&config));
        drop(report.send(opened.and_then(|(store, builder)| fit_size(&config, store, builder))));
    };
    let thread = thread::Builder::new().name("udepot-open".into()).spawn(open);
    let thread = thread.map_err(Error::spawn)?;
    let opened = opened.await.map_err(|_| Error::WorkerLost)?;
    // The thread is about to end, and a limit on threads counts it until then.
    drop(thread.join());
    Ok(opened?)
}

fn builder(config: &Config) -> Result<Builder, Error> {
    let (first, others) = config
        .data
        .split_first()
        .ok_or_else(|| Error::settings("no file or drive is given for the store"))?;
    let mut builder = others
        .iter()
        .fold(Store::builder(first), Builder::device)
        .mode(config.mode)
        .elastic_read_cache(config.elastic_read_cache)
        // Connections bound what they have in flight.
        .max_waiting_bytes(u64::MAX)
        .read_cache(config.read_cache_bytes)
        .format_device(config.format_device)
        // A reply is held in memory, and the crate can store values of gigabytes.
        .max_get_bytes(MAX_RECORD_VALUE_BYTES.max(config.limits.value_bytes) as u64);
    if let Some(limit) = max_downtime(config) {
        builder = builder.max_downtime(limit);
    }
    if let Some(durability) = config.durability {
        builder = builder.durability(durability);
    }
    if let Some(bytes) = config.size_bytes {
        builder = builder.capacity(bytes);
    }
    if let Some(bytes) = config.max_size_bytes {
        builder = builder.max_capacity(bytes);
    }
    if let Some(keys) = config.max_keys {
        builder = builder.max_keys(keys);
    }
    if let Some(backend) = config.io {
        builder = builder.io(backend);
    }
    Ok(builder)
}

/// The limit that applies, if any does.
pub(crate) fn max_downtime(config: &Config) -> Option<Duration> {
    let usual = (config.mode == Mode::Cache).then_some(USUAL_MAX_DOWNTIME);
    config.max_downtime.or(usual).filter(|&limit| limit != Duration::MAX)
}

/// Drops the empty pool in which the server of format 1 noted when a cache was last served.
pub(crate) async fn drop_downtime_pool(store: &LocalStore, config: &Config) -> Result<(), Error> {
    const POOL: &str = "udepot.downtime";
    if config.mode == Mode::Cache && store.pool(POOL).is_ok() {
        store.drop_pool(POOL).await?;
    }
    Ok(())
}

/// Opens the store, and also gives the builder with the memory limit that held it.
fn open_within(
    config: &Config,
    builder: Builder,
    StoreMemory { mut limit_bytes, ceiling_bytes }: StoreMemory,
) -> udepot_core::Result<(Store, Builder)> {
    loop {
        let builder = builder.clone().memory_limit(limit_bytes);
        let attempt = builder.clone();
        match if config.create { attempt.open_or_create() } else { attempt.open() } {
            Err(udepot_core::Error::MemoryLimit { needed, .. })
                if limit_bytes < needed && needed <= ceiling_bytes =>
            {
                // Each attempt is a recovery, which may find more keys, so the steps are not small.
                limit_bytes = needed.max(limit_bytes + ceiling_bytes / 16).min(ceiling_bytes);
                tracing::warn!(
                    "the store needs more than its share of the host's memory, and takes \
                     {limit_bytes} bytes, which leaves little for connections and plugins"
                );
            }
            opened => {
                let store = opened?;
                let max_keys = store.stats().max_keys;
                tracing::info!(memory_limit_bytes = limit_bytes, max_keys, "opened the store");
                return Ok((store, builder));
            }
        }
    }
}

/// Grows the store to the size that is set, or says why it keeps its own.
fn fit_size(config: &Config, store: Store, builder: Builder) -> udepot_core::Result<Store> {
    let (has, count) = (store.stats().capacity_bytes, config.data.len() as u64);
    let Some(wanted) = config.size_bytes.filter(|&each| each.saturating_mul(count) != has) else {
        return Ok(store);
    };
    if count > 1 {
        tracing::warn!(
            "the size is that of new devices only, and all together have {has} bytes: \
             `udepot grow --add` adds one"
        );
    } else if wanted < has {
        tracing::warn!("the store exists, and keeps its size of {has} bytes: it cannot shrink");
    } else if !config.grows {
        tracing::warn!(
            "the store exists, and keeps its size of {has} bytes: to enlarge it, run \
             `udepot grow {:?} --size {wanted}` while it is stopped",
            config.data[0]
        );
    } else {
        // A store shares out its memory when it opens.
        drop(store);
        // The same limit may then hold fewer keys, which only a cache can bear.
        let growing = match config.mode {
            Mode::Cache => builder.clone().elastic_read_cache(false).memory_limit(u64::MAX),
            _ => builder.clone(),
        };
        let grown = growing.threads(1).open()?.blocking().grow(wanted);
        if let Err(error) = grown {
            tracing::warn!("the store keeps its size of {has} bytes: {error}");
        }
        return builder.open();
    }
    Ok(store)
}
