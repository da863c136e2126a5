//! Which requests of one connection may overlap.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use udepot_proto::command::{Command, Request};

use crate::executor::{Class, Keys, Kind};

/// What a protocol promises of the requests on one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// The results are those of running the requests one by one, and the replies keep their order.
    Serial,
    /// Only puts, deletes and batches keep their order, and so do the steps of a stream. Each
    /// request is answered as soon as it has finished.
    Relaxed,
}

/// When a request has to wait for an earlier request to finish.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Conflict {
    Never,
    OnSameKey,
    Always,
}

impl Order {
    /// The store orders writes among themselves by when they start. It does not order a read
    /// against a write in flight, or a write against one that has to read or upload first.
    #[inline]
    pub(super) fn conflict(self, earlier: Kind, later: Kind) -> Conflict {
        use Kind::{Barrier, Read, Update, Upload, Write};
        match (self, earlier, later) {
            (_, Upload, Write | Upload) => Conflict::Always,
            (Self::Relaxed, ..) | (_, Read, Read) | (_, Write, Write) => Conflict::Never,
            (_, Barrier, _) | (_, _, Barrier) | (_, Update, Write) => Conflict::Always,
            _ => Conflict::OnSameKey,
        }
    }
}

/// What a request does, and to which key.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) kind: Kind,
    /// Whether the request may wait for another transaction, which may be of the same connection.
    pub(super) may_await_turn: bool,
    /// `None` stands for any key. Keys with equal hashes pass for one key, which only costs a wait.
    key_hash: Option<u64>,
}

impl Access {
    #[inline]
    pub(super) fn of(request: &Request, order: Order) -> Self {
        let Class { kind, keys, .. } = Class::of(request);
        let key_hash = match (keys, order) {
            (Keys::One(key), Order::Serial) => {
                Some(FixedState::default().hash_one((&request.pool, key)))
            }
            _ => None,
        };
        let may_await_turn =
            matches!(request.command, Command::InView { .. } | Command::Restart { .. });
        Self { kind, may_await_turn, key_hash }
    }

    /// Whether the request may start only once `earlier` has finished.
    #[inline]
    pub(super) fn follows(self, earlier: Self, order: Order) -> bool {
        match order.conflict(earlier.kind, self.kind) {
            Conflict::Never => false,
            Conflict::OnSameKey => self.key_hash.zip(earlier.key_hash).is_none_or(|(a, b)| a == b),
            Conflict::Always => true,
        }
    }

    /// Writes and the steps of streams start in the order of their arrival. Reads may pass them.
    pub(super) fn starts_in_order(self) -> bool {
        !matches!(self.kind, Kind::Read | Kind::Claim)
    }

    /// Whether the request is of no use unless its client gets the reply.
    pub(super) fn is_only_for_reply(self) -> bool {
        matches!(self.kind, Kind::Read | Kind::Claim | Kind::ReadStep)
    }
}
