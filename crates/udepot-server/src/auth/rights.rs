//! What a token allows.

use foldhash::HashMap;

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Right {
    Read,
    Write,
    Admin,
}

impl Right {
    pub(crate) const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Admin];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        }
    }
}

/// What a request asks of its token.
#[derive(Clone, Copy)]
pub(crate) enum Need<'a> {
    /// Only that it is known.
    Token,
    Pool(Right, &'a [u8]),
    /// `admin` on `*`.
    Store,
}

#[derive(Default)]
pub(super) struct Rights {
    pub(super) everywhere: Option<Right>,
    pub(super) pools: HashMap<Box<[u8]>, Right>,
}

impl Rights {
    pub(super) fn meet(&self, need: Need<'_>) -> bool {
        match need {
            Need::Token => true,
            Need::Pool(right, pool) => {
                self.everywhere >= Some(right) || self.pools.get(pool) >= Some(&right)
            }
            Need::Store => self.everywhere == Some(Right::Admin),
        }
    }
}
