//! A server's life: open the store, start the workers, open the ports, and the same in reverse.

use std::pin::{Pin, pin};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join_all, select_all};
use udepot_ado::Plugins;
use udepot_core::replica::Resume;
use udepot_core::{Mode, Store};
use udepot_replica::{Inbox, Member};

use crate::admin::{Admin, Phase};
use crate::cluster::{MemberThread, PeerPort};
use crate::counters::Counters;
use crate::executor::is_moving;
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
    let peers =
        config.cluster.as_ref().map(|cluster| PeerPort::open(cluster, &config)).transpose()?;
    let (member, inbox) = peers.as_ref().map(|_| Member::new()).unzip();
    let counters = Arc::new(Counters::new(cores.len()));
    let admin = Arc::new(Admin::new(Arc::clone(&config), Arc::clone(&counters), member.clone()));
    let admin_ports = listen(&config, admin_ports)?;
    let mut life = Life {
        common: Common {
            memcached: Arc::new(Shared::new(Arc::clone(&config))),
            run: getrandom::u64().map_err(Error::spawn)?,
            outdated: Arc::default(),
            shards: Arc::default(),
            counters,
            config,
            member,
        },
        cores,
        admin: &admin,
        unopened: Some((ports, |ports: &[Port]| {
            announce(Ready {
                listeners: ports.iter().chain(&admin_ports).map(Port::describe).collect(),
            });
        })),
        ports: Vec::new(),
        peers,
        inbox,
        stop: pin!(stop),
        is_stopping: false,
    };

    tokio::select! {
        result = life.run() => result,
        _ = join_all(admin_ports.iter().map(|port| admin.serve(port))), if !admin_ports.is_empty() => unreachable!("it never ends"),
    }
}

/// What outlasts one opening of the store. A member of a cluster opens its store again in order to
/// discard entries. Its clients are then disconnected, and its ports stay open.
struct Life<'a, A, S> {
    common: Common,
    cores: Vec<Option<usize>>,
    admin: &'a Admin,
    /// The clients' ports until the store is first served, and whom to tell of them.
    unopened: Option<(Vec<Reserved>, A)>,
    ports: Vec<Port>,
    peers: Option<PeerPort>,
    inbox: Option<Inbox>,
    stop: Pin<&'a mut S>,
    /// Whether the server has been told to stop, after which `stop` is not polled again.
    is_stopping: bool,
}

impl<A: FnOnce(&[Port]), S: Future<Output = ()>> Life<'_, A, S> {
    async fn run(&mut self) -> Result<(), Error> {
        let mut resume = self.peers.as_ref().map(|_| Resume::Whole);
        loop {
            resume = self.serve_opening(resume).await?;
            if resume.is_none() || self.is_stopping {
                tracing::info!("closed the store");
                return Ok(());
            }
            self.admin.enter(Phase::Recovering);
        }
    }

    /// Opens the store, serves it and closes it. Returns how to open it again, if that is due.
    async fn serve_opening(&mut self, resume: Option<Resume>) -> Result<Option<Resume>, Error> {
        let common = Arc::new(Common { shards: Arc::default(), ..self.common.clone() });
        let store = open(Arc::clone(&common.config), resume).await?;
        let (mut workers, mut member) = (Vec::new(), None);
        let served = async {
            start_workers(&common, &store, &self.cores, &mut workers).await?;
            if let Some((port, inbox)) = self.peers.as_ref().zip(self.inbox.take()) {
                member =
                    Some(MemberThread::spawn(store.clone(), Arc::clone(&common), port, inbox)?);
            }
            self.deal(&store, &workers, member.as_mut()).await
        };
        let served = served.await;
        self.admin.enter(Phase::Stopping);
        let (stopped, ending) = match member {
            None => (stop_workers(workers).await, Ok(None)),
            Some(member) => {
                self.stop_member(member, workers, matches!(served, Ok(Cause::Member))).await
            }
        };
        let closed = match store.close().await {
            // A member that has entries which are not committed stops as in a crash.
            Err(udepot_core::Error::ReadOnly { cause, .. })
                if matches!(*cause, udepot_core::Error::InDoubt) =>
            {
                Ok(())
            }
            closed => closed.map_err(Error::from),
        };
        // A worker's or the member's own error says more than the loss of it.
        let (resume, cause) = stopped.and(ending).and_then(|resume| Ok((resume, served?)))?;
        closed.map(|()| resume.filter(|_| matches!(cause, Cause::Member)))
    }

    /// The workers' last requests need a member that runs, or else a prompt refusal.
    async fn stop_member(
        &mut self,
        member: MemberThread,
        workers: Vec<Worker>,
        has_ended: bool,
    ) -> (Result<(), Error>, Result<Option<Resume>, Error>) {
        let mut workers = pin!(stop_workers(workers));
        let stopped = if has_ended { None } else { Some(workers.as_mut().await) };
        let (mut inbox, ending) = match member.stop().await {
            Ok(both) => both,
            Err(error) => return (stopped.unwrap_or(Ok(())), Err(error)),
        };
        let stopped = match stopped {
            Some(stopped) => stopped,
            None => tokio::select! {
                stopped = workers => stopped,
                () = inbox.refuse() => unreachable!("it never ends"),
            },
        };
        self.inbox = Some(inbox);
        (stopped, ending)
    }

    /// Deals connections to the workers until the server must stop, or its member has ended.
    async fn deal(
        &mut self,
        store: &Store,
        workers: &[Worker],
        member: Option<&mut MemberThread>,
    ) -> Result<Cause, Error> {
        if self.stop.as_mut().now_or_never().is_some() {
            return Ok(Cause::Stop);
        }
        let Common { config, counters, memcached, .. } = &self.common;
        let (limit, unopened) = (config.limits.connections, self.unopened.take());
        self.admin.enter(Phase::Serving(store.clone()));
        if let Some((ports, announce)) = unopened {
            self.ports = listen(config, ports)?;
            announce(&self.ports);
        }
        tracing::info!("serving");
        let adopt = |peer| listener::deal_one(peer, workers, counters, limit);
        // The other members can forward their writes only while this one still takes connections.
        let stop = async {
            tokio::select! {
                () = memcached.shutdown.notified() => tracing::info!("stopping, as a client asks"),
                () = self.stop.as_mut() => tracing::info!("stopping"),
            }
            self.is_stopping = true;
            OptionFuture::from(self.common.member.as_ref().map(Member::resign)).await;
        };
        tokio::select! {
            _ = join_all(self.ports.iter().map(|port| listener::deal(port, workers, counters, limit))), if !self.ports.is_empty() => {}
            Some(_) = OptionFuture::from(self.peers.as_ref().map(|port| port.deal(adopt))) => {}
            Some(()) = OptionFuture::from(member.map(MemberThread::ended)) => return Ok(Cause::Member),
            _ = select_all(workers.iter().map(|worker| Box::pin(worker.lost()))) => {
                return Err(Error::WorkerLost);
            }
            () = stop => {}
        }
        self.ports.drain(..).for_each(|port| listener::close(port, workers, counters, limit));
        Ok(Cause::Stop)
    }
}

/// Why the store is no longer served.
enum Cause {
    Stop,
    /// The member of a cluster has ended by itself.
    Member,
}

/// Leaves the workers that it started in `workers`, also when it fails.
async fn start_workers(
    common: &Arc<Common>,
    store: &Store,
    cores: &[Option<usize>],
    workers: &mut Vec<Worker>,
) -> Result<(), Error> {
    // The last worker to end stops the plugins, before the store is closed.
    let watched = store.clone();
    let hold = move || {
        let store = watched.clone();
        async move { is_moving(&store).await }.boxed()
    };
    let plugins = Plugins::open_with_hold(store, common.config.plugins.clone(), Box::new(hold))?;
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

async fn stop_workers(workers: Vec<Worker>) -> Result<(), Error> {
    join_all(workers.into_iter().map(Worker::stop)).await.into_iter().collect()
}
