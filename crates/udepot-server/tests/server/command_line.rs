//! `udepot-memcached` as a process.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, geteuid, kill_process};
use xtask::client::{Client, set_request};
use xtask::server::{PATIENCE, Server, Signal};

use crate::fixture::{
    Fixture, MIB, converse, memcached_binary, metric, native, not_tested, packet, page, refusal,
    stat,
};

const NOBODY: u32 = 65534;

struct Daemon(Pid);

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = kill_process(self.0, Signal::KILL);
    }
}

#[test]
fn debians_command_line_gives_a_daemon_that_listens_once_the_command_returns() -> Result<()> {
    let directory = tempfile::tempdir()?;
    fs::set_permissions(directory.path(), fs::Permissions::from_mode(0o777))?;
    let [socket, pid_file] = ["socket", "pid"].map(|name| directory.path().join(name));
    let start = || {
        let mut command = Command::new(memcached_binary());
        command.args([
            "-d",
            "-m",
            "64",
            "-p",
            "11211",
            "-u",
            "65534",
            "-l",
            "127.0.0.1",
            "-a",
            "660",
            "-P",
        ]);
        command.arg(&pid_file).arg("-s").arg(&socket).args(["-o", "ext_path=items:32M"]);
        command.current_dir(directory.path()).stdin(Stdio::null()).output()
    };
    assert!(start()?.status.success());
    let daemon =
        Daemon(Pid::from_raw(fs::read_to_string(&pid_file)?.trim().parse()?).context("no id")?);
    assert_eq!(socket.metadata()?.mode() & 0o777, 0o660);
    if geteuid().is_root() {
        assert_eq!(directory.path().join("items").metadata()?.uid(), NOBODY);
    } else {
        not_tested("-u, which needs root")?;
    }
    let second = start()?;
    assert!(
        !second.status.success() && String::from_utf8(second.stderr)?.contains("cannot listen")
    );

    kill_process(daemon.0, Signal::HUP)?;
    let (mut client, mut reply) = (UnixStream::connect(&socket)?, String::new());
    client.write_all(b"version\r\nquit\r\n")?;
    client.read_to_string(&mut reply)?;
    assert_eq!(reply, "VERSION 1.6.18\r\n");
    kill_process(daemon.0, Signal::USR1)?;
    let started = Instant::now();
    while pid_file.exists() {
        ensure!(started.elapsed() < PATIENCE, "it does not stop");
        std::thread::sleep(Duration::from_millis(10));
    }
    std::mem::forget(daemon);
    assert!(!socket.exists());
    Ok(())
}

#[test]
fn without_a_path_the_items_go_to_a_private_directory_that_is_logged() -> Result<()> {
    let fixture = Fixture::new()?;
    let launch = || {
        let mut command = Command::new(memcached_binary());
        command
            .args(["-p", "-1", "-f", "1.1", "-o", "no_modern"])
            .env("CACHE_DIRECTORY", fixture.data().parent().unwrap());
        Server::launch(command)
    };
    let directory =
        fixture.data().with_file_name(format!("udepot-memcached-{}", geteuid().as_raw()));
    let log = launch()?.listening()?.close()?;
    assert!(log.contains(&format!("{:?}", directory.join("127.0.0.1:0.udepot"))), "{log}");
    assert!(log.contains("-f is ignored") && log.contains("-o no_modern is ignored"), "{log}");
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o777))?;
    assert!(launch()?.wait()?.log.contains("not a directory of this user alone"));
    Ok(())
}

#[test]
fn commands_are_turned_off_and_on() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut client) = fixture.start_memcached(&["-CFA", "-c", "2"])?;
    converse(&mut client, "set k 0 0 1|v|gets k|", "STORED|VALUE k 0 1 0|v|END|");
    converse(
        &mut client,
        "cas k 0 0 1 0|w|flush_all|mg k c|",
        "EXISTS|CLIENT_ERROR flush_all not allowed|HD c0|",
    );
    let binary = Client::connect(server.address())?;
    assert_eq!(packet(&binary, 0x08, [b""; 3])?, (0x20, "Auth failure.".into()));
    assert_eq!(Client::connect(server.address())?.rest()?, b"ERROR Too many open connections\r\n");
    converse(&mut client, "shutdown now|shutdown|", "CLIENT_ERROR invalid shutdown mode|");
    server.wait()?.check()?;

    let (server, mut client) = fixture.start_memcached(&["-B", "binary"])?;
    client.send("get k\r\n".repeat(9))?;
    assert_eq!(client.rest()?, b"");
    assert_eq!(packet(&Client::connect(server.address())?, 0x00, [b"", b"k", b""])?.1, "\0\0\0\0v");
    Ok(())
}

#[test]
fn without_evictions_a_full_store_refuses_until_its_size_is_raised() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut client) = fixture.start_memcached(&["-M"])?;
    let mut replies = (0..64).map(|key| {
        client.send(set_request(&key.to_string(), 0, &[1; MIB])).and_then(|()| client.line())
    });
    assert_eq!(
        replies.find(|line| line.as_ref().is_ok_and(|line| line != "STORED")).unwrap()?,
        "SERVER_ERROR out of memory storing object"
    );
    server.close()?;
    let server = Server::start_memcached(memcached_binary(), &fixture.data(), "128M", &["-M"])?;
    let mut client = Client::connect(server.address())?;
    client.set("more", vec![2; MIB])?;
    assert!(client.get("0")?.is_some() && stat(&mut client, "evictions")? == 0);
    Ok(())
}

#[test]
fn it_can_be_probed_and_backed_up_while_it_runs() -> Result<()> {
    let fixture = Fixture::new()?;
    let (server, mut client) =
        fixture.start_memcached(&["-o", "admin=127.0.0.1:0,native=127.0.0.1:0"])?;
    client.set("an-item", "v")?;
    assert_eq!((page(&server, "/ready", "")?.0, metric(&server, "udepot_keys")?), (200, 1.0));
    let backup =
        native(&server).connect_blocking()?.backup().collect::<Result<Vec<_>, _>>()?.concat();
    assert!(backup.windows(7).any(|bytes| bytes == b"an-item"));
    drop(server);

    let users = fixture.write("users", "name:password")?;
    let mut command = Command::new(memcached_binary());
    command.args(["-p", "-1", "-Y", &users, "-o", "native=127.0.0.1:0"]);
    assert!(refusal(Server::launch(command)?, 64)?.contains("a way around the passwords"));
    Ok(())
}
