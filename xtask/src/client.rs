//! A blocking memcached client that leaves pipelining to its caller. It shares no code with the
//! server's codec, so that a fault there cannot hide itself.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread;

use anyhow::{Context, Result, bail, ensure};

use crate::server::PATIENCE;

/// One connection. Its being cut is an [`io::Error`]; a wrong reply or a hang is not.
pub struct Client(BufReader<TcpStream>);

/// One `VALUE` of a reply.
#[derive(Debug, PartialEq, Eq)]
pub struct Item {
    /// Its key.
    pub key: String,
    /// Its flags.
    pub flags: u32,
    /// Its CAS token, in the reply to `gets`.
    pub cas: Option<u64>,
    /// Its bytes.
    pub value: Vec<u8>,
}

/// The bytes of a `set`.
pub fn set_request(key: &str, flags: u32, value: &[u8]) -> Vec<u8> {
    storage_request("set", key, flags, 0, value)
}

/// The bytes of a `set`, `add` or `replace`. A value with 0 `seconds` never expires.
pub fn storage_request(verb: &str, key: &str, flags: u32, seconds: u64, value: &[u8]) -> Vec<u8> {
    let line = format!("{verb} {key} {flags} {seconds} {}\r\n", value.len());
    [line.as_bytes(), value, b"\r\n"].concat()
}

impl Client {
    /// Connects, with a time limit on every later read and write.
    pub fn connect(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(socket)))
    }

    /// The socket, for writing from another thread or shutting down.
    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    /// Sends bytes as they are.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        Ok(self.socket().write_all(bytes.as_ref())?)
    }

    /// Sends requests while `read` takes their replies, so there may be any amount of either.
    pub fn exchange<T>(
        &mut self,
        requests: &[u8],
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut socket = self.socket().try_clone()?;
        thread::scope(|scope| {
            let writer = scope.spawn(move || socket.write_all(requests));
            let replies = read(self).inspect_err(|_| _ = self.socket().shutdown(Shutdown::Both))?;
            writer.join().expect("the writer does not panic")?;
            Ok(replies)
        })
    }

    /// Reads one line, without its ending.
    pub fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        match self.0.read_line(&mut line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!("the server hangs: no reply in {PATIENCE:?}")
            }
            read => read?,
        };
        ensure!(line.ends_with('\n'), io::Error::from(io::ErrorKind::UnexpectedEof));
        Ok(line.strip_suffix("\r\n").context("a reply ends in a bare line feed")?.to_owned())
    }

    /// Reads one line, which must be this one.
    pub fn expect(&mut self, expected: &str) -> Result<()> {
        let line = self.line()?;
        ensure!(line == expected, "expected {expected:?}, but the server said {line:?}");
        Ok(())
    }

    /// Reads until the server closes the connection.
    pub fn rest(&mut self) -> Result<Vec<u8>> {
        let mut rest = Vec::new();
        self.0.read_to_end(&mut rest)?;
        Ok(rest)
    }

    /// Reads the reply to a `get` or `gets`.
    pub fn items(&mut self) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        loop {
            let line = self.line()?;
            let (key, flags, bytes, cas) = match line.split(' ').collect::<Vec<_>>()[..] {
                ["END"] => return Ok(items),
                ["VALUE", key, flags, bytes] => (key, flags, bytes, None),
                ["VALUE", key, flags, bytes, cas] => (key, flags, bytes, Some(cas.parse()?)),
                _ => bail!("expected a value, but the server said {line:?}"),
            };
            let mut value = vec![0; bytes.parse()?];
            self.0.read_exact(&mut value)?;
            self.expect("")?;
            items.push(Item { key: key.to_owned(), flags: flags.parse()?, cas, value });
        }
    }

    /// Stores a value, and waits until it is acknowledged.
    pub fn set(&mut self, key: &str, value: impl AsRef<[u8]>) -> Result<()> {
        self.send(set_request(key, 0, value.as_ref()))?;
        self.expect("STORED")
    }

    /// Fetches a value.
    pub fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        self.send(format!("get {key}\r\n"))?;
        Ok(self.items()?.pop().map(|item| item.value))
    }

    /// Fetches one statistic that is a number.
    pub fn stat(&mut self, name: &str) -> Result<u64> {
        Ok(self.stats()?.get(name).with_context(|| format!("there is no {name}"))?.parse()?)
    }

    /// Fetches the statistics.
    pub fn stats(&mut self) -> Result<BTreeMap<String, String>> {
        self.send("stats\r\n")?;
        let mut stats = BTreeMap::new();
        loop {
            let line = self.line()?;
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["END"] => return Ok(stats),
                ["STAT", name, value] => stats.insert(name.to_owned(), value.to_owned()),
                _ => bail!("expected a statistic, but the server said {line:?}"),
            };
        }
    }
}
