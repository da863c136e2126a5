//! The executor: one worker's only way to the store, for every protocol.
//!
//! [`Executor::execute`] checks a request's rights, sets memory aside for its reply, carries it out
//! and records its latency. To add a command, add it to [`Command`], to [`Class::of`] and to
//! [`Executor::dispatch`], and then to the codec of each protocol that offers it. The usual get
//! has a [shorter way](direct) through the same checks.

mod budget;
mod class;
mod client;
mod context;
mod data;
mod direct;
mod edit;
mod faults;
mod figures;
mod keys;
mod member;
mod outdated;
mod pools;
mod ranges;
mod shards;
mod source;
mod streams;
mod views;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use udepot_ado::Plugins;
use udepot_core::{Condition, Durability, Error, GetQueue, LocalStore, PoolOptions};
use udepot_proto::command::{Code, Command, Fault, Reply, Request};

pub(crate) use self::budget::{Budget, Needs, ValueLimits};
pub(crate) use self::class::{Class, Keys, Kind};
pub(crate) use self::client::Client;
use self::context::Context;
pub(crate) use self::data::{Answer, Data};
pub(crate) use self::direct::{Begun, DirectGet};
pub(crate) use self::faults::hidden_message;
use self::faults::{Attempt, Faults, Stop};
pub(crate) use self::member::Group;
use self::outdated::Outdated;
pub(crate) use self::outdated::OutdatedKeys;
use self::pools::Pools;
use self::shards::Gate;
pub(crate) use self::shards::{PLACEMENT_POOL, Shards, is_moving, is_reserved_pool};
use self::source::Source;
use self::streams::{ClientStreams, StreamTable};
use self::views::{ClientViews, ViewTable};
use crate::Service;
use crate::auth::{Need, Pass, Right};
use crate::counters::{Counters, Tally, WorkerCounters};
use crate::latencies::Operation;

pub(crate) struct Executor {
    store: LocalStore,
    plugins: Plugins,
    pools: Pools,
    streams: Rc<StreamTable>,
    views: Rc<ViewTable>,
    /// How many clients there have been, which numbers the next.
    clients: Cell<u64>,
    outdated: Outdated,
    gate: Gate,
    /// `None` unless the server is a member of a cluster.
    group: Option<Group>,
    faults: Faults,
    durability: Durability,
    counters: WorkerCounters,
    /// The latest reading of the clock, which many requests share.
    clock: Cell<Instant>,
}

impl Executor {
    pub(crate) fn new(
        store: LocalStore,
        plugins: Plugins,
        counters: WorkerCounters,
        outdated: Arc<OutdatedKeys>,
        shards: &Arc<Shards>,
        group: Option<Group>,
    ) -> Self {
        Self {
            plugins,
            pools: Pools::new(store.clone()),
            streams: Rc::default(),
            views: Rc::default(),
            clients: Cell::new(0),
            outdated: Outdated::new(outdated, &store),
            gate: Gate::new(shards, &store),
            group,
            faults: Faults::new(counters.clone()),
            durability: store.stats().durability,
            counters,
            clock: Cell::new(Instant::now()),
            store,
        }
    }

    /// The state of a new client.
    pub(crate) fn client(&self, service: Service, pass: Pass, limits: ValueLimits) -> Rc<Client> {
        let client = self.clients.replace(self.clients.get() + 1);
        let streams = ClientStreams { table: Rc::clone(&self.streams), client };
        let views = ClientViews { table: Rc::clone(&self.views), client };
        let (reads_locally, visit) = Default::default();
        Rc::new(Client {
            service,
            pass,
            limits: limits.into(),
            reads_locally,
            streams,
            views,
            visit,
        })
    }

    /// Writes, and the steps of one stream or view, take effect in the order in which these futures are
    /// first polled. Once there is an answer, the `budget` holds the memory of its reply.
    #[inline]
    pub(crate) async fn execute(
        &self,
        client: &Client,
        request: &Request,
        budget: &Budget,
    ) -> Result<Answer, Needs> {
        if let Err(fault) = client.pass.check(Class::of(request).need) {
            return Ok(Err(self.refuse(fault)));
        }
        match &self.group {
            None => self.execute_here(client, request, budget).await,
            Some(group) => Box::pin(self.execute_in_group(group, client, request, budget)).await,
        }
    }

    /// Carries out a request that its client may make, on this server's store.
    #[inline]
    async fn execute_here(
        &self,
        client: &Client,
        request: &Request,
        budget: &Budget,
    ) -> Result<Answer, Needs> {
        let (class, start) = (Class::of(request), self.read_clock());
        let _admission = match self.admit(request).await {
            Ok(admission) => admission,
            Err(fault) => return Ok(Err(fault)),
        };
        let mut may_retry = true;
        let answer = loop {
            match self.dispatch(client, request, budget).await {
                Ok(reply) => break Ok(reply),
                Err(Stop::Needs(needs)) => return Err(needs),
                // The handle was of a dropped pool, and another pool may have the name by now.
                Err(Stop::Store(Error::NoSuchPool { .. }))
                    if std::mem::take(&mut may_retry) && self.pools.is_replaced(&request.pool) => {}
                Err(Stop::Store(error)) => {
                    self.outdated.note_failure(class.written_keys(), &error);
                    break Err(self.faults.of_store(&error));
                }
                Err(Stop::Plugin(error)) => break Err(self.faults.of_plugin(&error)),
                Err(Stop::Fault(fault)) => break Err(self.refuse(fault)),
            }
        };
        self.read_clock();
        Ok(self.conclude(answer, budget, (client.service, &request.pool, class.operation), start))
    }

    /// Accounts for the memory and the latency of an answer, as of the last [`read_clock`](Self::read_clock).
    #[inline]
    fn conclude(
        &self,
        answer: Answer,
        budget: &Budget,
        (service, pool, operation): (Service, &[u8], Operation),
        start: Instant,
    ) -> Answer {
        budget.settle(&answer);
        self.tally().latencies.note(service, operation, self.clock.get() - start);
        self.tally().pools.note(pool, operation, answer.is_ok());
        answer
    }

    /// Reads the clock, and keeps the reading for the requests that follow.
    #[inline]
    pub(crate) fn read_clock(&self) -> Instant {
        self.clock.set(Instant::now());
        self.clock.get()
    }

    /// A queue for the reads of direct gets, which wakes `waker` when some have finished.
    pub(crate) fn get_queue(&self, waker: Waker) -> GetQueue {
        GetQueue::new(&self.store, waker)
    }

    /// Each command but a get, a put and a delete runs in a box. Otherwise the largest of them would
    /// set the size of every request's future.
    #[inline]
    async fn dispatch(&self, client: &Client, request: &Request, budget: &Budget) -> Attempt {
        let Self { store, plugins, pools, outdated, faults, .. } = self;
        let (name, limits, done) = (&request.pool[..], client.limits.get(), |()| Reply::Done);
        let context = || Context {
            pass: &client.pass,
            is_peer: client.visit.is_peer.get(),
            limits,
            pools,
            outdated,
            faults,
            budget,
        };
        Ok(match &request.command {
            Command::Get { key } | Command::Fetch { key, .. } if outdated.contains(key) => {
                Reply::Absent
            }
            Command::Get { key } => {
                keys::get(&*pools.known(name)?, key, limits.reply_bytes, budget).await?
            }
            Command::Put { key, options, value } => {
                let pool = pools.known(name)?;
                match pool.put_with(key, value, *options).await {
                    Err(error) if options.condition == Condition::Always => {
                        Err(Box::pin(outdated.drop_value(&pool, key, error)).await)?
                    }
                    result => Reply::Stored(result?),
                }
            }
            Command::Delete { key, condition } => {
                keys::found(pools.known(name)?.delete_if(key, *condition).await?)
            }
            Command::Fetch { key, fetch } => {
                let mut fetch = *fetch;
                // A client that may only read cannot replace the value, so it must not claim that right.
                fetch.claims &= client.pass.allows(Need::Pool(Right::Write, name));
                keys::fetch(&*pools.known(name)?, key, &fetch, limits, budget).await?
            }
            Command::Edit { key, edit } => {
                let plan = |old: Option<&_>| edit::plan_edit(edit, old);
                Box::pin(keys::update(&*pools.known(name)?, key, plan, limits, budget)).await?
            }
            Command::Touch { key, expiry } => {
                Box::pin(keys::touch(&*pools.known(name)?, key, *expiry, budget)).await?
            }
            Command::PutRange { key, condition, offset, data } => {
                let pool = pools.known(name)?;
                Box::pin(keys::put_range(&pool, key, (*offset, data), *condition, budget)).await?
            }
            Command::Apply(batch) => {
                Reply::Applied(Box::pin(pools.known(name)?.apply(batch)).await?)
            }
            Command::Increment { key, amount } => {
                Box::pin(keys::increment(&*pools.known(name)?, key, *amount, budget)).await?
            }
            Command::Range { range, has_values } => {
                let source = || pools.known(name).map(Source::Live);
                Box::pin(async { ranges::page(&source()?, range, *has_values, context()).await })
                    .await?
            }

            Command::Hello { .. } => {
                Err(Fault::new(Code::Invalid, "Hello must be the first call"))?
            }
            Command::Ping => Reply::Done,
            Command::Stats => Reply::Stats(figures::figures(&self.stats(), self.counters())),
            Command::Flush => done(Box::pin(store.flush()).await?),
            Command::Grow { capacity_bytes } => done(Box::pin(store.grow(*capacity_bytes)).await?),
            Command::Cluster(_) => Err(Fault::new(
                Code::Invalid,
                "this server is not a member of a cluster: start it with --node and --cluster",
            ))?,
            Command::Shard(command) => {
                Box::pin(self.run_shard_command(client, &request.pool, command, budget)).await?
            }
            Command::LocalReads(is_allowed) => {
                client.reads_locally.set(*is_allowed);
                Reply::Done
            }

            Command::ListPools => pools::page(store.pools(), name, &client.pass, budget)?,
            Command::PoolInfo => Reply::Pools(vec![pools.current(name)?.pool_info()?], false),
            Command::CreatePool { quota_bytes, is_ordered } => {
                let options = quota_bytes
                    .iter()
                    .copied()
                    .fold(PoolOptions::new().ordered(*is_ordered), PoolOptions::quota);
                Box::pin(store.create_pool(pools::text(name)?, options))
                    .await
                    .map(|_| Reply::Done)?
            }
            Command::DropPool => done(Box::pin(store.drop_pool(pools::text(name)?)).await?),
            Command::Clear => done(Box::pin(pools.current(name)?.clear()).await?),
            Command::ClearAt(deadline) => {
                done(Box::pin(pools.current(name)?.clear_at(*deadline)).await?)
            }
            Command::SetQuota { quota_bytes } => {
                done(Box::pin(pools.current(name)?.set_quota(*quota_bytes)).await?)
            }

            Command::SetOrdered(is_ordered) => {
                done(Box::pin(pools.current(name)?.set_ordered(*is_ordered)).await?)
            }

            Command::InView { command, .. } if command.stream().is_some() => {
                Box::pin(client.streams.step(request, &client.views, context())).await?
            }
            Command::OpenReader { .. }
            | Command::Read { .. }
            | Command::OpenWriter { .. }
            | Command::Append { .. }
            | Command::Finish { .. }
            | Command::OpenScan { .. }
            | Command::OpenStoreScan { .. }
            | Command::OpenBackup { .. }
            | Command::Next { .. }
            | Command::Close { .. } => {
                Box::pin(client.streams.step(request, &client.views, context())).await?
            }
            Command::OpenSnapshot { .. }
            | Command::Begin { .. }
            | Command::InView { .. }
            | Command::Commit { .. }
            | Command::Rollback { .. }
            | Command::Restart { .. } => Box::pin(client.views.step(request, context())).await?,

            Command::Invoke { key, value, request } => {
                let pool = pools.known(name)?;
                budget.require(budget::INVOCATION_BYTES)?;
                Reply::Data(Data::Made(match value {
                    None => Box::pin(plugins.invoke(&*pool, key, request)).await?,
                    Some(value) => {
                        Box::pin(plugins.invoke_put(&*pool, key, value, request)).await?
                    }
                }))
            }
            Command::Attach { name: plugin, options, module } => {
                let (pool, options) = (pools.current(name)?, options.clone());
                match &module[..] {
                    [] => Box::pin(plugins.attach_native(&*pool, plugin, options)).await?,
                    module => Box::pin(plugins.attach(&*pool, plugin, module, options)).await?,
                }
                Reply::Done
            }
            Command::Detach { name: plugin } => {
                done(Box::pin(plugins.detach(&*pools.current(name)?, plugin)).await?)
            }
            Command::ListPlugins => Reply::Plugins(plugins.list(&*pools.current(name)?)?),
        })
    }

    /// Hints that the request is about to be executed.
    #[inline]
    pub(crate) fn prefetch(&self, request: &Request) {
        if let Keys::One(key) = Class::of(request).keys
            && let Some(pool) = self.pools.remembered(&request.pool)
        {
            pool.prefetch(key);
        }
    }

    /// Counts a fault that did not come from the store in the metrics.
    pub(crate) fn refuse(&self, fault: Fault) -> Fault {
        self.faults.count(fault)
    }

    /// Logs the cause of a failure that a protocol cannot tell its client.
    pub(crate) fn log(&self, cause: &str) {
        self.faults.log(&cause);
    }

    /// Closes unused streams and views whenever others lack what those hold. It never ends.
    pub(crate) async fn reclaim_streams(self: Rc<Self>) {
        tokio::join!(
            self.streams.reclaim(self.counters(), &self.views),
            self.views.reclaim(self.counters())
        );
    }

    pub(crate) fn stats(&self) -> udepot_core::Stats {
        shards::users_stats(&self.store)
    }

    /// Whether the server passes writes on to the leader of its cluster.
    pub(crate) fn is_follower(&self) -> bool {
        self.group.as_ref().is_some_and(Group::is_follower)
    }

    pub(crate) fn durability(&self) -> Durability {
        self.durability
    }

    /// The server's uptime at the last [`read_clock`](Self::read_clock).
    #[inline]
    pub(crate) fn recent_uptime(&self) -> Duration {
        self.counters().uptime_at(self.clock.get())
    }

    /// The counts of all workers.
    #[inline]
    pub(crate) fn counters(&self) -> &Counters {
        self.counters.all()
    }

    /// This worker's counts.
    #[inline]
    pub(crate) fn tally(&self) -> &Tally {
        self.counters.own()
    }
}
