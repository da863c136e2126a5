//! The native protocol over libfabric.
//!
//! A fabric's listener is a TCP port like the others, so its clients are counted and dealt to workers
//! as theirs are. The worker then turns the socket into a stream over libfabric.

#[cfg_attr(feature = "fabric", path = "present.rs")]
#[cfg_attr(not(feature = "fabric"), path = "absent.rs")]
mod feature;

pub(crate) use feature::{FabricStream, Gateway};
