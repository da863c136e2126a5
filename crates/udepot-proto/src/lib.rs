//! uDepot's wire codecs. They turn bytes into requests and replies into bytes, and know nothing
//! of sockets or of the store.
#![forbid(unsafe_code)]

pub mod memcached;
pub mod native;
