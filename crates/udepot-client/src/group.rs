//! The state of a replicated group.

use std::time::Duration;

use udepot_proto::command::{self, MemberRole, MemberStatus};

/// A replicated group, as one of its members knows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// The node that answered.
    pub node: u64,
    /// The leader, if that node knows of one.
    pub leader: Option<u64>,
    /// The number of the latest election.
    pub term: u64,
    /// The last log entry that the answering node has applied.
    pub applied: u64,
    /// Every member.
    pub members: Vec<Member>,
}

/// One member of a replicated group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Member {
    /// Its number.
    pub node: u64,
    /// Where its peers reach it.
    pub address: String,
    /// Its part in the group.
    pub role: Role,
    /// How many log entries it is behind the leader, if that is known.
    pub lag: Option<u64>,
    /// How long ago the leader last heard from it, if that is known.
    pub silence: Option<Duration>,
}

/// A member's part in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Orders the writes.
    Leader,
    /// Copies the leader's log, and votes.
    Follower,
    /// Copies the leader's log, and has no vote.
    Learner,
}

impl ClusterStatus {
    pub(crate) fn new(status: command::ClusterStatus) -> Self {
        let command::ClusterStatus { node, leader, term, applied, members } = status;
        let member = |MemberStatus { node, address, role, lag, silent_ms }| Member {
            node,
            address,
            role: match role {
                MemberRole::Leader => Role::Leader,
                MemberRole::Follower => Role::Follower,
                MemberRole::Learner => Role::Learner,
            },
            lag,
            silence: silent_ms.map(Duration::from_millis),
        };
        Self { node, leader, term, applied, members: members.into_iter().map(member).collect() }
    }
}
