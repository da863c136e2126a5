//! Who the server runs as, and with how many threads.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

use super::host::Mount;
use super::steps::{SMALL, fill, start};
use super::{Case, MIB};
use crate::client::Client;
use crate::sandbox::{NOBODY, Sandbox, is_root, unprivileged};
use crate::server::{Program, Server};
use crate::workspace::run;

pub(super) const CASES: &[Case] = &[
    Case::new("user", user),
    Case::new("threads", threads),
    Case::privileged("nproc-running", loses_threads),
    Case::new("nproc-starting", starts_with_few_threads),
];

/// The other cases would prove less if the server kept any of root's powers.
fn user(sandbox: &Sandbox) -> Result<String> {
    let (server, _) = start(sandbox, &sandbox.path("store"), SMALL)?;
    let (users, groups) = (server.status("Uid")?, server.status("Groups")?);
    let capabilities = u64::from_str_radix(&server.status("CapEff")?, 16)?;
    let users: Vec<_> = users.split_whitespace().collect();
    ensure!(!users.contains(&"0"), "the server runs as root");
    ensure!(capabilities == 0, "the server has the capabilities {capabilities:#x}");
    ensure!(groups.is_empty() || !is_root(), "the server is in the groups {groups}");
    Ok(format!("uid {}, groups [{groups}], no capabilities", users[0]))
}

fn threads(sandbox: &Sandbox) -> Result<String> {
    const COUNTS: [u64; 7] = [1, 4, 2, 32, 3, 1, 8];
    let data = sandbox.path("store");
    let (server, _) = start(sandbox, &data, &[SMALL, &["--threads", "2"]].concat())?;
    let mut workload = fill(&server)?;
    server.close()?;
    for (round, count) in COUNTS.into_iter().enumerate() {
        let (server, mut client) = start(sandbox, &data, &["--threads", &count.to_string()])?;
        ensure!(client.stat("threads")? == count, "the server does not have {count} threads");
        workload.verify(&server)?;
        if round % 3 == 2 || round == COUNTS.len() - 1 {
            server.close()?;
        } else {
            workload.load_and_kill(server, 20 * MIB)?;
        }
    }
    Ok(format!("made with 2, and whole with {COUNTS:?}, after kills and clean stops"))
}

/// Writes, and reads it all again after a clean stop. Gives the time of a set, and the log.
fn serves(sandbox: &Sandbox, data: &Path, server: Server) -> Result<(f64, String)> {
    const KEYS: u32 = 20;
    let (mut client, since) = (Client::connect(server.address())?, Instant::now());
    let value = fastrand::u64(..).to_string();
    (0..KEYS).try_for_each(|key| client.set(&key.to_string(), &value))?;
    let milliseconds = (since.elapsed() / KEYS).as_secs_f64() * 1e3;
    drop(client);
    let log = server.close()?;
    ensure!(!log.contains("panicked"), "the server has panicked:\n{log}");
    let (server, mut client) = start(sandbox, data, &[])?;
    for key in 0..KEYS {
        ensure!(client.get(&key.to_string())? == Some(value.clone().into()), "key {key} is lost");
    }
    server.close()?;
    Ok((milliseconds, log))
}

/// io_uring starts threads as it needs them, and cancels a write for which it gets none. On tmpfs
/// every write needs one.
fn loses_threads(sandbox: &Sandbox) -> Result<String> {
    let mount = Mount::tmpfs(sandbox.path("mount"), 128 * MIB)?;
    let data = mount.path("store");
    let server = Server::start(sandbox, &data, SMALL)?;
    run(unprivileged("prlimit".as_ref()).args(["--nproc=1", &format!("--pid={}", server.id())]))?;
    let (milliseconds, log) = serves(sandbox, &data, server)?;
    let calls = if log.contains("blocking calls") { "blocking" } else { "asynchronous" };
    Ok(format!("with no further thread, a set takes {milliseconds:.1} ms by {calls} calls"))
}

/// The server, when its user may have so many threads in all.
struct Limited<'a>(&'a Sandbox, usize);

impl Program for Limited<'_> {
    fn command(&self) -> Command {
        let mut command = unprivileged("prlimit".as_ref());
        command.arg(format!("--nproc={}", self.1)).arg(self.0.binary());
        command
    }
}

/// How many threads the server's user has now.
fn threads_of_user() -> Result<usize> {
    let user = if is_root() { NOBODY } else { rustix::process::getuid().as_raw() };
    let count = |process: fs::DirEntry| {
        process.file_name().to_str()?.parse::<u32>().ok()?;
        let tasks = fs::read_dir(process.path().join("task")).ok()?;
        (process.metadata().ok()?.uid() == user).then(|| tasks.count())
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(count).sum())
}

/// Each thread in turn is the first that the system refuses.
fn starts_with_few_threads(sandbox: &Sandbox) -> Result<String> {
    let (data, flags) = (sandbox.path("store"), [SMALL, &["--threads", "2"]].concat());
    for limit in 1..64 {
        let program = Limited(sandbox, threads_of_user()? + limit);
        let mut server = Server::spawn(&program, &data, &flags)?;
        if server.await_line(" serving").is_ok() {
            serves(sandbox, &data, server)?;
            return Ok(format!(
                "it ends with status 1 below {limit} threads, and serves with them"
            ));
        }
        let exit = server.wait()?;
        ensure!(
            exit.status.code() == Some(1)
                && !exit.log.contains("panicked")
                && !exit.log.contains("cannot write"),
            "with {limit} threads the server ended with {}:\n{}",
            exit.status,
            exit.log
        );
    }
    bail!("the server does not start with 63 threads")
}
