//! What runs inside the guest, on its emulated drives.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::json;

use super::vm::{
    DRIVE_MIB, Drive, OTHER_ZONED, PLAIN, SMALL_SECTORS, TOO_FEW_ZONES, WITH_METADATA, ZONED,
};
use super::{Kit, plan};
use crate::kills::workload::Workload;
use crate::server::{PATIENCE, Server};
use crate::workspace::{output, run};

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
        let controllers = format!("/sys/bus/pci/devices/0000:00:{:02x}.0/nvme", drive.slot);
        let name = fs::read_dir(controllers).ok()?.next()?.ok()?.file_name().into_string().ok()?;
        let number = name.strip_prefix("nvme")?;
        let nodes = ["ng", "nvme"].map(|kind| PathBuf::from(format!("/dev/{kind}{number}n1")));
        nodes.iter().all(|node| node.exists()).then_some(nodes)
    })
}

/// The first process's work.
pub fn as_guest(is_brief: bool) -> Result<()> {
    ensure!(Path::new("/modules/order").exists(), "this erases drives, and runs only in the guest");
    let [server, command, suite] =
        ["/bin/udepot-server", "/bin/udepot", "/bin/suite"].map(PathBuf::from);
    let kit = Kit { server, command, suite };
    shell("insmod /modules/nvme.ko")?;
    without_poll_queues(&kit)?;
    // The kernel lets go of a ring's files some time after its process has ended.
    eventually("a moment to unload the driver", || shell("rmmod nvme 2>/dev/null").ok())?;
    shell("insmod /modules/nvme.ko poll_queues=2")?;
    plain(&kit, is_brief)?;
    zoned(&kit, is_brief)?;
    persistent_memory(&kit, is_brief)
}

fn without_poll_queues(kit: &Kit) -> Result<()> {
    let [character, block] = nodes(&PLAIN)?;
    kit.probe(&block, json!({ "recommended": "passthrough", "polled": false }))?;
    kit.refuse(&block, &["--io", "polled", "--format-device"], "no poll queues")?;
    let log = Server::start(kit.server.as_path(), &character, &["--format-device"])?.close()?;
    ensure!(log.contains("no poll queues"), "the server does not warn:\n{log}");
    kit.conform("passthrough", &character)
}

fn plain(kit: &Kit, is_brief: bool) -> Result<()> {
    let ([character, block], [other_character, other_block]) =
        (nodes(&PLAIN)?, nodes(&SMALL_SECTORS)?);
    kit.probe(&character, json!({ "default": "passthrough", "polled": true, "discards": true }))?;
    kit.probe(
        &other_block,
        json!({ "default": "uring", "recommended": "passthrough", "sector_bytes": 512 }),
    )?;
    kit.refuse(&nodes(&WITH_METADATA)?[0], &["--format-device"], "8 of metadata")?;
    kit.refuse(&character, &["--io", "aio"], "not a character device")?;
    kit.refuse(&block, &["--io", "mapped"], "needs a file")?;
    kit.refuse(&character, &[], "--format-device")?;
    kit.refuse(Path::new("/dev/ng9n9"), &["--format-device"], "No such file")?;
    for (io, paths) in [
        ("passthrough", [character.as_path(), &other_character]),
        ("polled", [block.as_path(), &other_block]),
    ] {
        // This also erases them.
        paths.iter().try_for_each(|path| kit.conform(io, path))?;
        kit.kill(
            &paths,
            plan(if is_brief { 2 } else { 4 }, [40, 20], if is_brief { 3 } else { 5 }, Some(io)),
        )?;
    }

    println!("== one owner, by either name");
    let other = format!("--data={}", other_block.display());
    let server = Server::start(kit.server.as_path(), &character, &[&other])?;
    kit.refuse(&block, &[], "is in use")?;
    ensure!(
        shell(&format!("make-ext4 -qF {} 2>&1", block.display())).is_err(),
        "it is not claimed"
    );
    server.close().map(drop)
}

fn zoned(kit: &Kit, is_brief: bool) -> Result<()> {
    let ([character, block], [other, _]) = (nodes(&ZONED)?, nodes(&OTHER_ZONED)?);
    kit.probe(
        &block,
        json!({ "default": "passthrough", "zone_bytes": 3 << 20, "max_open_zones": 7 }),
    )?;
    kit.refuse(&block, &["--io", "uring"], "not a zoned block device")?;
    kit.refuse(&nodes(&TOO_FEW_ZONES)?[0], &["--format-device"], "allows 4 open zones")?;
    let layouts = [&[character.as_path()][..], &[&block, &other]];
    for paths in layouts.into_iter().take(if is_brief { 1 } else { 2 }) {
        paths.iter().try_for_each(|path| kit.conform("passthrough", path))?;
        kit.kill(
            paths,
            plan(
                if is_brief { 3 } else { 5 },
                [DRIVE_MIB, 24],
                4 * paths.len() as u64,
                Some("auto"),
            ),
        )?;
    }

    println!("== a cache on zones");
    let options = ["format", "--format-device", "--force"];
    run(Command::new(&kit.command).args(options).arg(&character))?;
    let mut add = Command::new(&kit.command);
    let added = add.arg("grow").arg(&character).args(["--add", "/tmp/plain"]).output()?;
    let refusal = String::from_utf8_lossy(&added.stderr);
    ensure!(refusal.contains("either all devices have zones, or none"), "{added:?}");
    run(Command::new(&kit.command).arg("convert").arg(&character).args(["--mode", "cache"]))?;
    let server = Server::start(kit.server.as_path(), &character, &["--mode", "cache"])?;
    Workload::fill(&server, if is_brief { 96 } else { DRIVE_MIB } << 20, Rng::new())?;
    let mut client = crate::client::Client::connect(server.address())?;
    client.set("last", "kept")?;
    ensure!(client.stat("evictions")? > 0, "nothing was evicted");
    server.kill()?;
    let kept = output(Command::new(&kit.command).arg("get").arg(&character).arg("last"))?;
    ensure!(kept == "kept", "the last item is {kept:?}");
    run(Command::new(&kit.command).arg("check").arg(&character))
}

fn persistent_memory(kit: &Kit, is_brief: bool) -> Result<()> {
    eventually("the NVDIMM", || Path::new("/dev/pmem0").exists().then_some(()))?;
    // As `ndctl create-namespace --mode fsdax` would.
    shell(
        "cd /sys/bus/nd/devices
         seed=$(cat region0/pfn_seed)
         echo namespace0.0 > ../drivers/nd_pmem/unbind
         cat /proc/sys/kernel/random/uuid > $seed/uuid
         echo ram > $seed/mode
         echo namespace0.0 > $seed/namespace
         echo $seed > ../drivers/nd_pmem/bind
         make-ext4 -q -t ext4 -b 4096 /dev/pmem0
         mount -t ext4 -o dax /dev/pmem0 /mnt",
    )
    .context("cannot make a DAX filesystem")?;
    let expected = json!({ "default": "mapped", "direct_io": true, "durable_writes": true });
    kit.probe(Path::new("/mnt"), expected)?;
    kit.conform("mapped", Path::new("/mnt/scratch"))?;
    kit.kill(
        &[Path::new("/mnt/store")],
        plan(if is_brief { 2 } else { 4 }, [48, 16], if is_brief { 3 } else { 5 }, Some("auto")),
    )
}
