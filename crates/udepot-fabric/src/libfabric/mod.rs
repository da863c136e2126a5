//! The part of libfabric that uDepot uses, as owned Rust objects.
//!
//! libfabric exports a few functions, and reaches all else through tables of function pointers, whose
//! layout it keeps from release to release. The project's own Rust binding needs the headers of a
//! newer release than Debian 12 has, and libclang, on the machine that builds. So the tables are
//! declared here.

mod abi;
mod info;
mod library;
mod objects;

pub(crate) use abi::access;
pub(crate) use info::{Info, Place};
pub(crate) use library::{is_loaded, load};
pub(crate) use objects::{
    CompletionQueue, Connector, Domain, Event, EventQueue, Fabric, Peers, RawEndpoint,
    Registration, Transfer,
};
