//! The vfio back end, behind the emulated IOMMU.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::json;

use super::{nodes, shell};
use crate::devices::vm::{
    DRIVE_MIB, Drive, OTHER_ZONED, PLAIN, SMALL_SECTORS, TOO_FEW_ZONES, WITH_METADATA, ZONED,
};
use crate::devices::{Kit, plan};
use crate::kills::workload::Workload;
use crate::server::{Program, Server};
use crate::workspace::run;

fn name(drive: &Drive) -> PathBuf {
    format!("vfio:{}", drive.address()).into()
}

/// Binds a drive to `vfio-pci` by the very steps that the server's refusal gives.
fn bind(kit: &Kit, drive: &Drive) -> Result<PathBuf> {
    nodes(drive)?;
    let log = kit.refuse(&name(drive), &["--format-device"], "bound to the driver nvme")?;
    let steps = log
        .split('`')
        .find(|part| part.contains("driver_override"))
        .context("it gives no steps")?;
    // The guest has no modprobe that could find its modules.
    let modprobe = "modprobe() { [ -d /sys/module/vfio_pci ] || insmod /modules/vfio_pci.ko $2; }";
    shell(&format!("{modprobe}; {steps}"))?;
    Ok(name(drive))
}

/// Gives a drive back to the kernel, and returns its character device.
fn unbind(drive: &Drive) -> Result<PathBuf> {
    shell(&format!(
        "cd /sys/bus/pci; echo > devices/{0}/driver_override
         echo {0} > drivers/vfio-pci/unbind; echo {0} > drivers_probe",
        drive.address()
    ))?;
    nodes(drive).map(|[character, _]| character)
}

/// A server that may lock no memory.
struct Unprivileged<'a>(&'a Path);

impl Program for Unprivileged<'_> {
    fn command(&self) -> Command {
        let mut command = Command::new("/bin/sh");
        let script = r#"ulimit -l 1024; exec /bin/drop-rights --bounding-set -ipc_lock "$0" "$@""#;
        command.args(["-ec", script]).arg(self.0);
        command
    }
}

pub(super) fn test(kit: &Kit, is_brief: bool) -> Result<()> {
    refusals(kit)?;
    let [first, second] = [bind(kit, &PLAIN)?, bind(kit, &SMALL_SECTORS)?];
    kit.probe(
        &first,
        json!({ "default": "vfio", "polled": true, "discards": true, "sector_bytes": 4096 }),
    )?;
    kit.refuse(&first, &[], "--format-device")?;
    kit.refuse(&first, &["--io", "passthrough"], "not a PCI device")?;
    let log = Server::spawn(&Unprivileged(&kit.server), &first, &["--format-device"])?.wait()?.log;
    ensure!(log.contains("ulimit -l"), "the limit on locked memory is not named:\n{log}");
    let paths = [first.as_path(), &second];
    paths[..if is_brief { 1 } else { 2 }].iter().try_for_each(|path| kit.conform("vfio", path))?;
    kit.kill(
        &paths,
        plan(if is_brief { 2 } else { 4 }, [40, 20], if is_brief { 2 } else { 5 }, Some("vfio")),
    )?;

    println!("== one owner");
    let server =
        Server::start(kit.server.as_path(), &first, &["--data", &second.to_string_lossy()])?;
    kit.refuse(&second, &[], "fuser -v /dev/vfio/")?;
    let log = server.close()?;
    ensure!(!log.contains("disable_idle_d3"), "the steps have not kept the drive powered:\n{log}");
    let [one, other] = [1, 2].map(|namespace| format!("{}n{namespace}", first.display()));
    kit.refuse(one.as_ref(), &["--data", &other], "only one namespace")?;
    unbind(&SMALL_SECTORS)?;
    move_between_back_ends(kit, &PLAIN)?;

    zoned(kit, is_brief)
}

fn zoned(kit: &Kit, is_brief: bool) -> Result<()> {
    let mut paths = Vec::new();
    // The store is on the first drive, and then on both.
    let drives = [(&ZONED, 3, 7), (&OTHER_ZONED, 8, 8)];
    let drives = &drives[..if is_brief { 1 } else { 2 }];
    for &(drive, zone_mib, max_open) in drives {
        let path = bind(kit, drive)?;
        kit.probe(
            &path,
            json!({ "zone_bytes": zone_mib << 20, "max_open_zones": max_open, "discards": false }),
        )?;
        paths.push(path);
        let paths: Vec<_> = paths.iter().map(PathBuf::as_path).collect();
        paths.iter().try_for_each(|path| kit.conform("vfio", path))?;
        kit.kill(&paths, plan(if is_brief { 2 } else { 5 }, [DRIVE_MIB, 24], 4, Some("auto")))?;
    }
    drives[1..].iter().try_for_each(|(drive, ..)| unbind(drive).and_then(|_| erase(drive)))?;
    move_between_back_ends(kit, &ZONED)
}

/// Empties a drive that the kernel has.
fn erase(drive: &Drive) -> Result<()> {
    let [_, block] = nodes(drive)?;
    shell(&format!("zones reset {0} 2>/dev/null || discard {0}", block.display()))
}

fn refusals(kit: &Kit) -> Result<()> {
    kit.refuse(Path::new("vfio:0000:00:1f.2"), &["--format-device"], "not an NVMe drive")?;
    for flag in ["--format-device", "--no-create"] {
        kit.refuse(Path::new("vfio:0000:55:00.0"), &[flag], "no PCI device")?;
    }
    for (drive, cause) in
        [(&WITH_METADATA, "8 of metadata"), (&TOO_FEW_ZONES, "allows 4 open zones")]
    {
        kit.refuse(&bind(kit, drive)?, &["--format-device"], cause)?;
        unbind(drive)?;
    }
    Ok(())
}

/// Has each of `vfio` and `passthrough` read what the other has written. The drive starts with
/// `vfio-pci`, and ends with the kernel's driver and without a store.
fn move_between_back_ends(kit: &Kit, drive: &Drive) -> Result<()> {
    println!("== a store moves from vfio to passthrough and back");
    let server = kit.server.as_path();
    run(Command::new(&kit.command)
        .args(["format", "--format-device", "--force"])
        .arg(name(drive)))?;
    let first = Server::start(server, &name(drive), &[])?;
    let mut workload = Workload::fill(&first, 2 << 20, Rng::new())?;
    first.kill()?;
    let second = Server::start(server, &unbind(drive)?, &[])?;
    workload.verify(&second)?;
    workload.load_and_kill(second, 2 << 20)?;
    let third = Server::start(server, &bind(kit, drive)?, &[])?;
    workload.verify(&third)?;
    third.close()?;
    run(Command::new(&kit.command).arg("backup").arg(name(drive)).args(["/tmp/moved", "--force"]))?;
    let restore = ["restore", "/tmp/moved", "--format-device", "--force"];
    run(Command::new(&kit.command).args(restore).arg(name(drive)))?;
    run(Command::new(&kit.command).arg("check").arg(name(drive)))?;
    unbind(drive)?;
    erase(drive)
}
