//! The servers on a host that limits their cores, memory and threads, or does not read their log.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, geteuid, kill_process};
use xtask::client::Client;
use xtask::server::{PATIENCE, Program, Server, Signal};

use crate::fixture::{
    After, Fixture, binary, eventually, memcached_binary, native, not_tested, stat,
};

/// The cores that each worker may run on.
fn affinities(server: &Server) -> Result<Vec<String>> {
    let mut lists = Vec::new();
    for task in fs::read_dir(format!("/proc/{}/task", server.id()))? {
        // A thread that has just ended has no status.
        let status = fs::read_to_string(task?.path().join("status")).unwrap_or_default();
        if status.starts_with("Name:\tudepot-net-") {
            let cores = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
            lists.push(cores.unwrap().trim().to_owned());
        }
    }
    lists.sort_by_key(|list| list.parse::<usize>().ok());
    Ok(lists)
}

#[test]
fn workers_are_pinned_only_if_they_cover_the_cores_or_on_request() -> Result<()> {
    let fixture = Fixture::new()?;
    let cores: Vec<_> = udepot_io::allowed_cores()?.iter().map(usize::to_string).collect();
    assert_eq!(affinities(&fixture.start(&["--threads", &cores.len().to_string()])?.0)?, cores);
    if cores.len() == 1 {
        return not_tested("fewer workers than cores, since there is one core");
    }
    assert_eq!(affinities(&fixture.start(&["--threads=1", "--pin-workers"])?.0)?, cores[..1]);
    let fixture = Fixture::new()?;
    let (server, _) = fixture.start_memcached(&["-t", "1"])?;
    assert_eq!(affinities(&server)?, [server.status("Cpus_allowed_list")?]);
    drop(server);
    assert_eq!(affinities(&fixture.start_memcached(&["-t1", "-opin_workers"])?.0)?, cores[..1]);
    Ok(())
}

/// A program in a mount namespace of its own, in which it is root.
struct Unshared<P>(P);

impl<P: Program> Program for Unshared<P> {
    fn command(&self) -> Command {
        let (inner, mut command) = (self.0.command(), Command::new("unshare"));
        command.arg("--mount").args((!geteuid().is_root()).then_some("--map-root-user"));
        command.arg(inner.get_program()).args(inner.get_args());
        command
    }
}

fn works_in_a_namespace(script: &str) -> bool {
    let output = Unshared(After(script, Path::new("true"))).command().output();
    output.is_ok_and(|output| output.status.success())
}

/// Hides the real cgroups behind plain files that give one core and 96 MiB, in both versions' words.
const SMALL_CGROUP: &str = r#"
    mounts=$(grep -E ' - cgroup2? ' /proc/self/mountinfo | cut -d' ' -f5); test -n "$mounts"
    for mount in $mounts; do
        mount -t tmpfs none $mount
        for group in $(cut -d: -f3 /proc/self/cgroup | sort -u); do
            mkdir -p $mount$group; cd $mount$group
            echo 100000 | tee cpu.cfs_quota_us > cpu.cfs_period_us
            echo 100000 100000 > cpu.max
            echo 100663296 | tee memory.max > memory.limit_in_bytes
            echo cpu memory > cgroup.controllers
        done
    done"#;

/// Demands that each server sizes a store of 1 GiB for under 96 MiB. Gives their numbers of workers.
fn fit_96_mib([server, memcached]: [&dyn Program; 2]) -> Result<Vec<u64>> {
    let fixtures = [Fixture::new()?, Fixture::new()?];
    let servers = [
        Server::start(server, &fixtures[0].data(), &[])?,
        Server::start_memcached(memcached, &fixtures[1].data(), "1G", &[])?,
    ];
    let workers = servers.iter().map(|server| {
        let mut client = Client::connect(server.address())?;
        client.set("k", "v")?;
        // The file alone would hold 8 million.
        let keys = stat(&mut client, "udepot_max_keys")?;
        assert!((100_000..4_000_000).contains(&keys), "{keys} keys");
        stat(&mut client, "threads")
    });
    workers.collect()
}

#[test]
fn memory_and_workers_follow_the_cgroup() -> Result<()> {
    if !works_in_a_namespace(SMALL_CGROUP) {
        return not_tested("a cgroup's limits, which takes unshare and a mount namespace");
    }
    let [server, memcached] =
        [binary(), memcached_binary()].map(|path| Unshared(After(SMALL_CGROUP, path)));
    assert_eq!(fit_96_mib([&server, &memcached])?, [1, 1]);
    Ok(())
}

/// `cargo xtask memory` goes on to fill such servers.
#[test]
fn memory_follows_the_limit_on_data() -> Result<()> {
    // The limit counts each thread's stack.
    let core = udepot_io::allowed_cores()?[0];
    let script = format!("taskset -pc {core} $$ > /dev/null; ulimit -d {}", 110 << 10);
    fit_96_mib([&After(&script, binary()), &After(&script, memcached_binary())]).map(drop)
}

#[test]
fn a_read_cache_that_the_limit_on_data_cannot_hold_takes_a_part_of_what_is_left() -> Result<()> {
    let (fixture, script) = (Fixture::new()?, format!("ulimit -d {}", 200 << 10));
    let flags = ["--size", "64M", "--threads", "1", "--memory", "2G", "--read-cache", "1G"];
    let server = Server::start(&After(&script, binary()), &fixture.data(), &flags)?;
    let mut client = Client::connect(server.address())?;
    client.set("k", "v")?;
    for _ in 0..3 {
        assert_eq!(client.get("k")?.unwrap(), b"v");
    }
    assert_eq!(stat(&mut client, "udepot_read_cache_hits")?, 2);
    server.close().map(drop)
}

#[test]
fn under_private_tmp_the_default_file_lasts_or_the_log_says_that_it_will_not() -> Result<()> {
    let fixture = Fixture::new()?;
    let [private, lasting] =
        ["systemd-private-0", "cache"].map(|name| fixture.data().with_file_name(name));
    fs::create_dir(&lasting)?;
    fs::set_permissions(&lasting, Permissions::from_mode(0o755))?;
    let script = format!(
        "unset TMPDIR CACHE_DIRECTORY; rm -rf {private:?}; mkdir -m 1777 {private:?}
        mount --bind {lasting:?} /var/cache; mount --bind {private:?} /var/tmp"
    );
    if !works_in_a_namespace(&script) {
        return not_tested("PrivateTmp, which takes unshare and a mount namespace");
    }
    let was_warm = |script: &str| -> Result<(bool, bool)> {
        let mut command = Unshared(After(script, Path::new("setpriv"))).command();
        // Debian's unit leaves root no more than this.
        command.args(["--bounding-set=-all,+setuid,+setgid,+sys_resource"]);
        command.arg(memcached_binary()).args(["-p", "-1"]);
        command.args(geteuid().is_root().then_some("-u65534"));
        let server = Server::launch(command)?.listening()?;
        let mut client = Client::connect(server.address())?;
        let was_warm = client.get("k")?.is_some();
        client.set("k", "v")?;
        Ok((was_warm, server.close()?.contains("will not survive a restart")))
    };
    assert_eq!([was_warm(&script)?, was_warm(&script)?], [(false, false), (true, false)]);
    assert_eq!(was_warm(&format!("{script}; export TMPDIR=/var/tmp"))?, (false, true));
    Ok(())
}

/// For each connected socket at either end of `address`, whether its keepalive timer is due within
/// a minute.
fn keepalives(address: SocketAddr) -> Result<Vec<bool>> {
    let (table, end) = (fs::read_to_string("/proc/net/tcp")?, format!(":{:04X}", address.port()));
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let rows = rows.filter(|row| row[3] == "01" && row[1..3].iter().any(|at| at.ends_with(&end)));
    let ticks = |timer: &str| u64::from_str_radix(timer.strip_prefix("02:")?, 16).ok();
    Ok(rows.map(|row| ticks(row[5]).is_some_and(|ticks| ticks <= 6000)).collect())
}

#[test]
fn both_ends_of_an_idle_connection_probe_the_other() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&[])?;
    let (_native, _memcached) =
        (native(&server).connect_blocking()?, Client::connect(server.address())?);
    eventually("keepalive", || {
        Ok(keepalives(server.address_of("native"))? == [true, true]
            && keepalives(server.address())?.contains(&true))
    })
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn a_log_that_nobody_reads_holds_up_neither_a_worker_nor_a_stop() -> Result<()> {
    let (fixture, directory) = (Fixture::new()?, tempfile::tempdir()?);
    let (socket, (mut stderr, _unread)) = (directory.path().join("socket"), UnixStream::pair()?);
    stderr.set_nonblocking(true)?;
    while stderr.write(&[0; 4096]).is_ok() {}
    stderr.set_nonblocking(false)?;
    let mut command = Command::new(memcached_binary());
    command.args(["-t1", "-I20m", "-s"]).arg(&socket).env_remove("RUST_LOG");
    command.arg(format!("-oext_path={}:32M", fixture.data().display()));
    let mut server = Process(command.stderr(OwnedFd::from(stderr)).spawn()?);
    eventually("the socket", || Ok(UnixStream::connect(&socket).is_ok()))?;

    // The worker logs that the cache is too small for this value.
    let (mut client, mut replies) = (UnixStream::connect(&socket)?, String::new());
    client.set_read_timeout(Some(PATIENCE))?;
    client.write_all(&xtask::client::set_request("k", 0, &vec![0; 20 << 20]))?;
    client.write_all(b"mn\r\nquit\r\n")?;
    client.read_to_string(&mut replies)?;
    assert_eq!(replies, "SERVER_ERROR object too large for cache\r\nMN\r\n");
    kill_process(Pid::from_child(&server.0), Signal::TERM)?;
    eventually("the stop", || Ok(server.0.try_wait()?.is_some()))?;
    assert!(server.0.wait()?.success());
    Ok(())
}

/// A script after which this many threads can start. Unlike a limit on processes, it binds root too.
fn room_for_threads(count: u64) -> String {
    format!("export RUST_MIN_STACK={}; ulimit -v {}", 4u64 << 30, (4 * count + 3) << 20)
}

#[test]
fn each_thread_that_cannot_start_is_an_error() -> Result<()> {
    let fixture = Fixture::new()?;
    for count in 0.. {
        let script = room_for_threads(count);
        let flags = ["--size", "32M", "--threads", "2"];
        let mut server = Server::spawn(&After(&script, binary()), &fixture.data(), &flags)?;
        if server.await_line(" serving").is_ok() {
            assert!(count > 2);
            // A stop needs no further thread.
            server.close()?;
            break;
        }
        let exit = server.wait()?;
        let is_explained = exit.log.contains("thread") && !exit.log.contains("panicked");
        assert!(
            exit.status.code() == Some(1) && is_explained && count < 99,
            "{count}: {}",
            exit.log
        );
    }
    let refusal = Server::start_memcached(
        &After(&room_for_threads(1), memcached_binary()),
        &Fixture::new()?.data(),
        "32M",
        &[],
    );
    let refusal = refusal.err().expect("it has no threads").to_string();
    assert!(
        refusal.contains("exit status: 1") && refusal.contains("cannot start a thread"),
        "{refusal}"
    );
    Ok(())
}

#[test]
fn a_client_that_cannot_start_a_thread_gives_an_error() -> Result<()> {
    const INSIDE: &str = "UDEPOT_TEST_HAS_NO_THREADS";
    if std::env::var_os(INSIDE).is_none() {
        let mut command = After(&room_for_threads(0), &std::env::current_exe()?).command();
        command.args(["--test-threads=1", "a_client_that_cannot_start_a_thread"]).env(INSIDE, "1");
        let output = String::from_utf8(command.output()?.stdout)?;
        assert!(output.contains("ok. 1 passed"), "{output}");
        return Ok(());
    }
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = format!("localhost:{}", listener.local_addr()?.port());
    let builder = || udepot_client::Client::builder(&*address).timeout(Duration::from_secs(2));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for error in [builder().connect_blocking().err(), runtime.block_on(builder().connect()).err()] {
        let error = error.expect("it has no threads").to_string();
        assert!(error.contains("cannot start"), "{error}");
    }
    Ok(())
}
