//! Why a call of the client failed.

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A server failed or refused.
    #[error("server {server}: {cause}")]
    #[non_exhaustive]
    Server {
        /// Its place among the volume's, from 0.
        server: usize,
        /// What went wrong.
        cause: udepot_client::Error,
    },
    /// Two servers have different updates in one place, and nothing was written. The one that the
    /// writer went on without is wrong, which they cannot tell: open the volume without that server, and
    /// [resynchronise](crate::Volume::resynchronise) it.
    #[error("servers {} and {} have different histories of the volume", servers[0], servers[1])]
    #[non_exhaustive]
    Diverged {
        /// Their places.
        servers: [usize; 2],
    },
    /// A server lacks updates that have aged out on the others, and nothing was written. Open the volume
    /// without that server, and [resynchronise](crate::Volume::resynchronise) it.
    #[error(
        "server {server} is too far behind the others: open the volume without it, and resynchronise it"
    )]
    #[non_exhaustive]
    TooFarBehind {
        /// Its place.
        server: usize,
    },
    /// The server that was to become a copy has more updates than the volume, and was left as it is. If
    /// they are worthless, [delete](crate::Volume::delete) the volume there first.
    #[error("the server has more updates than the volume, and would lose them")]
    Ahead,
    /// An argument or a response is not as it must be.
    #[error("{0}")]
    Invalid(&'static str),
}

impl From<&'static str> for Error {
    fn from(cause: &'static str) -> Self {
        Self::Invalid(cause)
    }
}
