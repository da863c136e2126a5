//! Why a server did not start, or did not stop cleanly.

use std::io;
use std::path::{Path, PathBuf};

use crate::Endpoint;

/// A failure of the server as a whole. A failed request is reported to its client instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store could not be opened, attached to or closed.
    #[error(transparent)]
    Store(#[from] udepot_core::Error),
    /// The plugins' limits are not acceptable, or their threads could not be started.
    #[error(transparent)]
    Plugins(#[from] udepot_ado::Error),
    /// The address could not be listened on.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// The address that was asked for.
        address: Endpoint,
        /// What the system said.
        cause: io::Error,
    },
    /// A file of tokens, of users, of certificates or of a key cannot be used.
    #[error("cannot use {path:?}: {cause}")]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The settings lack something, or contradict each other.
    #[error("{cause}")]
    #[non_exhaustive]
    Settings {
        /// How.
        cause: String,
    },
    /// The server cannot be, or go on being, a member of its cluster.
    #[error("{cause}")]
    #[non_exhaustive]
    Cluster {
        /// Why.
        cause: String,
    },
    /// The system refused the server a thread or a runtime.
    #[error(
        "cannot start a thread: {cause}; ask for fewer threads, or raise the limits on \
         processes (ulimit -u, TasksMax) and open files"
    )]
    #[non_exhaustive]
    Spawn {
        /// What it said.
        cause: io::Error,
    },
    /// A worker panicked, which is a bug in uDepot.
    #[error("a worker stopped unexpectedly; restart the server to recover the store")]
    WorkerLost,
}

impl Error {
    pub(crate) fn settings(cause: &str) -> Self {
        Self::Settings { cause: cause.into() }
    }

    pub(crate) fn spawn(cause: impl Into<io::Error>) -> Self {
        Self::Spawn { cause: cause.into() }
    }

    pub(crate) fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }
}
