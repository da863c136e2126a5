//! The kernel's ways to an NVMe drive: passthrough and polling, with and without zones.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::json;

use super::{eventually, nodes, shell};
use crate::devices::vm::{
    DRIVE_MIB, OTHER_ZONED, PLAIN, SMALL_SECTORS, TOO_FEW_ZONES, WITH_METADATA, ZONED,
};
use crate::devices::{Kit, plan};
use crate::kills::workload::Workload;
use crate::server::Server;
use crate::workspace::{output, run};

pub(super) fn test(kit: &Kit, is_brief: bool) -> Result<()> {
    without_poll_queues(kit)?;
    // The kernel lets go of a ring's files some time after its process has ended.
    eventually("a moment to unload the driver", || shell("rmmod nvme 2>/dev/null").ok())?;
    shell("insmod /modules/nvme.ko poll_queues=2")?;
    plain(kit, is_brief)?;
    zoned(kit, is_brief)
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
