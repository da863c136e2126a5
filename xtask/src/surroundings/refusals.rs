//! What the server must not open: it says why, exits with 1, and changes no byte.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::host::{Loop, Mount, image};
use super::steps::{SMALL, SMALL_BYTES, fill, refused, start};
use super::{Case, MIB};
use crate::sandbox::{Sandbox, hand_over};

pub(super) const CASES: &[Case] = &[
    Case::new("refuse-not-a-store", not_a_store),
    Case::new("refuse-truncated", truncated),
    Case::new("refuse-newer-format", newer_format),
    Case::new("refuse-already-open", already_open),
    Case::privileged("refuse-raw-device", raw_device),
    Case::privileged("refuse-busy-device", busy_device),
];

const SUPERBLOCKS: [u64; 2] = [0, 128 << 10];
/// A store has written its seal, and so its last, well within this time of going quiet.
const QUIET: Duration = Duration::from_secs(1);

fn untouched(sandbox: &Sandbox, data: &Path, flags: &[&str], reason: &str) -> Result<String> {
    let before = fs::read(data)?;
    let said = refused(sandbox, data, flags, reason)?;
    ensure!(fs::read(data)? == before, "the bytes changed, though the server said: {said}");
    Ok(said)
}

fn noise(bytes: u64) -> Vec<u8> {
    let mut noise = vec![0; bytes as usize];
    fastrand::fill(&mut noise);
    noise
}

/// A store that was not closed, which an opening would write to.
fn killed_store(sandbox: &Sandbox) -> Result<(PathBuf, File)> {
    let data = sandbox.path("store");
    let (server, _) = start(sandbox, &data, SMALL)?;
    fill(&server)?;
    server.kill()?;
    let file = File::options().read(true).write(true).open(&data)?;
    Ok((data, file))
}

fn not_a_store(sandbox: &Sandbox) -> Result<String> {
    let (data, mut said) = (sandbox.path("file"), String::new());
    for contents in [b"a note\n".to_vec(), vec![0; MIB as usize], noise(SMALL_BYTES)] {
        fs::write(&data, contents)?;
        hand_over(&data)?;
        untouched(sandbox, &data, &["--format-device"], "is not a uDepot store")?;
        said = untouched(sandbox, &data, SMALL, "is not a uDepot store")?;
    }
    Ok(format!("text, zeros and noise: {said}"))
}

fn truncated(sandbox: &Sandbox) -> Result<String> {
    let ((data, file), mut said) = (killed_store(sandbox)?, String::new());
    let lengths = [SMALL_BYTES - 1, SMALL_BYTES / 2, 4096];
    for bytes in lengths {
        file.set_len(bytes)?;
        said = untouched(sandbox, &data, SMALL, &format!("is truncated: it has {bytes} of"))?;
    }
    Ok(format!("at {lengths:?} bytes: {said}"))
}

/// Raises the version, and then sets a required feature instead, as `docs/format.md` lays them out.
fn newer_format(sandbox: &Sandbox) -> Result<String> {
    let ((data, file), mut said) = (killed_store(sandbox)?, Vec::new());
    for (version, features) in [(3_u32, 0_u64), (2, 1 << 63)] {
        for offset in SUPERBLOCKS {
            let mut copy = [0; 4096];
            file.read_exact_at(&mut copy, offset)?;
            copy[12..16].copy_from_slice(&version.to_le_bytes());
            copy[16..24].copy_from_slice(&features.to_le_bytes());
            let checksum = crc_fast::crc32_iscsi(&copy[12..]);
            copy[8..12].copy_from_slice(&checksum.to_le_bytes());
            file.write_all_at(&copy, offset)?;
        }
        let reason = format!("newer format (version {version}, features {features:#x})");
        said.push(untouched(sandbox, &data, SMALL, &reason)?);
    }
    Ok(said.join("; "))
}

fn already_open(sandbox: &Sandbox) -> Result<String> {
    let [data, soft, hard] = ["store", "symlink", "link"].map(|name| sandbox.path(name));
    let (server, _) = start(sandbox, &data, SMALL)?;
    let mut workload = fill(&server)?;
    // A reopened store has no checkpoint under way that would change its bytes.
    server.close()?;
    let (server, mut client) = start(sandbox, &data, SMALL)?;
    symlink(&data, &soft)?;
    fs::hard_link(&data, &hard)?;
    thread::sleep(QUIET);
    let mut said = String::new();
    for path in [&data, &soft, &hard] {
        said = untouched(sandbox, path, SMALL, "is in use")?;
    }
    workload.verify(&server)?;
    client.set("still", "writable")?;
    Ok(format!("by its path, a symlink and a hard link: {said}"))
}

fn raw_device(sandbox: &Sandbox) -> Result<String> {
    let (image, mut said) = (image(sandbox, SMALL_BYTES)?, String::new());
    for contents in [vec![0; SMALL_BYTES as usize], noise(SMALL_BYTES)] {
        fs::write(&image, &contents)?;
        let device = Loop::attach(&image, 512)?;
        said = untouched(sandbox, &device.node("disk")?, &[], "--format-device")?;
        ensure!(fs::read(&image)? == contents, "the bytes under the device changed");
    }
    let device = Loop::attach(&image, 512)?;
    let (server, _) = start(sandbox, &device.node("disk")?, &["--format-device"])?;
    fill(&server)?.verify(&server)?;
    Ok(format!("zeros and noise, and serves once ordered: {said}"))
}

/// Not even an order to format takes a device that is mounted, or served under another name.
fn busy_device(sandbox: &Sandbox) -> Result<String> {
    let (image, order) = (image(sandbox, SMALL_BYTES)?, &["--format-device"]);
    let device = Loop::attach(&image, 512)?;
    let (disk, alias) = (device.node("disk")?, device.node("alias")?);
    let mount = Mount::ext4(sandbox.path("mount"), &device)?;
    mount.make_read_only()?;
    untouched(sandbox, &disk, order, "is in use")?;
    drop(mount);

    let (_server, mut client) = start(sandbox, &disk, order)?;
    thread::sleep(QUIET);
    let said = untouched(sandbox, &alias, order, "is in use")?;
    client.set("still", "writable")?;
    Ok(format!("mounted, and served through another node: {said}"))
}
