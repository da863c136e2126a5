//! Telling other threads how the member stands.

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, LogIdOptionExt};
use tokio::time::{Instant, timeout};
use udepot_proto::command::{ClusterStatus, MemberRole, MemberStatus};

use super::{HEARTBEAT, Metrics, Node, SILENCE};
use crate::member::{LEADER_PATIENCE, publish};
use crate::types::node_of;
use crate::{Error, Route, Standing};

impl Node {
    /// Publishes the standing at each change of leader or membership, and between those now and then.
    /// Returns when openraft has stopped.
    pub(super) async fn report(&self) -> Error {
        let mut changes = self.raft.server_metrics();
        loop {
            if let Some(fatal) = self.metrics(|metrics| metrics.running_state.clone().err()) {
                return Error::raft(fatal);
            }
            self.publish();
            if let Ok(Err(_)) = timeout(HEARTBEAT / 2, changes.changed()).await {
                return Error::raft("its task has ended");
            }
        }
    }

    /// The id and the address of the leader, if that is another member and is heard from.
    pub(super) fn leader(&self) -> Option<(u64, String)> {
        self.last_heard.get().filter(|(when, _)| when.elapsed() < SILENCE)?;
        self.metrics(|metrics| {
            let id = metrics.current_leader.filter(|&id| id != self.id)?;
            Some((id, metrics.membership_config.get_node(&id)?.addr.clone()))
        })
    }

    pub(super) fn publish(&self) {
        let leader = self.leader();
        if self.is_leading.get() || leader.is_some() {
            self.last_led.set(Instant::now());
        }
        let route = match &leader {
            _ if self.is_leading.get() => Route::Local,
            Some((_, address)) => Route::Leader(address.as_str().into()),
            None if self.last_led.get().elapsed() < LEADER_PATIENCE => Route::Electing,
            None => Route::Nowhere,
        };
        let leader = if self.is_leading.get() { Some(self.id) } else { leader.map(|(id, _)| id) };
        let applied = self.storage.applied().index().unwrap_or(0);
        let committed =
            self.last_heard.get().filter(|_| !self.is_leading.get()).map_or(0, |(_, index)| index);
        let (role, status) = self.metrics(|metrics| {
            let members = metrics
                .membership_config
                .nodes()
                .map(|(&id, node)| describe(metrics, leader, id, &node.addr));
            let status = ClusterStatus {
                node: node_of(self.id),
                leader: leader.map(node_of),
                term: metrics.current_term,
                applied,
                members: members.collect(),
            };
            (
                metrics
                    .membership_config
                    .get_node(&self.id)
                    .map(|_| role(metrics, leader, self.id)),
                status,
            )
        });
        let (is_readable, lag) = (
            self.storage.is_readable() && self.is_vouched_for.get(),
            committed.saturating_sub(applied),
        );
        if self.standing.borrow().status.leader != status.leader {
            match status.leader {
                Some(node) => tracing::info!(term = status.term, "node {node} leads the cluster"),
                None => tracing::warn!("this node knows of no leader"),
            }
        }
        publish(&self.standing, Standing { route, role, is_readable, lag, status });
    }
}

fn role(metrics: &Metrics, leader: Option<u64>, id: u64) -> MemberRole {
    match metrics.membership_config.voter_ids().any(|voter| voter == id) {
        _ if leader == Some(id) => MemberRole::Leader,
        true => MemberRole::Follower,
        false => MemberRole::Learner,
    }
}

/// Only the leader knows how far behind the others are.
fn describe(metrics: &Metrics, leader: Option<u64>, id: u64, address: &str) -> MemberStatus {
    let matched = metrics.replication.as_ref().and_then(|all| *all.get(&id)?);
    let heard = metrics
        .heartbeat
        .as_ref()
        .and_then(|all| all.get(&id)?.as_ref().map(|when| when.elapsed()));
    MemberStatus {
        node: node_of(id),
        address: address.into(),
        role: role(metrics, leader, id),
        lag: matched
            .map(|matched| metrics.last_log_index.unwrap_or(0).saturating_sub(matched.index)),
        silent_ms: if id == metrics.id {
            None
        } else {
            heard.map(|silence| silence.as_millis() as u64)
        },
    }
}
