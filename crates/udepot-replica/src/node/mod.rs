//! A running member: openraft, and the tasks around it.

mod callers;
mod clock;
mod leading;
mod membership;
mod reads;
mod retention;
mod standing;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, Config, RaftMetrics, SnapshotPolicy};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use udepot_core::replica::Role;

use self::clock::ClockFollower;
use crate::member::Errand;
use crate::peers::{Greeting, Network, Peers};
use crate::storage::{Adapter, Storage};
use crate::types::{Membership, Types};
use crate::{Error, Inbox, Standing};

type Raft = openraft::Raft<Types, Adapter>;
type Metrics = RaftMetrics<Types>;

const HEARTBEAT: Duration = Duration::from_millis(100);
/// How often a member greets its peers.
const GREETING_INTERVAL: Duration = Duration::from_millis(500);
const AGEING_INTERVAL: Duration = Duration::from_secs(2);
/// A leader that a majority has not answered for this long takes no more writes, and a follower that has
/// not heard from its leader for this long sends it none.
const SILENCE: Duration = Duration::from_millis(1500);
const MAX_RUNNING_ERRANDS: usize = 16;

struct Node {
    raft: Raft,
    id: u64,
    peers: Rc<Peers>,
    storage: Rc<Storage>,
    standing: watch::Sender<Standing>,
    /// Whether a majority has had the chance to expose the store as an old copy. Until then the member
    /// takes no part in Raft.
    is_vouched_for: Cell<bool>,
    /// Whether the store takes users' writes.
    is_leading: Cell<bool>,
    /// When a leader's last request came, and how far that leader had committed.
    last_heard: Cell<Option<(Instant, u64)>>,
    /// When the member last had a leader, or started.
    last_led: Cell<Instant>,
    clock: RefCell<ClockFollower>,
    /// Held for a change to the membership, and for handing over the lead.
    changing: Mutex<()>,
}

/// Runs the member until `stop` finishes.
pub(crate) async fn run(
    peers: &Rc<Peers>,
    inbox: &mut Inbox,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (lost, lost_entries) = watch::channel(None);
    let (storage, id) = (peers.storage.clone(), peers.storage.state().id);
    let (network, adapter) = (Network::new(peers.clone(), lost), Adapter(storage.clone()));
    let raft = Raft::new(id, config(peers), network, adapter.clone(), adapter)
        .await
        .map_err(Error::raft)?;
    let node = Node {
        raft,
        id,
        peers: peers.clone(),
        storage,
        standing: inbox.standing.clone(),
        is_vouched_for: Cell::new(false),
        is_leading: Cell::new(false),
        last_heard: Cell::new(None),
        last_led: Cell::new(Instant::now()),
        clock: RefCell::default(),
        changing: Mutex::new(()),
    };
    let stop = async {
        stop.await;
        node.storage.store.set_role(Role::Follower);
    };
    tokio::select! {
        biased;
        () = stop => Ok(()),
        error = node.report() => Err(error),
        Err(error) = node.lead() => Err(error),
        Err(error) = node.keep_in_touch() => Err(error),
        Err(error) = node.keep_needed_entries() => Err(error),
        Err(error) = node.purge_lost(lost_entries) => Err(error),
        () = node.answer_callers() => Ok(()),
        () = node.serve_reads(&inbox.reads) => Ok(()),
        () = node.run_errands(&mut inbox.errands) => Ok(()),
    }
}

fn config(peers: &Peers) -> Arc<Config> {
    let settings = &peers.settings;
    Arc::new(Config {
        heartbeat_interval: HEARTBEAT.as_millis() as u64,
        election_timeout_min: settings.election_ms.start,
        election_timeout_max: settings.election_ms.end,
        enable_elect: false,
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        // Its quiet periods would cancel an image that the leader's majority needs.
        quorum_loss_probe_interval: None,
        // A member whose log has gone back has emptied its store for an image, and votes by its former log.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(settings.kept_entries.div_ceil(16)),
        max_in_snapshot_log_to_keep: retention::MAX_KEPT_ENTRIES,
        ..Config::default()
    })
}

impl Node {
    fn metrics<T>(&self, read: impl FnOnce(&Metrics) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    /// The latest membership in the log, committed or not.
    fn membership(&self) -> Arc<Membership> {
        self.metrics(|metrics| metrics.membership_config.clone())
    }

    /// The address of every member but this one, by its id.
    fn others(&self) -> BTreeMap<u64, String> {
        let members = self.membership();
        members
            .nodes()
            .filter(|(id, _)| **id != self.id)
            .map(|(&id, node)| (id, node.addr.clone()))
            .collect()
    }

    /// Greets the nodes at these addresses, and returns the answers.
    async fn greet_all(
        &self,
        addresses: impl IntoIterator<Item = String>,
    ) -> Vec<(String, Greeting)> {
        let greet = async |address: String| {
            let (_, peer) =
                timeout(GREETING_INTERVAL * 2, self.peers.dial(&address)).await.ok()?.ok()?;
            Some((address, peer))
        };
        join_all(addresses.into_iter().map(greet)).await.into_iter().flatten().collect()
    }

    /// Waits until a majority has failed to expose the store as an old copy, and then starts to take
    /// part in Raft. From then on it greets the peers now and then, so that they know of its age.
    async fn keep_in_touch(&self) -> Result<(), Error> {
        if self.storage.last_log_id().is_none() {
            let address = self
                .peers
                .settings
                .list
                .get(&self.peers.settings.node)
                .cloned()
                .unwrap_or_default();
            self.raft
                .initialize(BTreeMap::from([(self.id, BasicNode::new(address))]))
                .await
                .map_err(Error::raft)?;
        }
        loop {
            let answers = self.greet_all(self.others().into_values()).await;
            let has_answered =
                |id: &u64| *id == self.id || answers.iter().any(|(_, peer)| peer.id == *id);
            let voters: Vec<_> = self.membership().voter_ids().collect();
            if 2 * voters.iter().filter(|id| has_answered(id)).count() > voters.len() {
                break;
            }
            sleep(HEARTBEAT).await;
        }
        self.storage.update(|state| state.age += 1).await?;
        if self.storage.state().id != self.id {
            // A peer has exposed the store meanwhile, and the opening is about to end.
            return std::future::pending().await;
        }
        self.is_vouched_for.set(true);
        let greet = async {
            loop {
                self.greet_all(self.others().into_values()).await;
                sleep(GREETING_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            Err(error) = self.stand_when_fit() => Err(error),
            result = self.grow_older() => result,
            result = greet => result,
        }
    }

    /// Whether the member's log reaches as far as any log that it has given up for an image.
    fn may_stand(&self) -> bool {
        self.storage.last_log_id() >= self.storage.state().former_last
    }

    /// Lets the member stand in elections once it may, and then forgets the log that it gave up.
    async fn stand_when_fit(&self) -> Result<(), Error> {
        while !self.may_stand() {
            sleep(HEARTBEAT / 10).await;
        }
        self.raft.runtime_config().elect(true);
        let former_last = self.storage.state().former_last;
        if former_last.is_some() {
            // A committed entry is never discarded, so the new log cannot fall behind again.
            while self.storage.applied() < former_last || !self.storage.is_readable() {
                sleep(HEARTBEAT).await;
            }
            self.storage.update(|state| state.former_last = None).await?;
        }
        Ok(())
    }

    /// Raises the member's age whenever it has promised something new. An idle member writes nothing.
    async fn grow_older(&self) -> Result<(), Error> {
        let promises = || (self.storage.last_log_id(), self.storage.state().vote);
        let mut counted = promises();
        loop {
            sleep(AGEING_INTERVAL).await;
            if std::mem::replace(&mut counted, promises()) != counted {
                self.storage.update(|state| state.age += 1).await?;
            }
        }
    }

    async fn run_errands(&self, errands: &mut mpsc::Receiver<Errand>) {
        let run = async |errand| match errand {
            Errand::Change(command, reply) => drop(reply.send(self.change(command).await)),
            Errand::Repair { pool, key, reply } => _ = reply.send(self.repair(&pool, &key).await),
        };
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some(()) = running.next() => {}
                Some(errand) = errands.recv(), if running.len() < MAX_RUNNING_ERRANDS => running.push(run(errand)),
                else => std::future::pending().await,
            }
        }
    }
}
