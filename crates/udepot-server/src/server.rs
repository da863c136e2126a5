//! A server's life: open the store, start the workers, open the ports, and the same in reverse.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_all};
use udepot_ado::Plugins;
use udepot_core::{Mode, Store};

use crate::admin::{Admin, Phase};
use crate::counters::Counters;
use crate::listener::{self, raise_descriptor_limit};
use crate::memcached::Shared;
use crate::opening::{max_downtime, open};
use crate::socket::{Port, Reserved};
use crate::worker::{Common, Worker};
use crate::{Config, Error, Listener, Service, exposure, sizing};

/// A server that has begun to take connections.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ready {
    /// Where it does, with the ports that the system chose.
    pub listeners: Vec<Listener>,
}

/// Serves a store until `stop` finishes, then closes it. Needs a Tokio runtime with I/O and
/// timers, on which it accepts connections and answers the admin port. It raises the process's limit on open files.
///
/// A `stop` during recovery takes effect when recovery ends. If this future is dropped, the
/// workers stop and release the store in the background.
pub async fn serve(config: Config, stop: impl Future<Output = ()>) -> Result<(), Error> {
    serve_and_announce(config, drop, stop).await
}

/// As [`serve`], and calls `announce` once every endpoint takes connections.
pub async fn serve_and_announce(
    mut config: Config,
    announce: impl FnOnce(Ready),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    if max_downtime(&config).is_some() && config.mode != Mode::Cache {
        return Err(Error::settings(
            "a limit on downtime empties the store, so only a cache may have one",
        ));
    }
    if !config.memcached.text && !config.memcached.binary {
        return Err(Error::settings("neither the text nor the binary protocol is left to serve"));
    }
    if config.tokens.is_some() && config.memcached.authenticates() {
        return Err(Error::settings(
            "memcached's users would be a way around the tokens: give only one of the two",
        ));
    }
    if config.listeners.is_empty() {
        config.listeners.push(Listener::default());
    }
    exposure::check(&config)?;
    raise_descriptor_limit(config.limits.connections);
    let ports = config.listeners.iter().map(|listener| Reserved::new(listener, &config));
    let ports: Vec<_> = ports.collect::<Result<_, _>>()?;
    let (admin_ports, ports) = ports.into_iter().partition(|port| port.service == Service::Admin);

    let cores = sizing::worker_cores(&config)?;
    let config = Arc::new(config);
    let common = Arc::new(Common {
        memcached: Arc::new(Shared::new(Arc::clone(&config))),
        counters: Arc::new(Counters::new(cores.len())),
        run: getrandom::u64().map_err(Error::spawn)?,
        outdated: Arc::default(),
        shards: Arc::default(),
        config,
    });
    let admin = Arc::new(Admin::new(Arc::clone(&common.config), Arc::clone(&common.counters)));
    let admin_ports = listen(&common.config, admin_ports)?;
    let life = async {
        let store = open(Arc::clone(&common.config)).await?;
        let mut workers = Vec::new();
        let served = async {
            start_workers(&common, &store, &cores, &mut workers).await?;
            let announce = |ports: &[Port]| {
                admin.enter(Phase::Serving(store.clone()));
                let listeners = ports.iter().chain(&admin_ports).map(Port::describe).collect();
                announce(Ready { listeners });
            };
            run(&common, ports, &workers, announce, stop).await
        };
        let served = served.await;
        admin.enter(Phase::Stopping);
        let stopped = stop_workers(workers).await;
        let closed = store.close().await;
        // A worker's own error says more than the loss of it.
        stopped.and(served).and(closed.map_err(Error::from))?;
        tracing::info!("closed the store");
        Ok(())
    };
    tokio::select! {
        result = life => result,
        _ = join_all(admin_ports.iter().map(|port| admin.serve(port))), if !admin_ports.is_empty() => unreachable!("it never ends"),
    }
}

/// Leaves the workers that it started in `workers`, also when it fails.
async fn start_workers(
    common: &Arc<Common>,
    store: &Store,
    cores: &[Option<usize>],
    workers: &mut Vec<Worker>,
) -> Result<(), Error> {
    // The last worker to end stops the plugins, before the store is closed.
    let plugins = Plugins::open(store, common.config.plugins.clone())?;
    for (number, &core) in cores.iter().enumerate() {
        let (worker, ready) =
            Worker::spawn(number, core, (store.clone(), plugins.clone()), Arc::clone(common))?;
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
        threads = cores.len(),
        "the workers are ready",
    );
    Ok(())
}

fn listen(config: &Config, ports: Vec<Reserved>) -> Result<Vec<Port>, Error> {
    let ports: Vec<Port> =
        ports.into_iter().map(|port| port.open(config.limits.backlog)).collect::<Result<_, _>>()?;
    for port in &ports {
        tracing::info!("listening for {} clients on {}", port.service.name(), port.endpoint());
    }
    Ok(ports)
}

async fn run(
    common: &Common,
    ports: Vec<Reserved>,
    workers: &[Worker],
    announce: impl FnOnce(&[Port]),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut stop = pin!(stop);
    if stop.as_mut().now_or_never().is_some() {
        return Ok(());
    }
    let (ports, limit) = (listen(&common.config, ports)?, common.config.limits.connections);
    announce(&ports);
    tracing::info!("serving");
    tokio::select! {
        _ = join_all(ports.iter().map(|port| listener::deal(port, workers, &common.counters, limit))), if !ports.is_empty() => {}
        _ = select_all(workers.iter().map(|worker| Box::pin(worker.lost()))) => {
            return Err(Error::WorkerLost);
        }
        () = common.memcached.shutdown.notified() => tracing::info!("stopping, as a client asks"),
        () = stop => tracing::info!("stopping"),
    }
    ports.into_iter().for_each(|port| listener::close(port, workers, &common.counters, limit));
    Ok(())
}

async fn stop_workers(workers: Vec<Worker>) -> Result<(), Error> {
    join_all(workers.into_iter().map(Worker::stop)).await.into_iter().collect()
}
