//! `cargo xtask devices` and `cargo xtask nvme-vm`: the back ends that need more than a file. Each
//! gets the conformance suite and the kill test.

mod guest;
mod initramfs;
mod target;
mod vm;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::fabric::Suites;
use crate::kills::{self, Plan};
use crate::server::{Flagged, Server};
use crate::workspace::{self, output, run};
pub use guest::{PARTS, as_guest};
pub use vm::in_vm;

/// The programs under test.
struct Kit {
    server: PathBuf,
    command: PathBuf,
    /// `udepot-io`'s `backends` tests.
    suite: PathBuf,
    fabric: Suites,
}

impl Kit {
    fn build() -> Result<Self> {
        let [suite, streams, server] =
            workspace::test_executables(["backends", "udepot_fabric", "server"])?;
        Ok(Self {
            server: workspace::release_server()?,
            command: workspace::release_binary("udepot")?,
            suite,
            fabric: Suites { streams, server },
        })
    }

    /// It erases the device.
    fn conform(&self, backend: &str, path: &Path) -> Result<()> {
        println!("== conformance of {backend} on {}", path.display());
        let device = format!("{backend}:{}", path.display());
        run(Command::new(&self.suite)
            .env("UDEPOT_TEST_DEVICE", device)
            .args(["--test-threads=1", "-q"]))
    }

    /// Runs the kill test on a new store, and then has that checked.
    fn kill(&self, paths: &[&Path], plan: Plan) -> Result<()> {
        println!("== kills with --io {} on {paths:?}", plan.io.unwrap_or("of each kind"));
        let others = paths[1..].iter().map(|path| format!("--data={}", path.display()));
        let others: Vec<_> = others.collect();
        let flags: Vec<_> = others.iter().map(String::as_str).chain(["--format-device"]).collect();
        kills::run(&Flagged(self.server.as_path(), &flags), paths[0], &plan)?;
        run(Command::new(&self.command).arg("check").arg(paths[0]).args(others))
    }

    /// Fails unless `udepot info --probe` has these fields.
    fn probe(&self, path: &Path, expected: Value) -> Result<()> {
        let probe = |json: &[&str]| {
            output(Command::new(&self.command).args(["info", "--probe"]).arg(path).args(json))
        };
        println!("== {}\n{}", path.display(), probe(&[])?);
        let found: Value = serde_json::from_str(&probe(&["--json"])?)?;
        for (name, value) in expected.as_object().context("they are fields")? {
            ensure!(found[name] == *value, "{name} is {}, not {value}", found[name]);
        }
        Ok(())
    }

    /// Fails unless the server ends at once, and gives this cause. Returns its log.
    fn refuse(&self, path: &Path, flags: &[&str], cause: &str) -> Result<String> {
        let exit = Server::spawn(self.server.as_path(), path, flags)?.wait()?;
        ensure!(
            exit.status.code() == Some(1) && exit.log.contains(cause),
            "not {cause:?}: {}",
            exit.log
        );
        println!("refused: {}", exit.log.lines().last().unwrap_or_default());
        Ok(exit.log)
    }
}

fn plan(
    kills: u32,
    [capacity_mib, live_mib]: [u64; 2],
    turnovers: u64,
    io: Option<&'static str>,
) -> Plan {
    let (capacity_bytes, live_bytes) = (capacity_mib << 20, live_mib << 20);
    Plan { seed: fastrand::u64(..), kills, capacity_bytes, live_bytes, turnovers, io }
}

/// What runs without a guest.
pub fn on_host() -> Result<()> {
    let kit = Kit::build()?;
    // A socket's path is short, and `/tmp` may be memory.
    let directory = tempfile::Builder::new().prefix("udepot-").tempdir_in("/var/tmp")?;
    let files = ["a", "b", "c"].map(|name| directory.path().join(name));
    kit.kill(&files.each_ref().map(PathBuf::as_path), plan(12, [64, 80], 10, None))?;
    target::test(&kit, directory.path())
}
