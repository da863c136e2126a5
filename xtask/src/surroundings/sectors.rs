//! One store on block devices with 512 and 4096-byte sectors in turn.

use anyhow::{Result, ensure};

use super::Case;
use super::host::{Loop, image};
use super::steps::{SMALL_BYTES, fill, start};
use crate::sandbox::Sandbox;

pub(super) const CASES: &[Case] = &[
    Case::privileged("sectors-512-to-4096", |sandbox| moves(sandbox, 512, 4096)),
    Case::privileged("sectors-4096-to-512", |sandbox| moves(sandbox, 4096, 512)),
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
