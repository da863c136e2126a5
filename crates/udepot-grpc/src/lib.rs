//! uDepot's gRPC service, `udepot.v1.Store`: its messages, and a tonic client for it. Other
//! languages generate theirs from `proto/udepot/v1/store.proto`.
//!
//! Later releases add fields to the messages, so build one with `..Default::default()`.
#![forbid(unsafe_code)]

/// Version 1 of the service.
pub mod v1 {
    tonic::include_proto!("udepot.v1");
}

/// The definition, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));
