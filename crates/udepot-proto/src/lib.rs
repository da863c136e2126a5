//! uDepot's command model and wire codecs. The codecs turn bytes into requests and replies into
//! bytes, and know nothing of sockets or of the store.
//!
//! This crate is internal to uDepot, and its API may change with any release.
#![forbid(unsafe_code)]

pub mod command;
pub mod memcached;
pub mod native;
pub mod placement;
