//! Booting the guest. It shows that things work, and nothing of their speed.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::Kit;
use super::initramfs::{kernel, only, pack};
use crate::workspace;

const PATIENCE: &str = "40m";
const BOOTS: usize = 3;
pub(super) const DRIVE_MIB: u64 = 128;

/// One emulated drive. The guest finds it by its slot, since its number changes between boots.
pub(super) struct Drive {
    slot: u8,
    sector_bytes: u32,
    controller: &'static str,
    namespace: &'static str,
}

impl Drive {
    pub(super) fn address(&self) -> String {
        format!("0000:00:{:02x}.0", self.slot)
    }
}

/// It takes 64 KiB at a time.
pub(super) const PLAIN: Drive =
    Drive { slot: 4, sector_bytes: 4096, controller: ",mdts=4", namespace: "" };
pub(super) const SMALL_SECTORS: Drive =
    Drive { slot: 5, sector_bytes: 512, controller: "", namespace: "" };
/// It allows no more open zones than a store needs.
pub(super) const ZONED: Drive = Drive {
    slot: 6,
    sector_bytes: 4096,
    controller: "",
    namespace: ",zoned=on,zoned.zone_size=4M,zoned.zone_capacity=3M,zoned.max_open=7,zoned.max_active=7",
};
/// Its zones can be written to their ends.
pub(super) const OTHER_ZONED: Drive = Drive {
    slot: 7,
    sector_bytes: 512,
    controller: "",
    namespace: ",zoned=on,zoned.zone_size=8M,zoned.max_open=8,zoned.max_active=12",
};
pub(super) const TOO_FEW_ZONES: Drive = Drive {
    slot: 8,
    sector_bytes: 4096,
    controller: "",
    namespace: ",zoned=on,zoned.zone_size=4M,zoned.max_open=4,zoned.max_active=4",
};
pub(super) const WITH_METADATA: Drive =
    Drive { slot: 9, sector_bytes: 4096, controller: "", namespace: ",ms=8" };

fn image(directory: &Path, name: &str, mib: u64) -> Result<String> {
    let path = directory.join(name);
    File::create_new(&path)?.set_len(mib << 20)?;
    // QEMU reads a doubled comma as one.
    Ok(path.to_str().context("the path is not UTF-8")?.replace(',', ",,"))
}

/// Runs `xtask guest` in QEMU.
///
/// QEMU before 8.1 can run a stale translation of code that another emulated processor has
/// patched. Linux patches itself as it boots, and then panics with "Oops: int3". Only that failure
/// earns another boot. Emulating both processors on one thread avoids it, but takes twice as long.
pub fn in_vm(is_brief: bool, parts: &[String]) -> Result<()> {
    let (kit, kernel) = (Kit::build()?, kernel()?);
    let arguments = format!("{} {}", if is_brief { "--brief" } else { "" }, parts.join(" "));
    for _ in 0..BOOTS {
        match boot(&kit, &kernel, &arguments)? {
            Ending::Passed => return Ok(()),
            Ending::EmulatorFault => println!("WARNING: QEMU ran stale kernel code; booting again"),
        }
    }
    bail!("QEMU ran stale kernel code in each of {BOOTS} boots: install QEMU 8.1 or later")
}

enum Ending {
    Passed,
    EmulatorFault,
}

fn boot(kit: &Kit, kernel: &Path, arguments: &str) -> Result<Ending> {
    let scratch = tempfile::tempdir_in(workspace::target()?)?;
    let directory = scratch.path();
    let mut qemu = Command::new("timeout");
    qemu.args([
        PATIENCE,
        "qemu-system-x86_64",
        "-accel",
        "tcg",
        "-machine",
        "q35,nvdimm=on",
        "-cpu",
        "max",
    ])
    .args(["-smp", "2", "-m", "2G,slots=2,maxmem=4G", "-nodefaults", "-nic", "none"])
    .args(["-display", "none", "-serial", "stdio", "-no-reboot"])
    // It must come before the devices that it confines.
    .args(["-device", "intel-iommu,intremap=on"])
    // What follows the dashes is for the first process.
    .arg("-append")
    .arg(format!(
        "console=ttyS0 quiet panic=-1 mitigations=off intel_iommu=on iommu=pt -- {arguments}"
    ))
    .arg("-kernel")
    .arg(only(kernel, "vmlinuz-*")?)
    .arg("-initrd")
    .arg(pack(kit, kernel, directory)?)
    .arg("-object")
    .arg(format!(
        "memory-backend-file,id=m,share=on,size=256M,mem-path={}",
        image(directory, "nvdimm", 256)?
    ))
    .args(["-device", "nvdimm,memdev=m"]);
    for Drive { slot, sector_bytes, controller, namespace } in
        [PLAIN, SMALL_SECTORS, ZONED, OTHER_ZONED, TOO_FEW_ZONES, WITH_METADATA]
    {
        let file = image(directory, &slot.to_string(), DRIVE_MIB)?;
        qemu.args(["-drive", &format!("file={file},format=raw,if=none,discard=unmap,id=d{slot}")])
            .args(["-device", &format!("nvme,id=c{slot},serial={slot},addr={slot}{controller}")])
            .arg("-device")
            .arg(format!(
                "nvme-ns,bus=c{slot},drive=d{slot},nsid=1,logical_block_size={sector_bytes},\
                 physical_block_size={sector_bytes}{namespace}"
            ));
    }
    let mut guest = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let (mut has_passed, mut has_ended, mut first_oops) = (false, false, None);
    for line in BufReader::new(guest.stdout.take().expect("it is piped")).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        has_passed |= line == "guest status 0";
        has_ended |= line.starts_with("guest status");
        println!("{line}");
        first_oops = first_oops.or(line.contains("] Oops:").then_some(line));
    }
    let status = guest.wait()?;
    match first_oops {
        Some(oops) if !has_ended && oops.contains("Oops: int3") => {
            return Ok(Ending::EmulatorFault);
        }
        Some(_) => {
            println!(
                "WARNING: the guest's kernel had an oops; docs/devices.md describes a known one"
            )
        }
        None => {}
    }
    ensure!(has_passed, "the guest's tests did not pass, and QEMU ended with {status}");
    Ok(Ending::Passed)
}
