//! What a client asks.

use bytes::Bytes;
use udepot_types::{Batch, Condition, Expiry, PluginOptions, PutOptions};

use super::{Edit, Fetch};

/// A command, and the pool that it is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// At most 255 bytes. Empty for the default pool, and for commands that have none.
    pub pool: Bytes,
    /// What to do.
    pub command: Command,
}

/// What a client asks of the store, in any protocol. `docs/protocol.md` says what each command does.
/// A `stream` is a number that the client chooses.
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
    /// A get that may also write. The native protocol does not offer it.
    Fetch {
        key: Bytes,
        fetch: Fetch,
    },
    /// A write that depends on the key's value. The native protocol does not offer it.
    Edit {
        key: Bytes,
        edit: Box<Edit>,
    },

    /// Those whose names are the request's pool or later.
    ListPools,
    PoolInfo,
    CreatePool {
        quota_bytes: Option<u64>,
    },
    DropPool,
    Clear,
    ClearAt(Expiry),
    SetQuota {
        quota_bytes: Option<u64>,
    },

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
    OpenBackup {
        stream: u64,
    },
    Next {
        stream: u64,
    },
    Close {
        stream: u64,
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

impl Command {
    /// The stream that the command opens, uses or closes.
    #[inline]
    pub fn stream(&self) -> Option<u64> {
        match *self {
            Self::OpenReader { stream, .. }
            | Self::Read { stream, .. }
            | Self::OpenWriter { stream, .. }
            | Self::Append { stream, .. }
            | Self::Finish { stream, .. }
            | Self::OpenScan { stream, .. }
            | Self::OpenBackup { stream }
            | Self::Next { stream }
            | Self::Close { stream } => Some(stream),
            _ => None,
        }
    }
}
