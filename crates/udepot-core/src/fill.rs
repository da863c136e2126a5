//! The content of a store, as a backup or a repair hands it to a new one.

#![cfg_attr(not(feature = "simulation"), allow(unreachable_pub))]

use udepot_log::Geometry;
use udepot_log::catalog_record::PoolSettings;
use udepot_log::record::Header;
use udepot_log::superblock::ClockState;

use crate::{Mode, Result};

/// What a store that takes another's place needs, to hold as much and grow as far.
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

/// What a store that takes another's place inherits, beside the content.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) dimensions: Dimensions,
    pub(crate) mode: Mode,
    pub(crate) times: Times,
}

/// The old store's time. The new store goes on from it, so that keys and deadlines age between a
/// backup and a restore just as they do while a store is closed. The default is the system's clock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Times {
    pub(crate) clock: ClockState,
    /// The time when the content was taken.
    pub(crate) taken_ms: u64,
    /// When the store was last served. A cache's downtime counts from there.
    pub(crate) served_ms: u64,
}

/// All of an entry but its value. Times here, and those of pools, are in the old store's time.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    /// The id of a pool that came before.
    pub pool: u32,
    /// The key.
    pub key: &'a [u8],
    /// The user's flags.
    pub flags: u32,
    /// Whether the user marked it so.
    pub is_stale: bool,
    /// Zero is never.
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
    /// An entry.
    Whole(Name<'a>, &'a [u8]),
    /// An entry whose value follows in parts. It does not count without its end.
    Begin(Name<'a>),
    /// A part.
    More(&'a [u8]),
    /// The end.
    End,
}

/// Takes the pieces.
pub type Sink<'a> = dyn FnMut(Fill<'_>) -> Result<()> + 'a;
