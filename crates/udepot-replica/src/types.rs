//! The types that openraft is used with.

use std::fmt;

use bytes::Bytes;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::type_config::alias;
use serde::{Deserialize, Serialize};
use udepot_core::replica::EntryId;

openraft::declare_raft_types!(pub(crate) Types: D = Records, R = ());

pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type Payload = <Types as openraft::RaftTypeConfig>::Payload;
pub(crate) type Membership = alias::StoredMembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

/// The records of one commit of the leader's store.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Records {
    /// Empty if the records are no longer in memory. Only sending them needs them.
    pub(crate) bytes: Bytes,
    /// Whether this node's store has the records already, and waits for their id.
    #[serde(skip)]
    pub(crate) is_proposal: bool,
}

impl fmt::Display for Records {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.bytes.len())
    }
}

/// Users' keys and values stay out of openraft's log messages.
impl fmt::Debug for Records {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

const RANDOM_BITS: u32 = 48;

/// A member's id in Raft: its node's number, and then random bits. A node that loses its store gets
/// other bits. To Raft it is then another member, so it can never vote as its old self.
pub(crate) fn member_id(node: u64, random: u64) -> u64 {
    node << RANDOM_BITS | random >> (64 - RANDOM_BITS)
}

pub(crate) fn node_of(id: u64) -> u64 {
    id >> RANDOM_BITS
}

pub(crate) fn entry_id(id: LogId) -> EntryId {
    EntryId { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
}

pub(crate) fn log_id(EntryId { term, leader, index }: EntryId) -> LogId {
    LogId::new(LeaderId { term, node_id: leader }, index)
}
