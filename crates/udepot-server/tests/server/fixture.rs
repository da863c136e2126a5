//! A scratch store, and servers on it.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;
use xtask::client::Client;
use xtask::server::Server;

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
}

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
pub(crate) fn packet(
    client: &Client,
    opcode: u8,
    [extras, key, value]: [&[u8]; 3],
) -> Result<(u8, String)> {
    let mut header = [0; 24];
    header[..5].copy_from_slice(&[0x80, opcode, 0, key.len() as u8, extras.len() as u8]);
    header[8..12].copy_from_slice(&((extras.len() + key.len() + value.len()) as u32).to_be_bytes());
    client.socket().write_all(&[&header, extras, key, value].concat())?;
    client.socket().read_exact(&mut header)?;
    let mut body = vec![0; u32::from_be_bytes(header[8..12].try_into()?) as usize];
    client.socket().read_exact(&mut body)?;
    Ok((header[7], String::from_utf8(body)?))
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
