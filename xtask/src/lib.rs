//! End-to-end checks that drive the real server. `cargo xtask` runs them at full size, and the
//! server's own tests use the same launcher, client and kill test.
#![forbid(unsafe_code)]

pub mod bindings;
pub mod client;
pub mod clients;
pub mod cluster;
pub mod crowd;
pub mod devices;
pub mod fabric;
pub mod fuzz;
pub mod grpc;
pub mod install;
pub mod interleavings;
pub mod kills;
pub mod libraries;
#[cfg(test)]
mod manual;
pub mod memcached;
pub mod memory;
pub mod monitoring;
pub mod mutants;
pub mod plugins;
pub mod portable;
pub mod sandbox;
pub mod sanitize;
pub mod server;
pub mod soak;
pub mod surroundings;
mod toolchain;
pub mod twemproxy;
pub mod workspace;
