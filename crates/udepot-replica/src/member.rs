//! How other threads reach a member.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::timeout;
use udepot_proto::command::{ClusterCommand, ClusterStatus, Code, Fault, MemberRole};

use crate::tenure::{Moment, Tenure};

/// How long a request waits for a leader. It outlasts an ordinary failover.
pub(crate) const LEADER_PATIENCE: Duration = Duration::from_secs(2);
const MAX_WAITING_ERRANDS: usize = 64;

/// Where a write must go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Route {
    /// To this node's store.
    Local,
    /// To the leader, which has this address.
    Leader(Arc<str>),
    /// Nowhere yet, but a leader may be elected in a moment.
    #[default]
    Electing,
    /// Nowhere. There has been no leader for a while.
    Nowhere,
}

/// A member's view of itself and of its group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing {
    /// Where a write must go.
    pub route: Route,
    /// `None` while the node is no member.
    pub role: Option<MemberRole>,
    /// Whether the store has only what the group has committed, so that it may be read.
    pub is_readable: bool,
    /// How many committed entries the node has yet to apply, as far as it knows.
    pub lag: u64,
    /// The group.
    pub status: ClusterStatus,
}

/// Something that the member's thread does for another.
pub(crate) enum Errand {
    Change(ClusterCommand, oneshot::Sender<Result<(), Fault>>),
    Repair { pool: String, key: Bytes, reply: oneshot::Sender<bool> },
}

/// The rounds in which a member learns how far the log is committed, and applies it that far. All
/// reads that arrive during one round share the next.
#[derive(Default)]
pub(crate) struct ReadRounds {
    started: AtomicU64,
    wanted: Notify,
    last: watch::Sender<LastRounds>,
}

#[derive(Default)]
struct LastRounds {
    ended: u64,
    succeeded: u64,
}

impl ReadRounds {
    /// Waits until a read wants a round, and returns the number of that round.
    pub(crate) async fn begin(&self) -> u64 {
        self.wanted.notified().await;
        self.started.fetch_add(1, SeqCst) + 1
    }

    pub(crate) fn want(&self) {
        self.wanted.notify_one();
    }

    pub(crate) fn end(&self, round: u64, has_succeeded: bool) {
        self.last.send_modify(|last| {
            last.ended = round;
            if has_succeeded {
                last.succeeded = round;
            }
        });
    }
}

/// A handle on a member, for any thread. It outlasts the openings of the store.
#[derive(Clone)]
pub struct Member {
    standing: watch::Receiver<Standing>,
    reads: Arc<ReadRounds>,
    tenure: Arc<Tenure>,
    errands: mpsc::Sender<Errand>,
}

/// The other end of a [`Member`], which [`run`](crate::run) takes.
pub struct Inbox {
    pub(crate) standing: watch::Sender<Standing>,
    pub(crate) reads: Arc<ReadRounds>,
    pub(crate) tenure: Arc<Tenure>,
    pub(crate) errands: mpsc::Receiver<Errand>,
}

impl Inbox {
    pub(crate) fn publish(&self, standing: Standing) {
        publish(&self.standing, standing);
    }
}

/// Wakes those who wait only if something that they wait for has changed.
pub(crate) fn publish(sender: &watch::Sender<Standing>, new: Standing) {
    sender.send_if_modified(|old| {
        let has_changed = (&old.route, old.is_readable) != (&new.route, new.is_readable);
        *old = new;
        has_changed
    });
}

/// The fault of a request that has found no leader.
pub fn unavailable() -> Fault {
    let message =
        "the cluster has no leader, or this node cannot reach a majority: nothing was done";
    Fault::new(Code::Unavailable, message)
}

impl Member {
    /// A handle, and its other end.
    pub fn new() -> (Self, Inbox) {
        let ((publisher, standing), reads) =
            (watch::channel(Standing::default()), Arc::<ReadRounds>::default());
        let ((errands, waiting), tenure) =
            (mpsc::channel(MAX_WAITING_ERRANDS), Arc::<Tenure>::default());
        (
            Self { standing, reads: reads.clone(), tenure: tenure.clone(), errands },
            Inbox { standing: publisher, reads, tenure, errands: waiting },
        )
    }

    /// The member's view, as of a moment ago.
    pub fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    /// Where a write must go.
    pub fn route(&self) -> Route {
        self.standing.borrow().route.clone()
    }

    /// Whether the store has only what the group has committed.
    pub fn is_readable(&self) -> bool {
        self.standing.borrow().is_readable
    }

    /// Waits until the route is another than `route`, and returns the new one.
    pub async fn next_route(&self, route: &Route) -> Route {
        let mut standing = self.standing.clone();
        let changed = standing.wait_for(|standing| standing.route != *route).await;
        changed.map_or(Route::Nowhere, |standing| standing.route.clone())
    }

    /// Where a write must go, after waiting for an election that is under way.
    pub async fn settled_route(&self) -> Result<Route, Fault> {
        match timeout(LEADER_PATIENCE, self.next_route(&Route::Electing)).await {
            Ok(Route::Nowhere) | Err(_) => Err(unavailable()),
            Ok(route) => Ok(route),
        }
    }

    /// Waits until the store has every write that was acknowledged, by any node, before this call.
    pub async fn catch_up(&self) -> Result<(), Fault> {
        let (round, mut last) = (self.reads.started.load(SeqCst) + 1, self.reads.last.subscribe());
        self.reads.want();
        let has_succeeded = last
            .wait_for(|last| last.ended >= round)
            .await
            .is_ok_and(|last| last.succeeded >= round);
        if has_succeeded { Ok(()) } else { Err(unavailable()) }
    }

    /// The moment to [confirm](Self::confirm) a request by that is about to go to this node's store.
    pub fn now(&self) -> Moment {
        self.tenure.now()
    }

    /// Checks that the node has led at some time since `start`, so that what its store has answered is
    /// current. After [`Code::Unavailable`], the request has written nothing.
    pub async fn confirm(&self, start: Moment) -> Result<(), Fault> {
        if !self.tenure.has_committed_since(start) {
            let round = self.reads.started.load(SeqCst) + 1;
            self.catch_up().await?;
            self.tenure.was_confirmed_in(round).then_some(()).ok_or_else(unavailable)?;
        }
        let in_doubt = || {
            Fault::new(
                Code::InDoubt,
                "the leader has changed: the write may or may not have happened",
            )
        };
        self.tenure.is_unbroken_since(start).then_some(()).ok_or_else(in_doubt)
    }

    /// Adds or removes a member, or hands the lead to another. Only the leader does.
    pub async fn change(&self, command: ClusterCommand) -> Result<(), Fault> {
        let (reply, answer) = oneshot::channel();
        let busy = |_| Fault::new(Code::Overloaded, "too many changes to the cluster are waiting");
        self.errands.try_send(Errand::Change(command, reply)).map_err(busy)?;
        let lost = "the leader was lost during the change: see `udepot cluster status`";
        answer.await.unwrap_or_else(|_| Err(Fault::new(Code::InDoubt, lost)))
    }

    /// Hands the lead to another member, if this one leads and another is ready for it.
    pub async fn resign(&self) {
        if self.route() == Route::Local {
            let transfer = self.change(ClusterCommand::TransferLeader { node: None });
            _ = timeout(LEADER_PATIENCE, transfer).await;
        }
    }

    /// Replaces what is damaged of a key's value by a peer's copy. Returns whether the value is
    /// intact now, which another caller's repair may have seen to.
    pub async fn repair(&self, pool: &str, key: &[u8]) -> bool {
        let ((reply, answer), key) = (oneshot::channel(), Bytes::copy_from_slice(key));
        self.errands.try_send(Errand::Repair { pool: pool.into(), key, reply }).is_ok()
            && answer.await.unwrap_or(false)
    }
}

impl Inbox {
    /// Refuses every read and errand, for a node that is no member or whose store is closed. It never
    /// ends.
    pub async fn refuse(&mut self) {
        // A round that the last opening had begun has not ended.
        self.reads.end(self.reads.started.fetch_add(1, SeqCst) + 1, false);
        loop {
            tokio::select! {
                biased;
                round = self.reads.begin() => self.reads.end(round, false),
                Some(errand) = self.errands.recv() => {
                    if let Errand::Change(_, reply) = errand {
                        _ = reply.send(Err(unavailable()));
                    }
                }
            }
        }
    }
}
