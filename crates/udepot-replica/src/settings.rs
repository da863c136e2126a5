//! What a member is told when it starts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// The most members of a group.
pub const MAX_MEMBERS: usize = 9;
/// The highest number of a node. The lowest is 1.
pub const MAX_NODE: u64 = 65_535;
/// The longest address of a member.
pub const MAX_ADDRESS_BYTES: usize = 260;

/// The settings of one opening of a member.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// This node's number.
    pub node: u64,
    /// The address of each node, by its number. The list counts only for founding a group.
    pub list: BTreeMap<u64, String>,
    /// Whether the node may found a group.
    pub bootstrap: bool,
    /// Random numbers, for the id of a new member and for that of a new group.
    pub random: [u64; 2],
    /// A follower stands for election once the leader has been silent for the longest of these
    /// milliseconds, and then for a random one of them.
    pub election_ms: Range<u64>,
    /// How many applied entries a member keeps track of, for followers that are down.
    pub kept_entries: u64,
    /// The memory for the records of applied entries. Older ones are read from the store.
    pub cache_bytes: usize,
    /// A pool whose content the server keeps in memory.
    pub watch: Option<Watch>,
}

/// Tells the server that another leader may have changed a pool. No later entry is applied before that.
#[derive(Clone)]
pub struct Watch {
    /// The pool's name.
    pub pool: &'static str,
    /// It is called on the member's thread.
    pub changed: Arc<dyn Fn() + Send + Sync>,
}

impl Settings {
    /// The settings of a node that founds nothing.
    pub fn new(node: u64, list: BTreeMap<u64, String>, random: [u64; 2]) -> Self {
        Self {
            node,
            list,
            bootstrap: false,
            random,
            election_ms: 400..600,
            kept_entries: 1 << 17,
            cache_bytes: 16 << 20,
            watch: None,
        }
    }
}
