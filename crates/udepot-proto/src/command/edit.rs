//! The arguments of the commands that read a key and then write it, in one atomic step.

use std::time::SystemTime;

use bytes::Bytes;
use udepot_types::{Expiry, Version};

/// What a get may do to its key beside reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fetch {
    /// The key's new expiry.
    pub touch: Option<Expiry>,
    /// If the key is absent, it gets an empty value with this expiry, and the client wins it.
    pub vivify: Option<Expiry>,
    /// Whether the client wins an unclaimed value that is stale, or that expires before `recache`.
    /// The winner is the one client that should replace the value.
    pub claims: bool,
    /// That time, and whether it is compared with the expiry that `touch` gives.
    pub recache: Option<(SystemTime, bool)>,
    /// The version of a value that `vivify` creates, if not a new version.
    pub version: Option<Version>,
}

impl Fetch {
    /// Whether the fetch can change nothing but the claim on a value.
    pub fn only_claims(&self) -> bool {
        self.touch.is_none() && self.vivify.is_none()
    }
}

/// A write that is a function of the key's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    /// The function.
    pub action: Action,
    /// The version that the key must have.
    pub expected: Option<Version>,
    /// The version that the key gets, if not a new version.
    pub version: Option<Version>,
}

/// What an [`Edit`] does to a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Appends or prepends.
    Extend {
        /// The bytes to add.
        more: Bytes,
        /// Whether they go before the value.
        is_in_front: bool,
        /// The flags and the expiry with which an absent key is created.
        initial: Option<(u32, Expiry)>,
        /// The longest that the value may become.
        max_bytes: usize,
    },
    /// Adds to a decimal number, or subtracts from it.
    Count(Count),
    /// Marks the value as stale, or empties it, or both.
    Invalidate {
        /// Whether the value becomes stale.
        is_stale: bool,
        /// Whether the value loses its bytes and its flags.
        empties: bool,
        /// The key's new expiry.
        expiry: Option<Expiry>,
    },
    /// A put that also succeeds, as stale, if the expected version is older than the key's.
    PutLate {
        /// The new value.
        value: Bytes,
        /// Its flags.
        flags: u32,
        /// Its expiry, unless it is stored as stale.
        expiry: Expiry,
    },
}

/// A change to a counter. An increment wraps at 2⁶⁴, and a decrement stops at zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    /// By how much the counter changes.
    pub delta: u64,
    /// Whether the change is a decrement.
    pub is_down: bool,
    /// The key's new expiry.
    pub touch: Option<Expiry>,
    /// The value and the expiry with which an absent counter is created.
    pub initial: Option<(u64, Expiry)>,
}
