//! The content of a store, as a backup or a repair hands it to a new one.

#![cfg_attr(not(feature = "simulation"), allow(unreachable_pub))]

use udepot_log::note::Terms;

use crate::Result;

/// All of an entry but its value. Times here are by the system's clock.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    /// The id of a pool that came before.
    pub pool: u32,
    /// The key.
    pub key: &'a [u8],
    /// The user's flags.
    pub flags: u32,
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

pub(crate) type Sink<'a> = dyn FnMut(Fill<'_>) -> Result<()> + 'a;
