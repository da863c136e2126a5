//! One table of what each command means for rights, metrics and ordering.

use udepot_core::MAX_RECORD_VALUE_BYTES;
use udepot_proto::command::{ClusterCommand, Command, MoveStep, Request, ShardCommand};

use crate::auth::{Need, Right};
use crate::latencies::Operation;

/// How a command takes its turn among the others of its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Changes nothing.
    Read,
    /// A read that may also win the right to replace the value.
    Claim,
    /// A step of a stream or of a view that changes nothing in the store.
    ReadStep,
    /// A write that the store orders by when it starts.
    Write,
    /// A put of a large value, which takes its place among the writes only after its last chunk.
    Upload,
    /// A write that reads first, so a write that starts later can pass it.
    Update,
    /// Concerns a whole pool or the whole store.
    Barrier,
}

impl Kind {
    pub(crate) const ALL: [Self; 7] = [
        Self::Read,
        Self::Claim,
        Self::ReadStep,
        Self::Write,
        Self::Upload,
        Self::Update,
        Self::Barrier,
    ];
}

/// The keys of its pool that a command reads or writes.
#[derive(Clone, Copy)]
pub(crate) enum Keys<'a> {
    None,
    One(&'a [u8]),
    Many,
}

/// What the server has to know of a request, apart from how to carry it out.
#[derive(Clone, Copy)]
pub(crate) struct Class<'a> {
    /// What the client's token must allow. A step of a stream also needs what opening it needed.
    pub(crate) need: Need<'a>,
    /// What the request counts as in the metrics.
    pub(crate) operation: Operation,
    pub(crate) kind: Kind,
    pub(crate) keys: Keys<'a>,
}

impl<'a> Class<'a> {
    #[inline]
    pub(crate) fn of(Request { pool, command }: &'a Request) -> Self {
        use Keys::{Many, None, One};
        use Operation::{Batch, Commit, Delete, Get, Invoke, Other, Put, Range, Stream, Update};
        let [read, write, admin] = Right::ALL.map(|right| Need::Pool(right, pool));
        let (need, operation, kind, keys) = match command {
            Command::InView { command, .. } => match **command {
                Command::Get { .. } => (read, Get, Kind::ReadStep, Many),
                Command::Range { .. } => (read, Range, Kind::ReadStep, Many),
                Command::OpenReader { .. } | Command::OpenScan { .. } => {
                    (read, Stream, Kind::ReadStep, Many)
                }
                Command::OpenStoreScan { .. } => (Need::Token, Stream, Kind::ReadStep, Many),
                Command::ListPools => (Need::Token, Other, Kind::ReadStep, None),
                // A transaction's write waits in the server's memory. It is a step that must not be skipped.
                _ => (write, Other, Kind::Update, None),
            },
            Command::Commit { .. } => (Need::Token, Commit, Kind::Update, None),
            Command::OpenSnapshot { .. }
            | Command::Begin { .. }
            | Command::Rollback { .. }
            | Command::Restart { .. } => (Need::Token, Other, Kind::Update, None),

            Command::Get { key } => (read, Get, Kind::Read, One(key)),
            Command::Fetch { key, fetch } if fetch.only_claims() => {
                (read, Get, Kind::Claim, One(key))
            }
            Command::Put { key, value, .. } if value.len() > MAX_RECORD_VALUE_BYTES => {
                (write, Put, Kind::Upload, One(key))
            }
            Command::Put { key, .. } => (write, Put, Kind::Write, One(key)),
            Command::Delete { key, .. } => (write, Delete, Kind::Write, One(key)),
            Command::Fetch { key, .. }
            | Command::Edit { key, .. }
            | Command::Touch { key, .. }
            | Command::Increment { key, .. }
            | Command::PutRange { key, .. } => (write, Update, Kind::Update, One(key)),
            Command::Apply(_) => (write, Batch, Kind::Write, Many),
            Command::Range { .. } => (read, Range, Kind::Read, Many),
            Command::Invoke { .. } => (write, Invoke, Kind::Update, Many),

            Command::OpenReader { key, .. } => (read, Stream, Kind::ReadStep, One(key)),
            Command::OpenScan { .. } => (read, Stream, Kind::ReadStep, Many),
            Command::OpenStoreScan { .. } => (Need::Token, Stream, Kind::ReadStep, Many),
            Command::OpenBackup { .. } => (Need::Store, Stream, Kind::ReadStep, Many),
            Command::OpenWriter { key, .. } => (write, Stream, Kind::Update, One(key)),
            Command::Append { .. } | Command::Finish { .. } => {
                (Need::Token, Stream, Kind::Update, None)
            }
            Command::Read { .. } | Command::Next { .. } | Command::Close { .. } => {
                (Need::Token, Stream, Kind::ReadStep, None)
            }

            Command::Hello { .. }
            | Command::Ping
            | Command::Stats
            | Command::ListPools
            | Command::LocalReads(_)
            | Command::Cluster(ClusterCommand::Status) => (Need::Token, Other, Kind::Read, None),
            Command::PoolInfo | Command::ListPlugins => (read, Other, Kind::Read, None),
            Command::DropPool | Command::Clear | Command::ClearAt(_) => {
                (admin, Other, Kind::Barrier, Many)
            }
            Command::CreatePool { .. }
            | Command::SetQuota { .. }
            | Command::SetOrdered(_)
            | Command::Attach { .. }
            | Command::Detach { .. } => (admin, Other, Kind::Barrier, None),
            // Only the leader of a group may take a step of a move, so not even a peek is a read.
            Command::Shard(command) => match &**command {
                ShardCommand::Placement => (Need::Token, Other, Kind::Read, None),
                ShardCommand::Move {
                    step: MoveStep::Peek | MoveStep::OpenPeek { .. },
                    key,
                    ..
                } => (read, Other, Kind::Update, One(key)),
                ShardCommand::Move { key, .. } => (write, Other, Kind::Update, One(key)),
                ShardCommand::Place { .. }
                | ShardCommand::Forget
                | ShardCommand::Module { .. }
                | ShardCommand::OpenKeys { .. } => (Need::Store, Other, Kind::Barrier, None),
            },
            Command::Flush => (Need::Token, Other, Kind::Barrier, None),
            Command::Grow { .. } | Command::Cluster(_) => (Need::Store, Other, Kind::Barrier, None),
        };
        Self { need, operation, kind, keys }
    }

    pub(super) fn written_keys(self) -> Keys<'a> {
        if matches!(self.kind, Kind::Read | Kind::ReadStep) { Keys::None } else { self.keys }
    }
}
