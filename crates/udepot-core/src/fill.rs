//! The content of a store, as a restore or a repair hands it to a new store.
//!
//! The source describes the old store in an [`Origin`], and then passes each pool and entry to a
//! [`Sink`] as a [`Fill`].

#![cfg_attr(not(feature = "simulation"), allow(unreachable_pub))]

use udepot_log::Geometry;
use udepot_log::catalog_record::PoolSettings;
use udepot_log::record::Header;
use udepot_log::superblock::ClockState;

use crate::{Mode, Result};

/// The sizes that a new store needs in order to hold as much, and grow as far, as the store that it
/// replaces.
#[derive(Clone, Copy)]
pub(crate) struct Dimensions {
    pub(crate) capacity_bytes: u64,
    pub(crate) max_capacity_bytes: u64,
    pub(crate) max_keys: u64,
}

impl Dimensions {
    pub(crate) fn of(geometry: &Geometry, capacity_bytes: u64) -> Self {
        let segments = u64::from(geometry.max_segments) * u64::from(geometry.segment_bytes);
        Self {
            capacity_bytes,
            max_capacity_bytes: segments.max(capacity_bytes),
            max_keys: geometry.max_keys,
        }
    }
}

/// What a new store inherits from the store that it replaces, beside the content.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) dimensions: Dimensions,
    pub(crate) mode: Mode,
    pub(crate) times: Times,
}

/// The old store's time. The new store continues from that time, so that keys and deadlines age
/// between a backup and a restore just as they do while a store is closed. The default is the
/// system clock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Times {
    pub(crate) clock: ClockState,
    /// When the content was read from the old store.
    pub(crate) taken_ms: u64,
    /// When the old store was last served. A cache's downtime counts from this time.
    pub(crate) served_ms: u64,
}

/// All of an entry but its value. The expiry, like a pool's deadline, is in the old store's time.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    /// The id of the entry's pool. An earlier [`Fill::Pool`] has introduced the pool.
    pub pool: u32,
    /// The key.
    pub key: &'a [u8],
    /// The user's flags.
    pub flags: u32,
    /// Whether the user marked the value as stale.
    pub is_stale: bool,
    /// When the entry expires. Zero is never.
    pub expiry_ms: u64,
}

impl<'a> Name<'a> {
    pub(crate) fn of(
        &Header { pool, flags, marks, expiry_ms, .. }: &Header,
        key: &'a [u8],
    ) -> Self {
        Self { pool, key, flags, is_stale: marks.is_stale, expiry_ms }
    }
}

/// The next piece of content.
pub enum Fill<'a> {
    /// A pool, which comes before its entries.
    Pool(PoolSettings),
    /// An entry with its whole value.
    Whole(Name<'a>, &'a [u8]),
    /// An entry whose value follows in parts. The entry is dropped unless [`End`](Self::End)
    /// follows.
    Begin(Name<'a>),
    /// The next part of the value.
    More(&'a [u8]),
    /// The end of a value that came in parts.
    End,
}

/// Receives a store's content, one piece at a time.
pub type Sink<'a> = dyn FnMut(Fill<'_>) -> Result<()> + 'a;
