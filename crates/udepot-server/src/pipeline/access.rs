//! Which commands of one connection may overlap.

use crate::command::Kind;

/// Keys with the same hash are taken for the same key, which only costs a wait.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) key_hash: u64,
    pub(super) kind: Kind,
}

impl Access {
    /// Whether it may start only once `earlier` has left.
    pub(super) fn follows(self, earlier: Self) -> bool {
        match (earlier.kind, self.kind) {
            (Kind::Clear, _) | (_, Kind::Clear) | (Kind::Edit, Kind::Write) => true,
            (Kind::Read, Kind::Read) | (Kind::Write, Kind::Write) => false,
            _ => self.key_hash == earlier.key_hash,
        }
    }

    pub(super) fn starts_in_order(self) -> bool {
        !matches!(self.kind, Kind::Read | Kind::Claim)
    }

    /// Whether it takes a value into memory.
    pub(super) fn reads(self) -> bool {
        !matches!(self.kind, Kind::Write | Kind::Clear)
    }
}
