//! Requests on a member of a replicated group.
//!
//! A read runs on the node that got it, after the node has caught up with the leader. A write runs on
//! the leader, so a follower forwards it. Rights are checked where the client is.

mod remotes;
mod site;
mod upstream;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::unconstrained;
use tokio::time::{Instant, timeout};
use udepot_core::extension;
use udepot_proto::command::{
    self, ClusterCommand, Code, Command, Fault, Reply, Request, ShardCommand,
};
use udepot_proto::native::ClientLimits;
use udepot_replica::{Member, Route, unavailable};

use self::remotes::Remotes;
use self::site::{Site, is_final};
use self::upstream::Upstream;
use super::shards::{PLACEMENT_KEY, PLACEMENT_POOL};
use super::{Answer, Budget, Class, Client, Data, Executor, Keys, Kind, Needs};
use crate::Tls;
use crate::auth::{Need, Right};

/// For so long, a request that has done nothing is tried again while the lead changes hands.
const RETRY_PATIENCE: Duration = Duration::from_millis(2500);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// One worker's way to the rest of its group.
pub(crate) struct Group {
    member: Member,
    tls: Option<Tls>,
    upstreams: RefCell<Vec<Rc<Upstream>>>,
}

impl Group {
    pub(crate) fn new(member: Member, tls: Option<Tls>) -> Self {
        Self { member, tls, upstreams: RefCell::default() }
    }

    pub(super) fn is_follower(&self) -> bool {
        self.member.route() != Route::Local
    }

    fn upstream(&self, address: Arc<str>, client: &Client) -> Rc<Upstream> {
        let super::ValueLimits { reply_bytes, stores_large_values } = client.limits.get();
        let limits = ClientLimits {
            reply_bytes: reply_bytes.try_into().unwrap_or(u32::MAX),
            stores_large_values,
        };
        let upstreams = &mut *self.upstreams.borrow_mut();
        upstreams.retain(|one| one.address == address && !one.has_ended());
        let found = upstreams.iter().find(|one| one.limits == limits).cloned();
        found.unwrap_or_else(|| {
            let upstream = Upstream::open(address, limits, self.member.clone(), self.tls.clone());
            upstreams.push(Rc::clone(&upstream));
            upstream
        })
    }
}

/// What a member keeps for one client.
#[derive(Default)]
pub(crate) struct Visit {
    /// Whether the client is another member, whose requests are never forwarded again.
    pub(crate) is_peer: Cell<bool>,
    remotes: Remotes,
    /// Writes and the steps of streams start in the order of their arrival. So each holds this lock
    /// while it waits for a leader, and lets go of it just before it starts.
    turn: Mutex<()>,
    /// How many requests have asked for their turn.
    arrivals: Cell<u64>,
    /// How many requests for the leader have been answered as unavailable.
    refusals: Cell<u64>,
}

impl Visit {
    /// Returns the number of the arrival too.
    async fn take_turn(&self) -> (u64, MutexGuard<'_, ()>) {
        self.arrivals.set(self.arrivals.get() + 1);
        // Tokio may otherwise return for fairness before the request has a place in the queue.
        (self.arrivals.get(), unconstrained(self.turn.lock()).await)
    }
}

fn has_code(answer: &Result<Answer, Needs>, code: Code) -> bool {
    matches!(answer, Ok(Err(fault)) if fault.code == code)
}

impl Executor {
    /// As [`execute_here`](Self::execute_here), wherever the request has to run.
    pub(super) async fn execute_in_group(
        &self,
        group: &Group,
        client: &Client,
        request: &Request,
        budget: &Budget,
    ) -> Result<Answer, Needs> {
        let call = Call { executor: self, group, client, request, budget };
        match Site::of(&request.command) {
            Site::Here => self.execute_here(client, request, budget).await,
            Site::CaughtUp => call.read().await,
            Site::Leader => call.on_leader().await,
            Site::Beside(number) => call.step(number).await,
        }
    }
}

/// One request on its way.
#[derive(Clone, Copy)]
struct Call<'a> {
    executor: &'a Executor,
    group: &'a Group,
    client: &'a Client,
    request: &'a Request,
    budget: &'a Budget,
}

impl Call<'_> {
    async fn here(self) -> Result<Answer, Needs> {
        Box::pin(self.executor.execute_here(self.client, self.request, self.budget)).await
    }

    fn refuse(self, fault: Fault) -> Result<Answer, Needs> {
        Ok(Err(self.executor.refuse(fault)))
    }

    async fn read(self) -> Result<Answer, Needs> {
        let (member, class) = (&self.group.member, Class::of(self.request));
        let is_in_order = !matches!(class.kind, Kind::Read | Kind::Claim);
        let turn = if is_in_order { Some(self.client.visit.take_turn().await) } else { None };
        let is_good_enough = self.client.reads_locally.get() && member.is_readable();
        if !is_good_enough && let Err(fault) = member.catch_up().await {
            return self.refuse(fault);
        }
        // The leader's order may be complete, and a snapshot here would lack it for good.
        let lacks_order = matches!(self.request.command, Command::OpenSnapshot { .. })
            && !is_good_enough
            && !self.client.visit.is_peer.get()
            && extension::is_building_order(&self.executor.store);
        match (turn, lacks_order.then(|| member.route())) {
            (Some((_, turn)), Some(Route::Leader(address))) => {
                let upstream = self.group.upstream(address, self.client);
                return Box::pin(self.forward(&upstream, turn)).await;
            }
            (turn, _) => drop(turn),
        }
        let answer = self.here().await;
        // A claim may turn out to be a write, and a follower's order may wait to be built again.
        let needs_leader = match self.request.command {
            Command::Fetch { .. } => has_code(&answer, Code::Unavailable),
            Command::Range { .. } => {
                has_code(&answer, Code::NotOrdered) && self.group.is_follower()
            }
            _ => false,
        };
        if needs_leader {
            return Box::pin(self.on_leader()).await;
        }
        if self.has_repaired(&answer).await { self.here().await } else { answer }
    }

    /// Whether the request has met damage, and may succeed now that peers' copies were sought.
    async fn has_repaired(self, answer: &Result<Answer, Needs>) -> bool {
        if !has_code(answer, Code::Damaged) {
            return false;
        }
        let Some((pool, key)) = self.key() else { return false };
        // Each request on a key reads the placement first, if that may have changed.
        let has_placement = self.group.member.repair(PLACEMENT_POOL, PLACEMENT_KEY).await;
        let Ok(pool) = str::from_utf8(&pool) else { return has_placement };
        self.group.member.repair(pool, &key).await || has_placement
    }

    /// The pool and the key that the request reads, if it names one key and can be carried out again.
    fn key(self) -> Option<(Bytes, Bytes)> {
        let key = match (self.request.command.split_view().1, Class::of(self.request).keys) {
            (&Command::Read { stream, .. }, _) => return self.client.streams.key_of_reader(stream),
            (Command::Shard(command), _) if **command == ShardCommand::Placement => {
                return Some((PLACEMENT_POOL.into(), PLACEMENT_KEY.into()));
            }
            (
                Command::Get { key }
                | Command::OpenReader { key, .. }
                | Command::Invoke { key, .. },
                _,
            ) => key,
            (_, Keys::One(key)) => key,
            _ => return None,
        };
        Some((self.request.pool.clone(), Bytes::copy_from_slice(key)))
    }

    async fn on_leader(self) -> Result<Answer, Needs> {
        let (member, visit, start) = (&self.group.member, &self.client.visit, Instant::now());
        let is_status = self.request.command == Command::Cluster(ClusterCommand::Status);
        let (refusals, (mut arrival, mut turn)) = (visit.refusals.get(), visit.take_turn().await);
        loop {
            let route = match member.route() {
                Route::Electing if !is_status && !visit.is_peer.get() => {
                    member.settled_route().await.unwrap_or(Route::Nowhere)
                }
                route => route,
            };
            let answer = match &route {
                Route::Local => {
                    drop(turn);
                    self.as_leader().await
                }
                Route::Leader(address) if !visit.is_peer.get() => {
                    let upstream = self.group.upstream(Arc::clone(address), self.client);
                    self.forward(&upstream, turn).await
                }
                _ if is_status => return self.as_leader().await,
                _ => {
                    visit.refusals.set(visit.refusals.get() + 1);
                    return self.refuse(unavailable());
                }
            };
            if is_status && matches!(answer, Ok(Err(_))) {
                return self.as_leader().await;
            }
            if !has_code(&answer, Code::Unavailable) {
                return answer;
            }
            // Another try must not come after a later write of the same client. Nor may it pass an earlier
            // write that was refused, which the client could then no longer send again.
            let may_retry = !visit.is_peer.get()
                && arrival == visit.arrivals.get()
                && refusals == visit.refusals.get()
                && start.elapsed() < RETRY_PATIENCE;
            if !may_retry {
                visit.refusals.set(visit.refusals.get() + 1);
                return answer;
            }
            (arrival, turn) = visit.take_turn().await;
            _ = timeout(RETRY_INTERVAL, member.next_route(&route)).await;
        }
    }

    /// Carries out the request on a store that takes itself for the leader's.
    async fn as_leader(self) -> Result<Answer, Needs> {
        let member = &self.group.member;
        match &self.request.command {
            Command::Cluster(ClusterCommand::Status) => {
                return Ok(Ok(Reply::Cluster(member.standing().status.into())));
            }
            Command::Cluster(change) => {
                return member
                    .change(change.clone())
                    .await
                    .map_or_else(|fault| self.refuse(fault), |()| Ok(Ok(Reply::Done)));
            }
            _ => {}
        }
        let start = member.now();
        let mut answer = self.here().await;
        if self.has_repaired(&answer).await {
            answer = self.here().await;
        }
        let is_doubtful = [Code::Unavailable, Code::InDoubt, Code::Io, Code::Internal]
            .iter()
            .any(|&code| has_code(&answer, code));
        if answer.is_err() || is_doubtful || !is_final(&self.request.command) {
            return answer;
        }
        member.confirm(start).await.map_or_else(|fault| self.refuse(fault), |()| answer)
    }

    /// Carries out a step of the stream or the view that has this number.
    async fn step(self, number: u64) -> Result<Answer, Needs> {
        let (visit, command) = (&self.client.visit, &self.request.command);
        let (_, turn) = visit.take_turn().await;
        let Some(upstream) = visit.remotes.upstream(number) else {
            drop(turn);
            return self.as_leader().await;
        };
        if matches!(command, Command::Close { .. }) {
            visit.remotes.close(number);
            return Ok(Ok(Reply::Done));
        }
        let answer = self.forward(&upstream, turn).await;
        if matches!(command, Command::Finish { .. } | Command::Shard(_)) {
            visit.remotes.close(number);
        }
        answer
    }

    async fn forward(
        self,
        upstream: &Rc<Upstream>,
        turn: MutexGuard<'_, ()>,
    ) -> Result<Answer, Needs> {
        let Self { executor, client, budget, .. } = self;
        let (start, mut request) = (executor.read_clock(), self.request.clone());
        if let Command::Fetch { fetch, .. } = &mut request.command {
            fetch.claims &= client.pass.allows(Need::Pool(Right::Write, &request.pool));
        }
        upstream.wait_for_room().await;
        let opened = match client.visit.remotes.renumber(&mut request, upstream, &client.pass) {
            Ok(opened) => opened,
            Err(fault) => return self.refuse(fault),
        };
        let answer = upstream.send(&request);
        drop(turn);
        let answer = match answer.await {
            Ok(reply) => Ok(with_data(reply)),
            Err(fault) if fault.code == Code::InDoubt && !request.command.is_write() => {
                Err(executor.refuse(unavailable()))
            }
            Err(fault) => Err(executor.refuse(fault)),
        };
        if let Some(number) = opened.filter(|_| matches!(answer, Err(_) | Ok(Reply::Absent))) {
            client.visit.remotes.close(number);
        }
        executor.read_clock();
        Ok(executor.conclude(
            answer,
            budget,
            (client.service, &request.pool, Class::of(&request).operation),
            start,
        ))
    }
}

/// The leader's reply, as one of this server's.
fn with_data(reply: Reply) -> Reply<Data> {
    let entries = |entries: Vec<Result<command::Entry, Fault>>| {
        let entry = |command::Entry { pool, key, value_bytes, value }| command::Entry {
            pool,
            key,
            value_bytes,
            value: value.map(|(head, bytes)| (head, Data::Made(bytes))),
        };
        entries.into_iter().map(|item| item.map(entry)).collect()
    };
    match reply {
        Reply::Done => Reply::Done,
        Reply::Absent => Reply::Absent,
        Reply::Welcome(welcome) => Reply::Welcome(welcome),
        Reply::Value(head, bytes) => Reply::Value(head, Data::Made(bytes)),
        Reply::Edited(command::Edited { head, value, is_new, has_won }) => {
            Reply::Edited(command::Edited { head, value: Data::Made(value), is_new, has_won })
        }
        Reply::Stored(version) => Reply::Stored(version),
        Reply::Applied(versions) => Reply::Applied(versions),
        Reply::Stats(stats) => Reply::Stats(stats),
        Reply::Pools(pools, has_more) => Reply::Pools(pools, has_more),
        Reply::Opened(head) => Reply::Opened(head),
        Reply::Data(bytes) => Reply::Data(Data::Made(bytes)),
        Reply::Entries(items) => Reply::Entries(entries(items)),
        Reply::Page(items, cursor) => Reply::Page(entries(items), cursor),
        Reply::Number(number) => Reply::Number(number),
        Reply::Plugins(plugins) => Reply::Plugins(plugins),
        Reply::Cluster(status) => Reply::Cluster(status),
        Reply::Placed(placed) => Reply::Placed(placed),
    }
}
