//! One table of which member carries out each command.

use udepot_proto::command::{Command, MoveStep, ShardCommand};

/// Where a command is carried out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Site {
    /// On this node, whatever its state.
    Here,
    /// On this node, once it has all that the group had committed when the command arrived.
    CaughtUp,
    Leader,
    /// Wherever the stream or the view with this number was opened.
    Beside(u64),
}

impl Site {
    pub(super) fn of(command: &Command) -> Self {
        match command {
            Command::Hello { .. }
            | Command::Ping
            | Command::Stats
            | Command::Grow { .. }
            | Command::LocalReads(_) => Self::Here,
            Command::Fetch { fetch, .. } if fetch.only_claims() => Self::CaughtUp,
            Command::Get { .. }
            | Command::Range { .. }
            | Command::ListPools
            | Command::PoolInfo
            | Command::ListPlugins
            | Command::OpenReader { .. }
            | Command::OpenScan { .. }
            | Command::OpenStoreScan { .. }
            | Command::OpenBackup { .. }
            | Command::OpenSnapshot { .. } => Self::CaughtUp,
            Command::Read { stream: number, .. }
            | Command::Append { stream: number, .. }
            | Command::Finish { stream: number, .. }
            | Command::Next { stream: number }
            | Command::Close { stream: number }
            | Command::InView { view: number, .. }
            | Command::Commit { view: number }
            | Command::Rollback { view: number }
            | Command::Restart { view: number } => Self::Beside(*number),
            Command::Shard(command) => match **command {
                ShardCommand::Placement => Self::CaughtUp,
                ShardCommand::Move { step: MoveStep::FinishAdoption { stream, .. }, .. } => {
                    Self::Beside(stream)
                }
                _ => Self::Leader,
            },
            Command::Flush
            | Command::Cluster(_)
            | Command::Put { .. }
            | Command::Delete { .. }
            | Command::Touch { .. }
            | Command::PutRange { .. }
            | Command::Apply(_)
            | Command::Increment { .. }
            | Command::Fetch { .. }
            | Command::Edit { .. }
            | Command::CreatePool { .. }
            | Command::DropPool
            | Command::Clear
            | Command::ClearAt(_)
            | Command::SetQuota { .. }
            | Command::SetOrdered(_)
            | Command::OpenWriter { .. }
            | Command::Begin { .. }
            | Command::Invoke { .. }
            | Command::Attach { .. }
            | Command::Detach { .. } => Self::Leader,
        }
    }
}

/// Whether the answer to a command on the leader says something of the keys that nothing checks later.
pub(super) fn is_final(command: &Command) -> bool {
    match command {
        Command::Finish { .. }
        | Command::Commit { .. }
        | Command::Rollback { .. }
        | Command::Shard(_) => true,
        Command::OpenWriter { .. } | Command::Begin { .. } | Command::Cluster(_) => false,
        command => !matches!(Site::of(command), Site::Beside(_)),
    }
}
