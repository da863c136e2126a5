//! Mounts and loop devices of our own making, which are undone when they are dropped.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::fs::{CWD, FileType, Mode, ioctl_blksszget, mknodat};

use crate::sandbox::{Sandbox, hand_over};
use crate::workspace::{output, run};

/// A filesystem whose root belongs to the server's user.
pub(super) struct Mount(PathBuf);

impl Mount {
    pub(super) fn tmpfs(at: PathBuf, bytes: u64) -> Result<Self> {
        Self::new(at, &["-t", "tmpfs", "-o", &format!("size={bytes}")], Path::new("none"))
    }

    pub(super) fn ramfs(at: PathBuf) -> Result<Self> {
        Self::new(at, &["-t", "ramfs"], Path::new("none"))
    }

    /// Formats the device, with nothing held back for root.
    pub(super) fn ext4(at: PathBuf, device: &Loop) -> Result<Self> {
        run(Command::new("mkfs.ext4").args(["-q", "-m0"]).arg(&device.path))?;
        Self::new(at, &["-t", "ext4"], &device.path)
    }

    fn new(at: PathBuf, options: &[&str], source: &Path) -> Result<Self> {
        fs::create_dir_all(&at)?;
        run(Command::new("mount").args(options).arg(source).arg(&at))?;
        let mount = Self(at);
        hand_over(&mount.0)?;
        Ok(mount)
    }

    /// After this the kernel no longer writes to the device of its own accord.
    pub(super) fn make_read_only(&self) -> Result<()> {
        run(Command::new("mount").args(["-o", "remount,ro"]).arg(&self.0))
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = run(Command::new("umount").arg("--lazy").arg(&self.0)) {
            eprintln!("{} is still mounted: {error}", self.0.display());
        }
    }
}

/// A loop device. The server's user reaches it by nodes of our own, so `/dev` stays as it is.
pub(super) struct Loop {
    path: PathBuf,
    open: File,
    /// On a tmpfs, since the sandbox's filesystem may forbid devices.
    nodes: Mount,
}

impl Loop {
    pub(super) fn attach(image: &Path, sector_bytes: u32) -> Result<Self> {
        let nodes = Mount::tmpfs(image.with_extension("nodes"), 4096)?;
        let options = ["--find", "--show", "--sector-size", &sector_bytes.to_string()];
        let path = PathBuf::from(output(Command::new("losetup").args(options).arg(image))?.trim());
        // The kernel puts off detaching an open device until its last close, even if we are killed.
        let open = File::open(&path);
        run(Command::new("losetup").arg("--detach").arg(&path))?;
        let open = open?;
        let found = ioctl_blksszget(&open)?;
        ensure!(found == sector_bytes, "the device has sectors of {found} bytes");
        Ok(Self { path, open, nodes })
    }

    /// Makes a name for the device.
    pub(super) fn node(&self, name: &str) -> Result<PathBuf> {
        let (path, number) = (self.nodes.path(name), self.open.metadata()?.rdev());
        mknodat(CWD, &path, FileType::BlockDevice, Mode::RUSR | Mode::WUSR, number)?;
        hand_over(&path)?;
        Ok(path)
    }
}

/// Makes a file of zeros for a loop device.
pub(super) fn image(sandbox: &Sandbox, bytes: u64) -> Result<PathBuf> {
    let path = sandbox.path("image");
    File::create_new(&path)?.set_len(bytes)?;
    Ok(path)
}
