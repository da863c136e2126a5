//! Opening, creating or growing the store that a server is set to serve.

use tokio::task::spawn_blocking;
use udepot_core::{Builder, MAX_RECORD_VALUE_BYTES, Mode, Store};

use crate::{Config, Error};

pub(crate) async fn open(config: Config) -> Result<Store, Error> {
    let (first, others) = config
        .data
        .split_first()
        .ok_or_else(|| Error::settings("no file or drive is given for the store"))?;
    let devices = others.iter().fold(Store::builder(first), Builder::device);
    let opening = spawn_blocking(move || {
        let mut builder = devices
            .clone()
            .mode(config.mode)
            .elastic_read_cache(config.elastic_read_cache)
            // Connections bound what they have in flight.
            .max_waiting_bytes(u64::MAX)
            .read_cache(config.read_cache_bytes)
            .format_device(config.format_device)
            // A reply is held in memory, and the crate can store values of gigabytes.
            .max_get_bytes(MAX_RECORD_VALUE_BYTES.max(config.limits.value_bytes) as u64);
        if let Some(durability) = config.durability {
            builder = builder.durability(durability);
        }
        if let Some(bytes) = config.size_bytes {
            builder = builder.capacity(bytes);
        }
        if let Some(bytes) = config.memory_bytes {
            builder = builder.memory_limit(bytes);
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
        let store = builder.clone().open_or_create()?;
        let (has, count) = (store.stats().capacity_bytes, config.data.len() as u64);
        let Some(wanted) = config.size_bytes.filter(|&each| each.saturating_mul(count) != has)
        else {
            return Ok(store);
        };
        if count > 1 {
            tracing::warn!("the size is that of new devices only: all together have {has} bytes");
            return Ok(store);
        }
        if !config.grows || wanted < has {
            tracing::warn!("the store exists, and keeps its size of {has} bytes");
            return Ok(store);
        }
        // A store shares out its memory when it opens.
        drop(store);
        // It may then hold fewer keys, which only a cache can bear.
        let growing = match config.mode {
            Mode::Cache => devices.mode(Mode::Cache).threads(1),
            _ => builder.clone(),
        };
        let grown = growing.open()?.blocking().grow(wanted);
        if let Err(error) = grown {
            tracing::warn!("the store keeps its size of {has} bytes: {error}");
        }
        builder.open()
    });
    Ok(opening.await.map_err(|_| Error::WorkerLost)??)
}
