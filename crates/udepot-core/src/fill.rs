//! The content of a store, as a backup or a repair hands it to a new one.

#![cfg_attr(not(feature = "simulation"), allow(unreachable_pub))]

use udepot_log::Geometry;
use udepot_log::note::Terms;

use crate::Result;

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

/// All of an entry but its value. Times here are by the system's clock.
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

/// The next piece of content.
pub enum Fill<'a> {
    /// A pool, which comes before its entries.
    Pool(Terms),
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
