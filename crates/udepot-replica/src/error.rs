//! Why a member has stopped.

/// A failure that ends a member's part in its group.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store has failed, or has no room for what the leader has accepted.
    #[error("this member cannot keep up its copy: {0}")]
    Store(#[from] udepot_core::Error),
    /// The store does not go with the settings, or with the group.
    #[error("{0}")]
    Refused(String),
    /// openraft has stopped.
    #[error("replication has stopped: {0}")]
    Raft(String),
}

impl Error {
    pub(crate) fn raft(cause: impl ToString) -> Self {
        Self::Raft(cause.to_string())
    }
}
