//! Compiles the service's definition, with no `protoc`.

use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["udepot/v1/store.proto"], ["proto"])?;
    let directory = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(directory.join("descriptors"), descriptors.encode_to_vec())?;
    let generator = tonic_prost_build::configure().build_server(false).build_transport(false);
    Ok(generator.bytes(".").compile_fds(descriptors)?)
}
