//! A scratch store, and servers on it.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use tempfile::TempDir;
use xtask::client::Client;
use xtask::server::{PATIENCE, Program, Server};

pub(crate) const MIB: usize = 1 << 20;

pub(crate) fn binary() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_udepot-server"))
}

pub(crate) fn memcached_binary() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_udepot-memcached"))
}

/// Under the target directory, since `/tmp` may be memory, which has no direct I/O.
pub(crate) fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

pub(crate) struct Fixture(TempDir);

impl Fixture {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir_in(scratch())?))
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.0.path().join("test.udepot")
    }

    /// The log of a server that must end with `code` before it listens.
    pub(crate) fn refusal(&self, flags: &[&str], code: i32) -> Result<String> {
        let log = refusal(Server::spawn(binary(), &self.data(), flags)?, code)?;
        assert!(!log.contains("listening"), "{log}");
        Ok(log)
    }

    /// Writes a file beside the store, and gives its path.
    pub(crate) fn write(&self, name: &str, text: &str) -> Result<String> {
        let path = self.0.path().join(name);
        std::fs::write(&path, text)?;
        Ok(path.display().to_string())
    }

    /// As [`start`](Self::start), with memcached's flags.
    pub(crate) fn start_memcached(&self, flags: &[&str]) -> Result<(Server, Client)> {
        let server = Server::start_memcached(memcached_binary(), &self.data(), "64M", flags)?;
        let client = Client::connect(server.address())?;
        Ok((server, client))
    }

    /// A server on a 64 MiB store, and a connection to it.
    pub(crate) fn start(&self, flags: &[&str]) -> Result<(Server, Client)> {
        let server = Server::start(binary(), &self.data(), &[&["--size", "64M"], flags].concat())?;
        let client = Client::connect(server.address())?;
        Ok((server, client))
    }

    /// The same with every listener on. It has a fabric too, if the tests are [to use one](fabric).
    pub(crate) fn serve(&self, flags: &[&str]) -> Result<Server> {
        let listeners =
            ["--native", "--grpc", "--admin"].into_iter().filter(|flag| !flags.contains(flag));
        let mut listeners: Vec<_> = listeners.flat_map(|flag| [flag, "127.0.0.1:0"]).collect();
        let port = fabric().filter(|_| !flags.contains(&"--fabric")).map(|host| host + ":0");
        listeners.extend(port.iter().flat_map(|port| ["--fabric", port]));
        // No RDMA device has a loopback address.
        listeners.extend(fabric().filter(|host| host.starts_with("verbs")).map(|_| "--insecure"));
        Server::start(
            binary(),
            &self.data(),
            &[&["--size", "128M"], &listeners[..], flags].concat(),
        )
    }

    /// A new certificate for localhost, in a file with its key.
    pub(crate) fn identity(&self, name: &str) -> Result<(Identity, String)> {
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let path =
            self.write(name, &(identity.cert.pem() + &identity.signing_key.serialize_pem()))?;
        Ok((identity, path))
    }
}

/// The log of a server that must end with `code` before it serves.
pub(crate) fn refusal(mut server: Server, code: i32) -> Result<String> {
    assert!(server.await_line(" serving").is_err(), "it serves");
    let exit = server.wait()?;
    assert_eq!(exit.status.code(), Some(code), "{}", exit.log);
    Ok(exit.log)
}

/// A binary that a shell becomes, once it has run some commands.
pub(crate) struct After<'a>(pub(crate) &'a str, pub(crate) &'a Path);

impl Program for After<'_> {
    fn command(&self) -> Command {
        let mut command = Command::new("sh");
        command.arg("-ec").arg(format!("{}; exec \"$0\" \"$@\"", self.0)).arg(self.1);
        command
    }
}

pub(crate) type Identity = rcgen::CertifiedKey<rcgen::KeyPair>;

/// The `PROVIDER:IP` over which the client's tests run, as `cargo xtask fabric` sets it. With none they
/// run over TCP.
pub(crate) fn fabric() -> Option<String> {
    std::env::var("UDEPOT_TEST_FABRIC").ok()
}

/// Where a client reaches the server: at its fabric, if it has one.
pub(crate) fn native_address(server: &Server) -> String {
    server.fabric_address().map_or_else(|| server.address_of("native").to_string(), String::from)
}

/// The flag and the value that give another server the same [`native_address`].
pub(crate) fn same_address(server: &Server) -> (&'static str, String) {
    match (fabric(), server.fabric_address().and_then(|address| address.rsplit_once(':'))) {
        (Some(host), Some((_, port))) => ("--fabric", format!("{host}:{port}")),
        _ => ("--native", native_address(server)),
    }
}

pub(crate) fn native(server: &Server) -> udepot_client::Builder {
    udepot_client::Client::builder(native_address(server)).timeout(PATIENCE)
}

/// The status and the body of a page of the admin port.
pub(crate) fn page(server: &Server, path: &str, token: &str) -> Result<(u16, String)> {
    let mut client = Client::connect(server.address_of("admin"))?;
    client.send(format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n"))?;
    let reply = String::from_utf8(client.rest()?)?;
    Ok((reply[9..12].parse()?, reply.split_once("\r\n\r\n").unwrap().1.to_owned()))
}

/// `name` has its labels.
pub(crate) fn metric(server: &Server, name: &str) -> Result<f64> {
    let (_, page) = page(server, "/metrics", "")?;
    let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    Ok(value.unwrap_or_else(|| panic!("no {name} in {page}")).parse()?)
}

/// Demands that a result is this kind of the client's error.
macro_rules! fails {
    ($result:expr, $($kind:tt)+) => {
        match $result {
            Err(udepot_client::Error::$($kind)+) => {}
            Err(other) => panic!("another error: {other:?}"),
            Ok(_) => panic!("it succeeded"),
        }
    };
}

pub(crate) use fails;

pub(crate) fn stat(client: &mut Client, name: &str) -> Result<u64> {
    Ok(client.stats()?[name].parse()?)
}

/// Sends `requests` and demands `replies`, both with `|` for CRLF.
#[track_caller]
pub(crate) fn converse(client: &mut Client, requests: &str, replies: &str) {
    client.send(requests.replace('|', "\r\n")).unwrap();
    let lines = replies.matches('|').map(|_| client.line().unwrap() + "|");
    assert_eq!(lines.collect::<String>(), replies, "to {requests:?}");
}

/// Sends a binary packet on a connection that carries nothing else, and gives the reply's status and body.
pub(crate) fn packet(client: &Client, opcode: u8, parts: [&[u8]; 3]) -> Result<(u8, String)> {
    client.socket().write_all(&encode_packet(opcode, parts))?;
    read_packet(client)
}

pub(crate) fn encode_packet(opcode: u8, [extras, key, value]: [&[u8]; 3]) -> Vec<u8> {
    let mut header = [0; 24];
    header[..5].copy_from_slice(&[0x80, opcode, 0, key.len() as u8, extras.len() as u8]);
    header[8..12].copy_from_slice(&((extras.len() + key.len() + value.len()) as u32).to_be_bytes());
    [&header, extras, key, value].concat()
}

pub(crate) fn read_packet(client: &Client) -> Result<(u8, String)> {
    let mut header = [0; 24];
    client.socket().read_exact(&mut header)?;
    let mut body = vec![0; u32::from_be_bytes(header[8..12].try_into()?) as usize];
    client.socket().read_exact(&mut body)?;
    Ok((header[7], String::from_utf8(body)?))
}

/// Waits until something has happened.
pub(crate) fn eventually(what: &str, mut has_happened: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !has_happened()? {
        anyhow::ensure!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

pub(crate) fn noise(seed: usize, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed as u64).fill(&mut noise);
    noise
}

/// Says that a test could not run, past the harness's capture of `eprintln!`.
pub(crate) fn not_tested(reason: &str) -> Result<()> {
    let notice = format!("NOT TESTED: {reason}\n");
    Ok(std::io::stderr().write_all(notice.as_bytes())?)
}
