//! Writes `src/generated` from the service's definition, with no `protoc`:
//! `cargo run -p udepot-grpc --features generate --example generate`.
//!
//! The output is committed, because the compiler of definitions would otherwise be a large part of
//! every build of the server. CI checks that the output is current.

use std::path::Path;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let directory = package.join("src/generated");
    let descriptors = protox::compile(["udepot/v1/store.proto"], [package.join("proto")])?;
    std::fs::write(directory.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let generator = tonic_prost_build::configure().build_server(false).build_transport(false);
    Ok(generator.out_dir(directory).bytes(".").compile_fds(descriptors)?)
}
