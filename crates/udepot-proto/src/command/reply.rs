//! What a server answers.

use std::time::SystemTime;

use bytes::Bytes;
use udepot_types::{KeyRange, PluginInfo, PoolInfo, Version};

use super::{ClusterStatus, Fault, Placed};

/// What comes of a request. `D` holds a value's bytes.
pub type Answer<D = Bytes> = Result<Reply<D>, Fault>;

/// What comes of a request that succeeds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply<D = Bytes> {
    /// It was done, or a stream has ended.
    Done,
    /// The key has no value.
    Absent,
    /// The client may go on.
    Welcome(Welcome),
    /// A whole value.
    Value(Head, D),
    /// A value that a `Fetch` has won or created, or that an `Edit` has written.
    Edited(Edited<D>),
    /// The version of a write.
    Stored(Version),
    /// For each operation of a batch, the version that its key has afterwards.
    Applied(Vec<Option<Version>>),
    /// A store's state.
    Stats(Stats),
    /// Some pools, and whether others follow the last.
    Pools(Vec<PoolInfo>, bool),
    /// A reader is open.
    Opened(Head),
    /// A part of a value or of a backup, or a plugin's response.
    Data(D),
    /// The next items of a scan, perhaps none.
    Entries(Vec<Result<Entry<D>, Fault>>),
    /// The first items of a range, and the key to resume after if the range may have more.
    Page(Vec<Result<Entry<D>, Fault>>, Option<Bytes>),
    /// A key's number after an increment.
    Number(i64),
    /// A pool's plugins, in the order in which they run.
    Plugins(Vec<PluginInfo>),
    /// The state of a replicated group.
    Cluster(Box<ClusterStatus>),
    /// A store's placement.
    Placed(Box<Placed>),
}

/// What is left of `range` after a [page](Reply::Page) of so many `items`, which gave this `cursor`.
pub fn rest_of_range(mut range: KeyRange, cursor: &[u8], items: usize) -> KeyRange {
    range.limit = range.limit.map(|limit| limit.saturating_sub(items as u64));
    range.after(cursor)
}

/// What a server says of itself at the start of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Welcome {
    /// The most requests that may be unanswered.
    pub window: u32,
    /// A number that is different each time the server starts.
    pub run: u64,
    /// Whether an acknowledged write survives power loss with no flush.
    pub is_sync: bool,
    /// Whether the server is a member of a replicated group that passes requests on to its leader.
    pub is_follower: bool,
}

/// All of a value but its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// Its length.
    pub bytes: u64,
    /// The version of the write that stored it.
    pub version: Version,
    /// When it expires, if ever.
    pub expiry: Option<SystemTime>,
    /// The flags that it was stored with.
    pub flags: u32,
    /// Whether it was stored as stale.
    pub is_stale: bool,
    /// Whether it was stored as claimed.
    pub is_claimed: bool,
}

/// The result of a command that has read its key and written it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edited<D = Bytes> {
    /// The new value's length and version. The other fields are as they were before the command.
    pub head: Head,
    /// The new value.
    pub value: D,
    /// Whether the command created the key.
    pub is_new: bool,
    /// Whether the client has won the right to replace the value.
    pub has_won: bool,
}

/// A key that a scan or a range found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry<D = Bytes> {
    /// In a scan of every pool, the name of the key's. Otherwise empty.
    pub pool: Bytes,
    /// The key.
    pub key: Bytes,
    /// Its value's length, or 0 in a scan of keys alone.
    pub value_bytes: u64,
    /// Its value, unless that is large or was not asked for.
    pub value: Option<(Head, D)>,
}

/// Figures by name. Later releases add some.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Counts, sizes, and 0 or 1 for no or yes.
    pub numbers: Vec<(String, u64)>,
    /// Words.
    pub texts: Vec<(String, String)>,
}
