//! What a client asks.

use bytes::Bytes;
use udepot_types::{Batch, Condition, Expiry, KeyRange, PluginOptions, PutOptions};

use super::{ClusterCommand, Edit, Fetch, MoveStep, ShardCommand};

/// A command, and the pool that it is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// At most 255 bytes. Empty for the default pool, and for commands that have none.
    pub pool: Bytes,
    /// What to do.
    pub command: Command,
}

/// What a client asks of the store, in any protocol. `docs/protocol.md` says what each command does.
/// A `stream` or a `view` is a number that the client chooses. A view is a snapshot or a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Command {
    Hello {
        token: Bytes,
    },
    Ping,
    Stats,
    Flush,
    Grow {
        capacity_bytes: u64,
    },
    Cluster(ClusterCommand),
    /// Whether this connection's later reads may be answered from the node's own copy.
    LocalReads(bool),
    Shard(Box<ShardCommand>),

    Get {
        key: Bytes,
    },
    Put {
        key: Bytes,
        options: PutOptions,
        value: Bytes,
    },
    Delete {
        key: Bytes,
        condition: Condition,
    },
    Touch {
        key: Bytes,
        expiry: Expiry,
    },
    PutRange {
        key: Bytes,
        condition: Condition,
        offset: u64,
        data: Bytes,
    },
    Apply(Batch),
    Increment {
        key: Bytes,
        amount: i64,
    },
    Range {
        range: Box<KeyRange>,
        has_values: bool,
    },
    /// A get that may also write. The native protocol carries it only between peers.
    Fetch {
        key: Bytes,
        fetch: Fetch,
    },
    /// A write that depends on the key's value. The native protocol carries it only between peers.
    Edit {
        key: Bytes,
        edit: Box<Edit>,
    },

    /// Those whose names are the request's pool or later.
    ListPools,
    PoolInfo,
    CreatePool {
        quota_bytes: Option<u64>,
        is_ordered: bool,
    },
    DropPool,
    Clear,
    ClearAt(Expiry),
    SetQuota {
        quota_bytes: Option<u64>,
    },
    SetOrdered(bool),

    OpenReader {
        stream: u64,
        key: Bytes,
    },
    Read {
        stream: u64,
        offset: u64,
        bytes: u32,
    },
    OpenWriter {
        stream: u64,
        key: Bytes,
        options: PutOptions,
    },
    Append {
        stream: u64,
        offset: u64,
        data: Bytes,
    },
    Finish {
        stream: u64,
        bytes: u64,
    },
    OpenScan {
        stream: u64,
        has_values: bool,
        prefix: Bytes,
    },
    /// A scan of every pool that the client may read, with values. It is made in a snapshot.
    OpenStoreScan {
        stream: u64,
        prefix: Bytes,
    },
    OpenBackup {
        stream: u64,
    },
    Next {
        stream: u64,
    },
    /// Closes the stream or the view that has this number.
    Close {
        stream: u64,
    },

    OpenSnapshot {
        view: u64,
    },
    Begin {
        view: u64,
    },
    /// Carries out a command in a view. The command must be one that [fits](Self::fits_view).
    InView {
        view: u64,
        command: Box<Command>,
    },
    Commit {
        view: u64,
    },
    Rollback {
        view: u64,
    },
    Restart {
        view: u64,
    },

    Invoke {
        key: Bytes,
        /// What the key is given first.
        value: Option<Bytes>,
        request: Bytes,
    },
    /// With an empty module, the plugin is one that the server has built in.
    Attach {
        name: String,
        options: PluginOptions,
        module: Bytes,
    },
    Detach {
        name: String,
    },
    ListPlugins,
}

/// A shared or a mutable reference to the number of a command's stream.
macro_rules! stream_in {
    ($command:expr $(, $mutable:tt)?) => {
        match $command {
            Command::OpenReader { stream, .. }
            | Command::Read { stream, .. }
            | Command::OpenWriter { stream, .. }
            | Command::Append { stream, .. }
            | Command::Finish { stream, .. }
            | Command::OpenScan { stream, .. }
            | Command::OpenStoreScan { stream, .. }
            | Command::OpenBackup { stream }
            | Command::Next { stream }
            | Command::Close { stream } => Some(stream),
            Command::Shard(command) => match &$($mutable)? **command {
                ShardCommand::OpenKeys { stream }
                | ShardCommand::Move {
                    step:
                        MoveStep::OpenPeek { stream }
                        | MoveStep::OpenAdoption { stream, .. }
                        | MoveStep::FinishAdoption { stream, .. },
                    ..
                } => Some(stream),
                _ => None,
            },
            _ => None,
        }
    };
}

impl Command {
    /// Whether the command can be carried out in a snapshot or a transaction.
    pub fn fits_view(&self) -> bool {
        matches!(
            self,
            Self::Get { .. }
                | Self::Put { .. }
                | Self::Delete { .. }
                | Self::Increment { .. }
                | Self::Range { .. }
                | Self::ListPools
                | Self::OpenReader { .. }
                | Self::OpenScan { .. }
                | Self::OpenStoreScan { .. }
        )
    }

    /// Whether the command changes the store, and so must not be repeated if its outcome is unknown. A step
    /// of a stream or a view does not, and fails on any later connection.
    pub fn is_write(&self) -> bool {
        match self {
            Self::Cluster(command) => *command != ClusterCommand::Status,
            // The others may be repeated. A flush must learn whether a restart has lost a discard.
            Self::Shard(command) => {
                matches!(**command, ShardCommand::Move { step: MoveStep::Discard, .. })
            }
            Self::Put { .. }
            | Self::Delete { .. }
            | Self::Touch { .. }
            | Self::PutRange { .. }
            | Self::Apply(_)
            | Self::Increment { .. }
            | Self::Commit { .. }
            | Self::SetOrdered(_)
            | Self::Fetch { .. }
            | Self::Edit { .. }
            | Self::Finish { .. }
            | Self::CreatePool { .. }
            | Self::DropPool
            | Self::Clear
            | Self::ClearAt(_)
            | Self::SetQuota { .. }
            | Self::Invoke { .. }
            | Self::Attach { .. }
            | Self::Detach { .. }
            | Self::Grow { .. } => true,
            Self::Hello { .. }
            | Self::Ping
            | Self::Stats
            | Self::LocalReads(_)
            | Self::Flush
            | Self::Get { .. }
            | Self::Range { .. }
            | Self::OpenSnapshot { .. }
            | Self::Begin { .. }
            | Self::InView { .. }
            | Self::Rollback { .. }
            | Self::Restart { .. }
            | Self::ListPools
            | Self::PoolInfo
            | Self::ListPlugins
            | Self::OpenReader { .. }
            | Self::Read { .. }
            | Self::OpenWriter { .. }
            | Self::Append { .. }
            | Self::OpenScan { .. }
            | Self::OpenStoreScan { .. }
            | Self::OpenBackup { .. }
            | Self::Next { .. }
            | Self::Close { .. } => false,
        }
    }

    /// The view that the command is carried out in, if any, and the command without it.
    #[inline]
    pub fn split_view(&self) -> (Option<u64>, &Self) {
        match self {
            Self::InView { view, command } => (Some(*view), command),
            command => (None, command),
        }
    }

    /// The stream that the command opens, uses or closes.
    #[inline]
    pub fn stream(&self) -> Option<u64> {
        stream_in!(self).copied()
    }

    /// As [`stream`](Self::stream), to give the stream another number.
    pub fn stream_mut(&mut self) -> Option<&mut u64> {
        stream_in!(self, mut)
    }
}
