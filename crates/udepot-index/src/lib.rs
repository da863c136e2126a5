//! uDepot's in-memory index: from the fingerprint of a key to the places that may hold it.
//!
//! This crate is internal to uDepot, and its API may change with any release.
//!
//! The index never sees a key and does no I/O. It is a multimap from fingerprints to small
//! payloads; the caller reads each candidate and compares keys.
//!
//! ```
//! use udepot_index::{Index, Layout};
//!
//! let index = Index::new(Layout::new(36, 40)?, 0);
//! index.insert(0xfeed, 7);
//! assert_eq!(index.get(0xfeed).as_slice(), [7]);
//! assert!(index.replace(0xfeed, 7, 8));
//! assert!(index.remove(0xfeed, 8));
//! # Ok::<(), udepot_index::LayoutError>(())
//! ```
#![allow(unsafe_code)]

mod directory;
mod index;
mod layout;
mod mapping;
mod memory;
mod pool;
mod prefixes;
mod rlimit;
mod scan;
mod sizing;
mod slots;
mod sync;
mod table;

pub use index::{Cursor, Index, OutOfMemory};
pub use layout::{Layout, LayoutError};
pub use memory::prefetch_for_write;
pub use scan::Scanner;

/// The payloads filed under one fingerprint. There is rarely more than one.
pub type Candidates = smallvec::SmallVec<[u64; 2]>;
