//! What NVMe itself defines, for the two back ends that speak it: `passthrough`, which hands its
//! commands to the kernel, and `vfio`, which puts them in the drive's queues.
//!
//! Opcodes and fields are those of the NVMe base, NVM command set and zoned namespace specifications.

mod command;
mod namespace;
mod status;

pub(crate) use command::{Command, IDENTIFY_BYTES, Structure};
pub(crate) use namespace::Namespace;
pub(crate) use status::outcome;
