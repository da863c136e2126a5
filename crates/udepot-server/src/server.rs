//! A server's life: open the store, start the workers, open the port, and the same in reverse.

use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_all};
use tokio::task::spawn_blocking;
use udepot_core::{MAX_RECORD_VALUE_BYTES, Mode, Store};

use crate::connection::Memory;
use crate::counters::Counters;
use crate::listener::{self, raise_descriptor_limit};
use crate::memcached::Shared;
use crate::socket::{Port, Reserved, Transport};
use crate::worker::{Common, Worker};
use crate::{Config, Endpoint, Error, Tls};

/// Serves a store until `stop` finishes, then closes it. Needs a Tokio runtime with I/O and
/// timers, on which it only accepts connections. It raises the process's limit on open files.
///
/// A `stop` during recovery takes effect when recovery ends. If this future is dropped, the
/// workers stop and release the store in the background.
pub async fn serve(config: Config, stop: impl Future<Output = ()>) -> Result<(), Error> {
    serve_and_announce(config, || (), stop).await
}

/// As [`serve`], and calls `announce` once every endpoint takes connections.
pub async fn serve_and_announce(
    config: Config,
    announce: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    if config.max_downtime.is_some() && config.mode != Mode::Cache {
        return Err(Error::Settings(
            "a limit on downtime empties the store, so only a cache may have one",
        ));
    }
    if !config.memcached.text && !config.memcached.binary {
        return Err(Error::Settings("neither the text nor the binary protocol is left to serve"));
    }
    raise_descriptor_limit(config.limits.connections);
    let has_tls = |endpoint| config.tls.is_some() && !config.without_tls.contains(endpoint);
    let ports = config.memcache.iter().map(|endpoint| Reserved::new(endpoint, has_tls(endpoint)));
    let ports = ports.collect::<Result<_, _>>()?;
    let store = open(config.clone()).await?;

    let mut workers = Vec::new();
    let served = run(&config, &store, ports, &mut workers, announce, stop).await;
    let stopped = stop_workers(workers).await;
    let closed = store.close().await;
    // A worker's own error says more than the loss of it.
    stopped.and(served).and(closed.map_err(Error::from))?;
    tracing::info!("closed the store");
    Ok(())
}

async fn open(config: Config) -> Result<Store, Error> {
    let opening = spawn_blocking(move || {
        let mut builder = Store::builder(&config.data)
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
        if let Some(keys) = config.max_keys {
            builder = builder.max_keys(keys);
        }
        if let Some(backend) = config.io {
            builder = builder.io(backend);
        }
        let store = builder.clone().open_or_create()?;
        let has = store.stats().capacity_bytes;
        let Some(wanted) = config.size_bytes.filter(|&wanted| wanted != has) else {
            return Ok(store);
        };
        if !config.grows || wanted < has {
            tracing::warn!("the store exists, and keeps its size of {has} bytes");
            return Ok(store);
        }
        // A store shares out its memory when it opens.
        drop(store);
        // It may then hold fewer keys, which only a cache can bear.
        let growing = match config.mode {
            Mode::Cache => Store::builder(&config.data).mode(Mode::Cache).threads(1),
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

/// Leaves the workers that it started in `workers`, also when it fails.
async fn run(
    config: &Config,
    store: &Store,
    ports: Vec<Reserved>,
    workers: &mut Vec<Worker>,
    announce: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let cores = udepot_io::allowed_cores().map_err(Error::Spawn)?;
    let threads = config.threads.map_or(cores.len(), NonZeroUsize::get);
    let counters = Arc::new(Counters::new(threads));
    let (limits, memcached) = (config.limits, Shared::new(config.clone()));
    let common = Arc::new(Common { memcached, memory: Memory::new(limits.buffer_bytes) });
    for (number, &core) in cores.iter().cycle().take(threads).enumerate() {
        let (worker, ready) =
            Worker::spawn(number, core, store.clone(), Arc::clone(&counters), Arc::clone(&common))?;
        workers.push(worker);
        ready.await.map_err(|_| Error::WorkerLost)?;
    }
    let stats = store.stats();
    tracing::info!(
        backend = %stats.backend,
        direct_io = stats.direct_io,
        mode = %stats.mode,
        durability = %stats.durability,
        capacity_bytes = stats.capacity_bytes,
        threads,
        "the workers are ready",
    );

    let mut stop = pin!(stop);
    if stop.as_mut().now_or_never().is_some() {
        return Ok(());
    }
    let ports: Vec<Port> =
        ports.into_iter().map(|port| port.open(limits.backlog)).collect::<Result<_, _>>()?;
    for port in &ports {
        let endpoint = port.endpoint();
        let is_guarded = config.memcached.authenticates()
            || port.transport == Transport::Tls
                && config.tls.as_ref().is_some_and(Tls::authenticates);
        if !is_guarded && matches!(endpoint, Endpoint::Tcp(address) if !address.ip().is_loopback())
        {
            tracing::warn!("anyone who can reach this address can read and write the store");
        }
        tracing::info!("listening for memcached clients on {endpoint}");
    }
    announce();
    tokio::select! {
        _ = join_all(ports.iter().map(|port| listener::deal(port, workers, &counters, limits.connections))), if !ports.is_empty() => {}
        _ = select_all(workers.iter().map(|worker| Box::pin(worker.lost()))) => {
            return Err(Error::WorkerLost);
        }
        () = common.memcached.shutdown.notified() => tracing::info!("stopping, as a client asks"),
        () = stop => tracing::info!("stopping"),
    }
    ports
        .into_iter()
        .for_each(|port| listener::close(port, workers, &counters, limits.connections));
    Ok(())
}

async fn stop_workers(workers: Vec<Worker>) -> Result<(), Error> {
    let threads: Vec<_> = workers.into_iter().map(Worker::stop).collect();
    let joining = spawn_blocking(|| {
        let ends = threads.into_iter().map(|thread| thread.join());
        let ends: Vec<_> = ends.map(|end| end.unwrap_or(Err(Error::WorkerLost))).collect();
        ends.into_iter().collect()
    });
    joining.await.map_err(|_| Error::WorkerLost)?
}
