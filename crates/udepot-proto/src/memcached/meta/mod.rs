//! The meta commands: a key, and flags of one letter that say what to do and what to return.

mod parse;
mod reply;

use bytes::Bytes;

use super::{Exptime, StoreMode};
pub(super) use parse::parse;
pub use reply::{Code, Facts};

/// Which command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verb {
    /// `mg`.
    #[default]
    Get,
    /// `ms`.
    Set,
    /// `md`.
    Delete,
    /// `ma`.
    Arithmetic,
    /// `me`.
    Debug,
}

/// A meta command. A flag that its verb has no use for is accepted, and means nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Meta {
    /// Which.
    pub verb: Verb,
    /// The key, out of base64 if `b` says so.
    pub key: Bytes,
    /// The data of an `ms`.
    pub value: Bytes,
    /// `q`: the usual reply is left out.
    pub is_quiet: bool,
    /// `v`.
    pub wants_value: bool,
    /// `u`: it does not count as an access.
    pub is_unseen: bool,
    /// `I`: the item is marked as stale.
    pub invalidates: bool,
    /// `x`: the item stays, with no value.
    pub empties: bool,
    /// `T`.
    pub exptime: Option<Exptime>,
    /// With `N`, the expiry of an item that is created: that of `N` or, except in an `ms`, of a later `T`.
    pub vivify: Option<Exptime>,
    /// `R`, and whether it follows `T` and so judges the new expiry.
    pub recache: Option<(Exptime, bool)>,
    /// `C`.
    pub cas: Option<u64>,
    /// `E`: the CAS token that the item is to get.
    pub new_cas: Option<u64>,
    /// `F`.
    pub client_flags: u32,
    /// `D`.
    pub delta: u64,
    /// `J`.
    pub initial: u64,
    /// `M` of an `ms`.
    pub mode: Option<StoreMode>,
    /// `M` of an `ma`: whether it decrements.
    pub is_down: bool,
    /// What the reply repeats.
    pub echo: Echo,
}

/// The parts of a meta command that its reply repeats.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Echo {
    /// The key as it was sent, and whether that is base64.
    wire_key: Bytes,
    is_base64: bool,
    /// The flags as they were sent. The reply follows their order.
    flags: Bytes,
}
