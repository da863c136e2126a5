//! uDepot's gRPC service, `udepot.v1.Store`: its messages, and a tonic client for it. Other
//! languages generate theirs from `proto/udepot/v1/store.proto`.
//!
//! That file is the stable interface. This crate is what tonic and prost generate of it, and changes
//! with them, so depend on an exact version of it or generate your own.
#![forbid(unsafe_code)]

/// Version 1 of the service.
pub mod v1 {
    include!("generated/udepot.v1.rs");
}

/// The definition, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!("generated/descriptors.bin");
