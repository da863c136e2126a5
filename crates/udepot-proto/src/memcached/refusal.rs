//! Input that is not a request, and what the client is told about it.

use bytes::Bytes;

use super::Reply;

/// Input that the decoder skipped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// What was wrong.
    pub reason: Reason,
    /// Whether the command said `noreply`, which hides failures too.
    pub noreply: bool,
    /// The key, if this was a `set` or an `ms` with too long a value. A cache drops its old one.
    pub outdated: Option<Bytes>,
}

/// Why input was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// No command has this name and this number of arguments.
    UnknownCommand,
    /// A key is too long, or a number is not one.
    BadFormat,
    /// `delete` has an argument other than `0` and `noreply`.
    BadDelete,
    /// The amount of an `incr` or a `decr` is not a number.
    BadDelta,
    /// The time of a `touch`, a `gat` or a `flush_all` is not a number.
    BadExptime,
    /// A meta command's flags are wrong, in memcached's words.
    BadFlags(&'static str),
    /// A data block does not end where its line said it would.
    BadDataChunk,
    /// A value is over the decoder's limit.
    TooLarge,
    /// A data block is too long even to skip. Nothing is decoded after it.
    Unskippable,
    /// A line is over [`MAX_LINE_BYTES`](super::MAX_LINE_BYTES). Nothing is decoded after it.
    LineTooLong,
    /// The client speaks HTTP, or a binary packet has the wrong magic number. Nothing is decoded after it.
    OtherProtocol,
}

impl Refusal {
    pub(super) fn new(reason: Reason, noreply: bool) -> Self {
        Self { reason, noreply, outdated: None }
    }

    /// What to tell the client, if anything.
    pub fn reply(&self) -> Option<Reply<'static>> {
        let reply = match self.reason {
            Reason::UnknownCommand => Reply::Error,
            Reason::BadFormat | Reason::Unskippable => {
                Reply::ClientError("bad command line format")
            }
            Reason::BadDelete => {
                Reply::ClientError("bad command line format.  Usage: delete <key> [noreply]")
            }
            Reason::BadDelta => Reply::ClientError("invalid numeric delta argument"),
            Reason::BadExptime => Reply::ClientError("invalid exptime argument"),
            Reason::BadFlags(message) => Reply::ClientError(message),
            Reason::BadDataChunk => Reply::ClientError("bad data chunk"),
            Reason::TooLarge => Reply::TOO_LARGE,
            Reason::LineTooLong => Reply::ClientError("line too long"),
            Reason::OtherProtocol => return None,
        };
        (!self.noreply).then_some(reply)
    }

    /// Whether there is no telling where the next command starts.
    pub(super) fn is_fatal(&self) -> bool {
        matches!(self.reason, Reason::Unskippable | Reason::LineTooLong | Reason::OtherProtocol)
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self::new(reason, false)
    }
}
