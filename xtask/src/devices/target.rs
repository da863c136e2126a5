//! The spdk back end, against `qemu-storage-daemon` as the vhost-user-blk target.

use std::fs::{self, File};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::json;

use super::{Kit, plan};
use crate::client::Client;
use crate::kills::workload::Workload;
use crate::server::{PATIENCE, Server, Signal};

const SIZE_MIB: u64 = 128;

/// Dropping it kills it.
struct Daemon {
    process: Child,
    socket: PathBuf,
}

impl Daemon {
    /// Exports the image of this name, which is made if it is missing.
    fn start(directory: &Path, name: &str, queues: u32) -> Result<Self> {
        let [image, socket, ready] =
            ["image", "socket", "pid"].map(|end| directory.join(name).with_extension(end));
        File::options().create(true).append(true).open(&image)?.set_len(SIZE_MIB << 20)?;
        _ = fs::remove_file(&ready);
        let process = Command::new("qemu-storage-daemon")
            .arg(format!("--blockdev=file,node-name=f,discard=unmap,filename={}", image.display()))
            .arg(format!(
                "--export=vhost-user-blk,id=e,node-name=f,writable=on,num-queues={queues},\
                 addr.type=unix,addr.path={}",
                socket.display()
            ))
            .arg("--pidfile")
            .arg(&ready)
            .spawn();
        let process =
            process.context("cannot run qemu-storage-daemon, of Debian's qemu-system-common")?;
        let (mut daemon, start) = (Self { process, socket }, Instant::now());
        while !ready.exists() {
            let is_starting = daemon.process.try_wait()?.is_none() && start.elapsed() < PATIENCE;
            ensure!(is_starting, "the daemon does not start");
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(daemon)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

pub(super) fn test(kit: &Kit, directory: &Path) -> Result<()> {
    for queues in [1, 4] {
        kit.conform("spdk", &Daemon::start(directory, "scratch", queues)?.socket)?;
    }
    let daemon = Daemon::start(directory, "kills", 2)?;
    kit.probe(&daemon.socket, json!({ "recommended": "spdk", "polled": true, "discards": true }))?;
    kit.refuse(&daemon.socket, &[], "--format-device")?;
    kit.refuse(&daemon.socket, &["--io", "uring"], "not a socket")?;
    kit.kill(&[&daemon.socket], plan(8, [SIZE_MIB, 60], 6, Some("spdk")))?;

    let silent = directory.join("silent");
    let _listener = UnixListener::bind(&silent)?;
    kit.refuse(&silent, &[], "does not answer as a vhost-user-blk target")?;
    outlive(kit, directory)
}

/// The daemon is killed under load. The server must fail its requests, and stay able to stop.
fn outlive(kit: &Kit, directory: &Path) -> Result<()> {
    println!("== the daemon's death");
    let mut workload = None::<Workload>;
    for round in 0..4 {
        let daemon = Daemon::start(directory, "deaths", 2)?;
        let socket = daemon.socket.clone();
        let server = Server::start(kit.server.as_path(), &socket, &["--format-device"])?;
        let workload = match &mut workload {
            Some(workload) => workload.verify(&server).map(|_| workload)?,
            none => none.insert(Workload::fill(&server, 40 << 20, Rng::new())?),
        };
        if round == 3 {
            kit.refuse(&socket, &[], "is in use")?;
            server.close()?;
            break;
        }
        let blow = || {
            drop(daemon);
            Ok(String::new())
        };
        let is_refusal = |failure: &anyhow::Error| format!("{failure:#}").contains("SERVER_ERROR");
        workload.load_until(server.address(), 50 << 20, blow, is_refusal)?;
        ensure!(
            Client::connect(server.address())?.set("late", "v").is_err(),
            "a write went nowhere"
        );
        let exit = server.stop(Signal::TERM)?;
        ensure!(
            exit.status.code() == Some(1) && exit.log.contains("target is gone"),
            "{}",
            exit.log
        );
        kit.refuse(&socket, &[], "refused")?;
    }
    println!(
        "three deaths: requests failed, the server stopped, and nothing acknowledged was lost"
    );
    Ok(())
}
