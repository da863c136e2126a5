//! The commands that show and change the members of a replicated group, and their reply.

/// What a client asks of a replicated group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClusterCommand {
    /// Describes the group, as the node that answers knows it.
    Status,
    /// Makes a node a member.
    Add {
        /// The new member's number.
        node: u64,
        /// Where its peers reach it.
        address: String,
    },
    /// Ends a node's membership.
    Remove {
        /// The member's number.
        node: u64,
    },
    /// Hands the leadership to another member.
    TransferLeader {
        /// The next leader. With `None`, the leader chooses.
        node: Option<u64>,
    },
}

/// The state of a replicated group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterStatus {
    /// The node that answers.
    pub node: u64,
    /// The leader, if that node knows of one.
    pub leader: Option<u64>,
    /// The number of the latest election.
    pub term: u64,
    /// The last log entry that the answering node has applied.
    pub applied: u64,
    /// Every member.
    pub members: Vec<MemberStatus>,
}

/// The state of one member of a replicated group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberStatus {
    /// The member's number.
    pub node: u64,
    /// Where its peers reach it.
    pub address: String,
    /// Its part in the group.
    pub role: MemberRole,
    /// How many log entries it is behind the leader, if that is known.
    pub lag: Option<u64>,
    /// The milliseconds since the leader last heard from it, if that is known.
    pub silent_ms: Option<u64>,
}

/// A member's part in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberRole {
    /// Orders the writes.
    Leader,
    /// Copies the leader's log, and votes.
    Follower,
    /// Copies the leader's log, and has no vote.
    Learner,
}
