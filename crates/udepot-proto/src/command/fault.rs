//! Why a request failed.

use std::borrow::Cow;

use udepot_types::Version;

macro_rules! codes {
    ($($(#[$docs:meta])* $code:ident = $number:literal $name:literal,)*) => {
        /// The kind of a [`Fault`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code {
            $($(#[$docs])* $code = $number,)*
        }

        impl Code {
            /// Every code, in order.
            pub const ALL: &[Self] = &[$(Self::$code),*];

            /// Its name in gRPC's trailers and in metrics.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$code => $name,)*
                }
            }

            pub(crate) fn from_number(number: u8) -> Self {
                match number {
                    $($number => Self::$code,)*
                    _ => Self::Internal,
                }
            }
        }
    };
}

codes! {
    /// The frame or its body is not as specified.
    Malformed = 1 "malformed",
    /// The version or the call is unknown.
    Unsupported = 2 "unsupported",
    /// The token is missing, wrong or withdrawn.
    Unauthenticated = 3 "unauthenticated",
    /// The token lacks the right.
    Forbidden = 4 "forbidden",
    /// An argument is not allowed.
    Invalid = 5 "invalid",
    /// A key, a value, a batch or a frame is too long.
    TooLarge = 6 "too_large",
    /// A range does not lie within its value.
    OutOfRange = 7 "out_of_range",
    /// The write's condition does not hold.
    ConditionFailed = 8 "condition_failed",
    /// No pool has the name.
    NoSuchPool = 9 "no_such_pool",
    /// A pool has the name already.
    PoolExists = 10 "pool_exists",
    /// The store has no room.
    Full = 11 "full",
    /// The pool has reached its quota.
    Quota = 12 "quota",
    /// The server is too busy, and did nothing.
    Overloaded = 13 "overloaded",
    /// A stream cannot go on.
    Interrupted = 14 "interrupted",
    /// Stored bytes fail their checksum.
    Damaged = 15 "damaged",
    /// The device failed. A write may or may not have happened.
    Io = 16 "io",
    /// The device failed earlier, and writes are refused.
    ReadOnly = 17 "read_only",
    /// Any other failure. A code of a later release reads as this one.
    Internal = 18 "internal",
    /// The pool has no plugin, none of that name, or one that the server cannot run.
    NoSuchPlugin = 19 "no_such_plugin",
    /// A plugin turned the request down.
    PluginRefused = 20 "plugin_refused",
    /// A plugin trapped, or passed a limit.
    PluginStopped = 21 "plugin_stopped",
    /// A count was asked of a value that is not a decimal number.
    NotANumber = 22 "not_a_number",
    /// Another write has changed what the transaction has read.
    Conflict = 23 "conflict",
    /// A range was asked of a pool that has no order.
    NotOrdered = 24 "not_ordered",
    /// The replicated group has no leader or no majority. Nothing was done, so a retry is safe.
    Unavailable = 25 "unavailable",
    /// The leader was lost while the write was in flight. The write may or may not have happened.
    InDoubt = 26 "in_doubt",
    /// The store's placement gives the key to another server, or a rebalance forbids the call.
    Misplaced = 27 "misplaced",
    /// The key is moving to this store, and has not been adopted yet.
    Arriving = 28 "arriving",
}

/// A refusal or a failure. Except after [`Code::Io`], [`Code::Internal`] and [`Code::InDoubt`],
/// nothing was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Its kind.
    pub code: Code,
    /// Its cause, for people.
    pub message: Cow<'static, str>,
    /// If a condition failed, the key's version.
    pub current: Option<Version>,
    /// If that was in a batch, how many operations come before it.
    pub position: u32,
}

impl Fault {
    /// One that is not about a condition.
    #[cold]
    pub fn new(code: Code, message: impl Into<Cow<'static, str>>) -> Self {
        Self { code, message: message.into(), current: None, position: 0 }
    }
}
