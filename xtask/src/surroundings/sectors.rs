//! Block devices: one store on 512 and 4096-byte sectors in turn, and discards.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Case;
use super::host::{Loop, image};
use super::steps::{SMALL_BYTES, fill, refused, start};
use crate::sandbox::Sandbox;
use crate::server::PATIENCE;

pub(super) const CASES: &[Case] = &[
    Case::privileged("sectors-512-to-4096", |sandbox| moves(sandbox, 512, 4096)),
    Case::privileged("sectors-4096-to-512", |sandbox| moves(sandbox, 4096, 512)),
    Case::privileged("sectors-16384", large_blocks),
    Case::privileged("sectors-discarded", discards),
];

fn moves(sandbox: &Sandbox, first: u32, second: u32) -> Result<String> {
    let image = image(sandbox, SMALL_BYTES)?;
    let serve = |sector_bytes, flags| {
        let device = Loop::attach(&image, sector_bytes)?;
        let (server, mut client) = start(sandbox, &device.node("disk")?, flags)?;
        ensure!(client.stat("udepot_direct_io")? == 1, "no direct I/O on {sector_bytes}");
        let capacity = client.stat("udepot_capacity_bytes")?;
        ensure!(capacity == SMALL_BYTES, "the store takes {capacity} bytes of the device");
        Ok((device, server))
    };

    let (device, server) = serve(first, &["--format-device"])?;
    let mut workload = fill(&server)?;
    server.close()?;
    drop(device);
    for sector_bytes in [second, first] {
        let (_device, server) = serve(sector_bytes, &[])?;
        workload.verify(&server)?;
        workload.load_and_kill(server, SMALL_BYTES)?;
    }
    // The order to format must spare a device that holds a store.
    let (_device, server) = serve(second, &["--format-device"])?;
    let live_bytes = workload.verify(&server)?;
    server.close()?;
    Ok(format!(
        "{} MiB whole after a stop on {first}, a kill on {second} and a kill on {first}, each \
         opened on the other",
        live_bytes >> 20
    ))
}

/// A power cut may destroy all of a block that is being written, so no commit may share one.
fn large_blocks(sandbox: &Sandbox) -> Result<String> {
    const BLOCK_BYTES: usize = 16 << 10;
    const KEYS: usize = 20;
    let image = image(sandbox, SMALL_BYTES)?;
    let device = match Loop::attach(&image, BLOCK_BYTES as u32) {
        Ok(device) => device,
        Err(_) if Loop::attach(&image, 4096).is_ok() => {
            return Ok("NOT RUN: this kernel has no loop device with such blocks".into());
        }
        Err(error) => return Err(error),
    };
    let node = device.node("disk")?;
    let (server, mut client) = start(sandbox, &node, &["--format-device"])?;
    let value = |key| format!("<the value of {key}>");
    (0..KEYS).try_for_each(|key| client.set(&key.to_string(), value(key)))?;
    let bytes = fs::read(&image)?;
    let used = || bytes.chunks(BLOCK_BYTES).filter(|block| *block != [0; BLOCK_BYTES]);
    let counts = used().map(|block| String::from_utf8_lossy(block).matches("<the value").count());
    let counts: Vec<_> = counts.filter(|&count| count > 0).collect();
    ensure!(counts == [1; KEYS], "the blocks hold {counts:?} commits");
    client.send("flush_all\r\n").and_then(|()| client.expect("OK"))?;
    let mut workload = fill(&server)?;
    workload.load_and_kill(server, SMALL_BYTES)?;
    let (server, _) = start(sandbox, &node, &[])?;
    workload.verify(&server)?;
    server.close()?;
    drop(device);

    fs::File::create(&image)?.set_len(SMALL_BYTES)?;
    start(sandbox, &Loop::attach(&image, 512)?.node("disk")?, &["--format-device"])?.0.close()?;
    let device = Loop::attach(&image, BLOCK_BYTES as u32)?;
    let said = refused(sandbox, &device.node("disk")?, &[], "16384")?;
    Ok(format!("a block for each commit, and whole after a kill; made on 512: {said}"))
}

/// A loop device gives a discard's blocks back to the filesystem under it.
fn discards(sandbox: &Sandbox) -> Result<String> {
    let image = image(sandbox, SMALL_BYTES)?;
    let (device, held) =
        (Loop::attach(&image, 512)?, || image.metadata().map(|file| 512 * file.blocks()));
    let node = device.node("disk")?;
    let (server, _) = start(sandbox, &node, &["--format-device"])?;
    let mut workload = fill(&server)?;
    workload.load_and_kill(server, 3 * SMALL_BYTES)?;
    let (server, _) = start(sandbox, &node, &[])?;
    let live_bytes = workload.verify(&server)?;
    // The log since the last checkpoint is never discarded, and a clean stop leaves none.
    server.close()?;
    let (server, mut client) = start(sandbox, &node, &[])?;
    let before = held()?;
    client.send("flush_all\r\n").and_then(|()| client.expect("OK"))?;
    let since = Instant::now();
    while held()? + live_bytes / 2 > before {
        ensure!(since.elapsed() < PATIENCE, "the device still holds {} of {before} bytes", held()?);
        std::thread::sleep(Duration::from_millis(50));
    }
    server.close()?;
    Ok(format!("the device held {} MiB, and {} after a flush_all", before >> 20, held()? >> 20))
}
