//! A thread with its own runtime, its own handle on the store, and its connections.

use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinSet, LocalSet, unconstrained};
use udepot_ado::Plugins;
use udepot_core::{Backend, Store};
use udepot_replica::Member;

use crate::auth::Pass;
use crate::connection::{Connections, EventLoop};
use crate::counters::{Counter, Counters, WorkerCounters};
use crate::executor::{Executor, Group, OutdatedKeys, Shards, ValueLimits};
use crate::forwarded::ForwardedCodec;
use crate::memcached::{self, MemcachedCodec, Shared};
use crate::memory::Memory;
use crate::native::NativeCodec;
use crate::opening::drop_downtime_pool;
use crate::socket::{Accepted, Transport};
use crate::{Config, Error, Service, grpc};

/// How long connections get to finish once the server is stopping.
const GRACE: Duration = Duration::from_secs(3);

/// What all workers share.
#[derive(Clone)]
pub(crate) struct Common {
    pub(crate) memcached: Arc<Shared>,
    pub(crate) config: Arc<Config>,
    pub(crate) counters: Arc<Counters>,
    /// A random number, by which clients can tell that the server has started again.
    pub(crate) run: u64,
    pub(crate) outdated: Arc<OutdatedKeys>,
    pub(crate) shards: Arc<Shards>,
    /// `None` unless the server is a member of a cluster.
    pub(crate) member: Option<Member>,
}

/// What one worker's connections share.
struct Local {
    executor: Rc<Executor>,
    common: Arc<Common>,
    memory: Rc<Memory>,
    memcached: Connections<MemcachedCodec>,
    native: Connections<NativeCodec>,
    /// Only a member of a cluster has these.
    forwarded: Option<Connections<ForwardedCodec>>,
}

/// A connection's place in its worker's count, which is given up on drop.
struct Seat(WorkerCounters);

impl Seat {
    fn take(counters: WorkerCounters) -> Self {
        counters.own().add(Counter::OpenConnections, 1);
        counters.own().add(Counter::TotalConnections, 1);
        Self(counters)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.own().subtract(Counter::OpenConnections, 1);
    }
}

type Client = (Accepted, Seat);

/// The accepting thread's handle on a worker.
pub(crate) struct Worker {
    counters: WorkerCounters,
    clients: mpsc::Sender<Client>,
    thread: JoinHandle<Result<(), Error>>,
    /// Closes when the thread has nothing left to do.
    ended: oneshot::Receiver<()>,
}

impl Worker {
    /// Also gives a channel that yields once the worker can serve, and closes if it cannot.
    pub(crate) fn spawn(
        number: usize,
        core: Option<usize>,
        store: (Store, Plugins),
        common: Arc<Common>,
    ) -> Result<(Self, oneshot::Receiver<()>), Error> {
        let (clients, arrivals) = mpsc::channel(common.config.limits.connections.max(1));
        let counters = WorkerCounters::new(&common.counters, number);
        let ((ready, readiness), (running, ended)) = (oneshot::channel(), oneshot::channel());
        let thread = thread::Builder::new().name(format!("udepot-net-{number}")).spawn(move || {
            let _running = running;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let work = work((number, core), store, common, arrivals, ready);
            LocalSet::new().block_on(&runtime.map_err(Error::spawn)?, work)
        });
        let thread = thread.map_err(Error::spawn)?;
        Ok((Self { counters, clients, thread, ended }, readiness))
    }

    pub(crate) fn connections(&self) -> u64 {
        self.counters.own().get(Counter::OpenConnections)
    }

    /// The queue has room for every connection there can be, so this fails only if the worker is
    /// [`lost`](Self::lost), and the client is then disconnected.
    pub(crate) fn adopt(&self, socket: Accepted) {
        _ = self.clients.try_send((socket, Seat::take(self.counters.clone())));
    }

    /// Finishes if the worker stops without being asked to.
    pub(crate) async fn lost(&self) {
        self.clients.closed().await;
    }

    /// Asks the worker to stop, and waits until it has let go of the store.
    pub(crate) async fn stop(self) -> Result<(), Error> {
        drop(self.clients);
        _ = self.ended.await;
        self.thread.join().unwrap_or(Err(Error::WorkerLost))
    }
}

async fn work(
    (number, core): (usize, Option<usize>),
    (store, plugins): (Store, Plugins),
    common: Arc<Common>,
    mut arrivals: mpsc::Receiver<Client>,
    ready: oneshot::Sender<()>,
) -> Result<(), Error> {
    // Threads that the back end starts while attaching are not confined to this core.
    let (local, driver) = store.local_on_tokio()?;
    if let Some(core) = core
        && let Err(error) = udepot_io::pin_to_core(core)
    {
        tracing::warn!(core, %error, "cannot pin a worker; it runs on any core");
    }
    let mut driver = tokio::task::spawn_local(driver);
    let config = &common.config;
    if number == 0 {
        drop_downtime_pool(&local, config).await?;
    }
    // An operator who has chosen another back end may have done so to keep clear of io_uring.
    let tries_io_uring = matches!(
        local.stats().backend,
        Backend::Uring | Backend::Polled | Backend::Passthrough | Backend::Vfio
    );
    let counters = WorkerCounters::new(&common.counters, number);
    let executor = Rc::new(Executor::new(
        local,
        plugins,
        counters,
        Arc::clone(&common.outdated),
        &common.shards,
        common
            .member
            .clone()
            .zip(config.cluster.as_ref())
            .map(|(member, cluster)| Group::new(member, cluster.tls.clone())),
    ));
    let memory =
        Rc::new(Memory::new(config.limits.buffer_bytes / common.counters.workers() as u64));
    let (memcached_loop, memcached) = EventLoop::new(&executor, &memory, config);
    let (native_loop, native) = EventLoop::new(&executor, &memory, config);
    let mut loops = JoinSet::new();
    loops.spawn_local(unconstrained(memcached_loop.run(tries_io_uring)));
    loops.spawn_local(unconstrained(native_loop.run(tries_io_uring)));
    let forwarded = common.member.is_some().then(|| {
        let (forwarded_loop, forwarded) = EventLoop::new(&executor, &memory, config);
        loops.spawn_local(unconstrained(forwarded_loop.run(tries_io_uring)));
        forwarded
    });
    let local = Rc::new(Local { executor, common, memory, memcached, native, forwarded });
    let reclaimer = tokio::task::spawn_local(Rc::clone(&local.executor).reclaim_streams());
    let (stop, stopping) = watch::channel(());
    let mut connections = JoinSet::new();
    _ = ready.send(());

    loop {
        tokio::select! {
            client = arrivals.recv() => {
                let Some(client) = client else { break };
                connections.spawn_local(serve(client, Rc::clone(&local), stopping.clone()));
            }
            Some(_) = connections.join_next() => {}
            _ = loops.join_next() => return Err(Error::WorkerLost),
            _ = &mut driver => return Err(Error::WorkerLost),
        }
    }

    drop(stop);
    local.memcached.stop();
    local.native.stop();
    local.forwarded.iter().for_each(Connections::stop);
    reclaimer.abort();
    let finish = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(GRACE, finish).await.is_err() {
        tracing::warn!(
            connections = connections.len(),
            "disconnecting clients that did not finish"
        );
    }
    connections.shutdown().await;
    loops.shutdown().await;
    drop(local);
    driver.await.map_err(|_| Error::WorkerLost)
}

async fn serve((accepted, _seat): Client, local: Rc<Local>, stopping: watch::Receiver<()>) {
    let (Local { executor, common, memory, .. }, service) = (&*local, accepted.service);
    let (config, is_peer) = (&common.config, matches!(accepted.transport, Transport::Peer(_)));
    let Some(stream) = accepted.establish(config.tls.as_ref(), executor.tally()).await else {
        return;
    };
    if let Some(forwarded) = local.forwarded.as_ref().filter(|_| is_peer) {
        // The peer has checked the rights of its own client.
        let client = executor.client(service, Pass::new(None), ValueLimits::STREAMING);
        return Box::pin(forwarded.serve(
            stream,
            ForwardedCodec::new(&client, config.limits.value_bytes),
            client,
        ))
        .await;
    }
    let client = |limits| executor.client(service, Pass::new(config.tokens.as_ref()), limits);
    match service {
        Service::Memcached => {
            let client = client(memcached::value_limits(config));
            local
                .memcached
                .serve(stream, MemcachedCodec::new(executor, &client, &common.memcached), client)
                .await;
        }
        Service::Native => {
            let client = client(ValueLimits::STREAMING);
            local
                .native
                .serve(stream, NativeCodec::new(executor, &client, common.run), client)
                .await;
        }
        // In a box, gRPC adds nothing to the size of the other protocols' connections.
        Service::Grpc => Box::pin(grpc::serve(stream, executor, config, memory, stopping)).await,
        Service::Admin => unreachable!("no worker serves it"),
    }
}
