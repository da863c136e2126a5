//! uDepot's wire codecs. They turn bytes into requests and replies into bytes, and know nothing
//! of sockets or of the store.
//!
//! This crate is internal to uDepot, and its API may change with any release.
#![forbid(unsafe_code)]

pub mod memcached;
pub mod native;
