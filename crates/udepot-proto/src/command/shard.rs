//! The commands that read and set a store's placement, and that move keys between stores.

use bytes::Bytes;
use udepot_types::{PutOptions, Version};

use crate::placement::Placement;

/// What a sharded client, or a rebalance, asks of one store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum ShardCommand {
    /// Reads the store's record.
    Placement,
    /// Replaces the record if that has the version `expected`. Either way, the reply has the record
    /// that the store now holds, and comes once no request runs under an earlier record.
    Place { expected: Option<Version>, placement: Placement },
    /// Removes the record.
    Forget,
    /// Reads the module of one of the pool's plugins. That of a native plugin is empty.
    Module { name: String },
    /// Opens a scan of the pool's keys, also during a move.
    OpenKeys { stream: u64 },
    /// A step of one key's move to the list of `epoch`.
    Move { epoch: u64, key: Bytes, step: MoveStep },
}

/// A step of one key's move. The key's old store *peeks* and *discards*, and its new store *adopts*.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum MoveStep {
    /// Reads the frozen value.
    Peek,
    /// Opens a reader of the frozen value.
    OpenPeek { stream: u64 },
    /// Gives the key its frozen value, or none. Only the first adoption of a key has an effect.
    Adopt(Option<(PutOptions, Bytes)>),
    /// Opens a writer for the adoption of a large value.
    OpenAdoption { stream: u64, options: PutOptions },
    /// Adopts what that writer was given.
    FinishAdoption { stream: u64, bytes: u64 },
    /// Deletes the frozen value.
    Discard,
}

/// What a store says of its placement.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placed {
    /// Its record, with the record's version.
    pub record: Option<(Version, Placement)>,
    /// Whether it is a cache, which keeps no record.
    pub is_cache: bool,
    /// Whether none of its users' pools has a key.
    pub is_empty: bool,
}
