//! What a member keeps in its store's superblock.
//!
//! Raft counts on a member to keep every entry that it has acknowledged, but a member empties its store to
//! take an image. So it notes the end of the log that it gives up, as [`State::former_last`]. Until its new
//! log reaches as far, it votes as if it still had the old one, and stands in no election.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::types::{LogId, Membership, Vote};

/// The state is encoded with postcard, so the order of its fields is part of the store's format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// The member's [id](crate::types::member_id).
    pub(crate) id: u64,
    /// The group's random id. `None` until the store has founded a group or begun to join one.
    pub(crate) group: Option<u64>,
    pub(crate) vote: Option<Vote>,
    /// The last membership that was applied.
    pub(crate) membership: Membership,
    /// While the store waits for an image, the least index that an image from the leader with `vote` may
    /// have. The member may have acknowledged entries up to there to that leader.
    pub(crate) awaits_image: Option<u64>,
    /// The end of the log that the member has given up for an image.
    pub(crate) former_last: Option<LogId>,
    pub(crate) unconfirmed: Option<Unconfirmed>,
    /// Whether the member has founded the group, and the other founders have no vote yet.
    pub(crate) is_founding: bool,
    /// Rises with each start, and every few seconds while the log or the vote changes. A peer that
    /// knows of a higher age exposes an old copy of the store.
    pub(crate) age: u64,
    /// The highest age that each peer has told of.
    pub(crate) peers_ages: BTreeMap<u64, u64>,
}

/// An image whose last entries may not be committed. The member cannot discard those entries, and openraft
/// takes them for committed. So until a later entry is committed, the member serves no reads, and takes
/// entries from no leader but the sender.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Unconfirmed {
    /// The vote of the leader that sent the image.
    pub(crate) sender: Vote,
    /// The image's last entry.
    pub(crate) last: LogId,
}

impl State {
    pub(crate) fn is_member(&self) -> bool {
        self.group.is_some() && self.awaits_image.is_none()
    }

    /// Takes on a membership that is committed, and forgets the peers that it lacks.
    pub(crate) fn set_membership(&mut self, membership: Membership) {
        self.is_founding &= membership.voter_ids().count() == 1;
        self.peers_ages.retain(|id, _| membership.get_node(id).is_some());
        self.membership = membership;
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a vector takes all")
    }
}
