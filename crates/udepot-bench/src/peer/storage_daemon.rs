//! `qemu-storage-daemon`, which stands in for SPDK as a vhost-user-blk target.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use udepot_load::interrupt;

use crate::process::{Running, require};
use crate::scratch::{FILE_NAME, Scratch};

const NAME: &str = "qemu-storage-daemon";

pub(crate) fn version() -> Result<String> {
    require(NAME, "--version", "qemu-system-common")
}

/// It is killed when this is dropped.
pub(crate) struct Daemon {
    process: Running,
    /// A socket's path must be short.
    directory: TempDir,
}

impl Daemon {
    /// Exports the scratch file, with direct I/O.
    pub(crate) fn start(scratch: &Scratch) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let [socket, ready] = ["socket", "pid"].map(|name| directory.path().join(name));
        let process = Running::start(
            Command::new(NAME)
                .current_dir(scratch.directory())
                .arg(format!(
                    "--blockdev=file,node-name=f,cache.direct=on,aio=native,filename={FILE_NAME}"
                ))
                .arg(format!(
                    "--export=vhost-user-blk,id=e,node-name=f,writable=on,num-queues=2,\
                     addr.type=unix,addr.path={}",
                    socket.display()
                ))
                .arg("--pidfile")
                .arg(&ready),
        )?;
        let mut daemon = Self { process, directory };
        while !ready.exists() {
            interrupt::check()?;
            ensure!(daemon.process.0.try_wait()?.is_none(), "{NAME} ended before it listened");
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(daemon)
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.directory.path().join("socket")
    }
}
