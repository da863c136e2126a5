//! The leader's changes to the membership: those that an operator asks for, and those that follow.
//!
//! A node always comes in as a learner, and gets its vote once it has caught up. If it takes the place
//! of a member with its number, that member loses its vote in the same change.

use std::collections::{BTreeMap, BTreeSet};

use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers, LogIdOptionExt};
use tokio::time::{sleep, timeout};
use udepot_proto::command::{ClusterCommand, Code, Fault};

use super::leading::mandate;
use super::{GREETING_INTERVAL, HEARTBEAT, Metrics, Node, SILENCE};
use crate::member::unavailable;
use crate::peers::{Greeting, PATIENCE};
use crate::types::node_of;
use crate::{Error, MAX_ADDRESS_BYTES, MAX_MEMBERS, MAX_NODE};

type Change = ChangeMembers<u64, BasicNode>;

/// A learner gets its vote when it is at most this many entries behind.
const CAUGHT_UP_ENTRIES: u64 = 64;

fn invalid(cause: String) -> Fault {
    Fault::new(Code::Invalid, cause)
}

/// How many entries a member is behind, if it has answered lately.
pub(super) fn lag(metrics: &Metrics, id: u64) -> Option<u64> {
    let heard = metrics.heartbeat.as_ref()?.get(&id)?.as_ref()?;
    let matched = (*metrics.replication.as_ref()?.get(&id)?).index()?;
    (openraft::Instant::elapsed(&**heard) < SILENCE)
        .then(|| metrics.last_log_index.unwrap_or(0).saturating_sub(matched))
}

/// The learners that can be given their votes.
fn caught_up(metrics: &Metrics) -> BTreeSet<u64> {
    let learners = metrics.membership_config.membership().non_write_voter_ids();
    learners.filter(|&id| lag(metrics, id).is_some_and(|lag| lag <= CAUGHT_UP_ENTRIES)).collect()
}

/// What operators ask for.
impl Node {
    pub(super) async fn change(&self, command: ClusterCommand) -> Result<(), Fault> {
        if !self.is_leading.get() {
            return Err(unavailable());
        }
        match command {
            ClusterCommand::Status => Ok(()),
            ClusterCommand::Add { node, address } => self.add(node, address).await,
            ClusterCommand::Remove { node } => self.remove(node).await,
            ClusterCommand::TransferLeader { node } => self.hand_over(node).await,
        }
    }

    async fn add(&self, node: u64, address: String) -> Result<(), Fault> {
        if !(1..=MAX_NODE).contains(&node) || address.len() > MAX_ADDRESS_BYTES {
            return Err(invalid(format!(
                "a node has a number from 1 to {MAX_NODE}, and an address of up to {MAX_ADDRESS_BYTES} bytes"
            )));
        }
        let silent = |cause| {
            invalid(format!(
                "start node {node} first, since nothing answers as a peer at {address:?}: {cause}"
            ))
        };
        let (_, peer) = self.peers.dial(&address).await.map_err(silent)?;
        let members = self.membership();
        let nodes: BTreeSet<_> =
            members.nodes().map(|(&id, _)| node_of(id)).chain([node]).collect();
        match members.get_node(&peer.id) {
            _ if node_of(peer.id) != node => {
                Err(invalid(format!("the node at {address:?} is number {}", node_of(peer.id))))
            }
            Some(known) if known.addr == address => Ok(()),
            Some(_) => {
                self.commit(Change::SetNodes([(peer.id, BasicNode::new(address))].into())).await
            }
            None if nodes.len() > MAX_MEMBERS => {
                Err(invalid(format!("a cluster has at most {MAX_MEMBERS} members")))
            }
            None if node == node_of(self.id) => {
                Err(invalid(format!("node {node} is the leader: give the new node another number")))
            }
            None => self.admit(address, &peer).await,
        }
    }

    async fn remove(&self, node: u64) -> Result<(), Fault> {
        let members = self.membership();
        let ids: BTreeSet<_> =
            members.nodes().map(|(&id, _)| id).filter(|&id| node_of(id) == node).collect();
        if ids.is_empty() {
            return Err(invalid(format!("node {node} is no member")));
        }
        let rest: Vec<_> = members.voter_ids().filter(|id| !ids.contains(id)).collect();
        let is_alive =
            |id: &&u64| **id == self.id || self.metrics(|metrics| lag(metrics, **id).is_some());
        if 2 * rest.iter().filter(is_alive).count() <= rest.len() {
            return Err(invalid(format!(
                "without node {node}, no majority of the members would be running"
            )));
        }
        if ids.contains(&self.id) {
            // The next leader removes this node when the request comes again.
            self.hand_over(None).await?;
            return Err(unavailable());
        }
        tracing::info!("removing node {node}");
        self.commit(Change::Batch(vec![
            Change::RemoveVoters(ids.clone()),
            Change::RemoveNodes(ids),
        ]))
        .await
    }

    /// Hands the lead to `node`, or to the voter that is least behind. No write is left in doubt.
    async fn hand_over(&self, node: Option<u64>) -> Result<(), Fault> {
        if node == Some(node_of(self.id)) || !self.is_leading.get() {
            return Ok(());
        }
        let _changing = self.changing.lock().await;
        let candidates = self.membership().voter_ids().collect::<Vec<_>>().into_iter();
        let candidates =
            candidates.filter(|&id| id != self.id && node.is_none_or(|node| node_of(id) == node));
        let next =
            candidates.filter_map(|id| Some((self.metrics(|metrics| lag(metrics, id))?, id))).min();
        let (_, next) = next.ok_or_else(|| match node {
            Some(node) => invalid(format!("node {node} is no voter, or does not answer")),
            None => invalid("no other voter answers".into()),
        })?;
        let _pause = self.pause().await.map_err(|_| unavailable())?;
        let wait = || self.raft.wait(Some(PATIENCE));
        let behind = |_| invalid(format!("node {} is too far behind: try again", node_of(next)));
        wait()
            .metrics(|metrics| lag(metrics, next) == Some(0), "the next leader's log")
            .await
            .map_err(behind)?;
        // openraft takes no write from here on, even if the election fails.
        self.storage.store.set_role(udepot_core::replica::Role::Follower);
        self.raft.trigger().transfer_leader(next).await.map_err(|_| unavailable())?;
        let is_led = |metrics: &Metrics| metrics.current_leader == Some(next);
        if wait().metrics(is_led, "the next leader").await.is_ok() {
            return Ok(());
        }
        _ = self.raft.trigger().elect(false).await;
        self.storage.reopen(udepot_core::replica::Resume::Whole);
        Err(Fault::new(
            Code::InDoubt,
            format!("node {} has not taken the lead: see `udepot cluster status`", node_of(next)),
        ))
    }
}

/// What the leader does by itself.
impl Node {
    /// Brings in the founders and the nodes that have lost their stores, and gives learners their votes.
    pub(super) async fn tend_membership(&self) -> Result<(), Error> {
        // The founder's first entry does not hold what its store had before, so no peer may start from it.
        while self.metrics(|metrics| metrics.purged.is_none()) {
            self.purge(0).await?;
            sleep(HEARTBEAT / 10).await;
        }
        let mut last_refusal = None;
        loop {
            let ready = self.metrics(caught_up);
            let refusal = self.admit_newcomers().await.and(self.promote().await).err();
            if let Some(fault) = refusal.as_ref().filter(|_| refusal != last_refusal) {
                tracing::warn!("{}", fault.message);
            }
            last_refusal = refusal;
            let is_stable = !self.storage.state().is_founding
                && self.membership().membership().non_write_voter_ids().next().is_none();
            let (mut changes, pause) = (
                self.raft.server_metrics(),
                if is_stable { GREETING_INTERVAL } else { HEARTBEAT / 2 },
            );
            // The full metrics change with every entry, so they are watched only while there is a learner.
            let change = async {
                if is_stable {
                    changes.borrow_and_update();
                    _ = changes.changed().await;
                } else {
                    let has_changed = |metrics: &Metrics| caught_up(metrics) != ready;
                    _ = self.raft.wait(None).metrics(has_changed, "a learner").await;
                }
            };
            _ = timeout(pause, change).await;
        }
    }

    async fn admit_newcomers(&self) -> Result<(), Fault> {
        let silent = self
            .others()
            .into_iter()
            .filter(|&(id, _)| self.metrics(|metrics| lag(metrics, id).is_none()));
        let mut nodes: BTreeSet<_> = silent.map(|(id, address)| (node_of(id), address)).collect();
        if self.storage.state().is_founding {
            nodes.extend(
                self.peers
                    .settings
                    .list
                    .clone()
                    .into_iter()
                    .filter(|&(node, _)| node != node_of(self.id)),
            );
        }
        let mut result = Ok(());
        for (address, peer) in
            self.greet_all(nodes.iter().map(|(_, address)| address.clone())).await
        {
            let is_listed = nodes.contains(&(node_of(peer.id), address.clone()));
            if is_listed && self.membership().get_node(&peer.id).is_none() {
                result = result.and(self.admit(address, &peer).await);
            }
        }
        result
    }

    /// Makes a node a learner, in place of any learner with its number.
    async fn admit(&self, address: String, peer: &Greeting) -> Result<(), Fault> {
        let (node, own) = (node_of(peer.id), self.peers.greeting());
        if peer.has_own_data || peer.group.is_some_and(|group| Some(group) != own.group) {
            return Err(invalid(format!(
                "node {node} cannot join, since its store has other data: start it with an empty store"
            )));
        }
        if peer.capacity_bytes < own.capacity_bytes {
            return Err(invalid(format!(
                "node {node} cannot join, since its store is smaller than the leader's: create it with --size {}",
                own.capacity_bytes
            )));
        }
        tracing::info!("node {node} joins, and gets its vote when it has caught up");
        let outdated = self
            .membership()
            .membership()
            .non_write_voter_ids()
            .filter(|&id| node_of(id) == node)
            .collect();
        let new = BTreeMap::from([(peer.id, BasicNode::new(address))]);
        self.commit(Change::Batch(vec![Change::RemoveNodes(outdated), Change::AddNodes(new)])).await
    }

    async fn promote(&self) -> Result<(), Fault> {
        let members = self.membership();
        let [goal] = &members.membership().get_joint_config()[..] else {
            // An earlier leader has left a change half done.
            return self.commit(Change::AddVoterIds(BTreeSet::new())).await;
        };
        let ready = self.metrics(caught_up);
        // The founders get their votes together, so that none leads a group that lacks the others.
        if ready.is_empty()
            || self.storage.state().is_founding && ready.len() + 1 < self.peers.settings.list.len()
        {
            return Ok(());
        }
        ready
            .iter()
            .for_each(|&id| tracing::info!("node {} has caught up, and votes", node_of(id)));
        let kept =
            goal.iter().filter(|&&old| ready.iter().all(|&new| node_of(new) != node_of(old)));
        self.commit(Change::ReplaceAllVoters(kept.chain(&ready).copied().collect())).await
    }

    /// Makes one change, while users' writes wait.
    async fn commit(&self, change: Change) -> Result<(), Fault> {
        let _changing = self.changing.lock().await;
        let vote = self.metrics(mandate).ok_or_else(unavailable)?;
        let _pause = self.pause().await.map_err(|_| unavailable())?;
        let mut changing = std::pin::pin!(self.raft.change_membership(change, false));
        let in_doubt = |cause: String| {
            Fault::new(
                Code::InDoubt,
                format!("the change may not have been made ({cause}): see `udepot cluster status`"),
            )
        };
        while self.metrics(mandate) == Some(vote) {
            if let Ok(result) = timeout(HEARTBEAT, &mut changing).await {
                return result.map(drop).map_err(|cause| in_doubt(cause.to_string()));
            }
        }
        // The change may yet be appended, so users' writes must not go on.
        self.storage.reopen(udepot_core::replica::Resume::Whole);
        Err(in_doubt("the lead was lost".into()))
    }
}
