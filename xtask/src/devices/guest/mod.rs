//! What runs inside the guest, on its emulated devices.

mod kernel;
mod nvdimm;
mod rdma;
mod vfio;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Kit;
use super::vm::Drive;
use crate::fabric::Suites;
use crate::server::PATIENCE;
use crate::workspace::run;

/// The groups of tests, in the order in which they run.
pub const PARTS: [&str; 4] = ["vfio", "rdma", "kernel", "nvdimm"];

fn shell(script: &str) -> Result<()> {
    run(Command::new("/bin/sh").args(["-ec", script]))
}

fn eventually<T>(what: &str, attempt: impl Fn() -> Option<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return Ok(found);
        }
        ensure!(start.elapsed() < PATIENCE, "{what} does not appear");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A drive's character device and its block device.
fn nodes(drive: &Drive) -> Result<[PathBuf; 2]> {
    eventually("a drive", || {
        let controllers = format!("/sys/bus/pci/devices/{}/nvme", drive.address());
        let name = fs::read_dir(controllers).ok()?.next()?.ok()?.file_name().into_string().ok()?;
        let number = name.strip_prefix("nvme")?;
        let nodes = ["ng", "nvme"].map(|kind| PathBuf::from(format!("/dev/{kind}{number}n1")));
        nodes.iter().all(|node| node.exists()).then_some(nodes)
    })
}

/// The first process's work. With no `parts` named, it runs all.
pub fn as_guest(is_brief: bool, parts: &[String]) -> Result<()> {
    ensure!(Path::new("/modules/order").exists(), "this erases drives, and runs only in the guest");
    let [server, command, suite, streams, server_tests] =
        ["udepot-server", "udepot", "suite", "stream-tests", "server-tests"]
            .map(|name| Path::new("/bin").join(name));
    let kit = Kit { server, command, suite, fabric: Suites { streams, server: server_tests } };
    let tests: [fn(&Kit, bool) -> Result<()>; _] =
        [vfio::test, rdma::test, kernel::test, nvdimm::test];
    for (name, test) in PARTS.into_iter().zip(tests) {
        if parts.is_empty() || parts.iter().any(|part| part == name) {
            let start = Instant::now();
            test(&kit, is_brief)?;
            println!("== the part {name} has passed, in {} s", start.elapsed().as_secs());
        }
    }
    Ok(())
}
