//! A memcached, as a source of keys and items.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use udepot_core::{Expiry, PutOptions};

use crate::console::progress;
use crate::exit::{Failure, Status};

const PATIENCE: Duration = Duration::from_secs(30);
/// `mg` takes 250 bytes of base64.
const MAX_ENCODED_KEY_BYTES: usize = 186;
const MAX_LINE_BYTES: u64 = 4096;
/// memcached's own limit.
const MAX_VALUE_BYTES: u64 = 1 << 30;
/// Its crawler does one thing at a time, and may be at its own round. Nor can it walk the hash table
/// while that grows, and then it gives this line in place of `END`.
const LOCKED: &str = "ERROR locked try again later";
const BUSY_PAUSE: Duration = Duration::from_millis(250);
const BUSY_TRIES: u32 = 480;

trait Socket: Read + Write {}
impl<T: Read + Write> Socket for T {}

struct Connection(BufReader<Box<dyn Socket>>);

impl Connection {
    fn open(address: &str) -> Result<Self> {
        let socket: Box<dyn Socket> = if address.contains('/') && !address.contains("://") {
            let socket = UnixStream::connect(address)?;
            socket.set_read_timeout(Some(PATIENCE))?;
            Box::new(socket)
        } else {
            let found = address.to_socket_addrs().map_err(|error| {
                Failure(
                    Status::Usage,
                    format!("{error}; give HOST:PORT, or the path of a Unix socket"),
                )
            })?;
            let socket = TcpStream::connect(found.as_slice())?;
            socket.set_read_timeout(Some(PATIENCE))?;
            socket.set_nodelay(true)?;
            Box::new(socket)
        };
        Ok(Self(BufReader::with_capacity(64 << 10, socket)))
    }

    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.get_mut().write_all(bytes).map_err(lost)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        match (&mut self.0).take(MAX_LINE_BYTES).read_line(&mut line).map_err(lost)? {
            0 => bail!("memcached closed the connection; TLS and SASL are not supported here"),
            _ if !line.ends_with('\n') => bail!("the reply is cut off, or is not memcached's"),
            _ => Ok(line.trim_end().to_owned()),
        }
    }
}

/// Not an [`io::Error`] any more, which would pass for one of standard output.
fn lost(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock => anyhow!("memcached has not answered for {PATIENCE:?}"),
        _ => anyhow!("the connection to memcached failed: {error}"),
    }
}

pub(super) struct Source {
    /// Each key as memcached encodes it.
    keys: io::Lines<BufReader<File>>,
    fetching: Connection,
}

/// Gives the first line.
fn start_listing(listing: &mut Connection) -> Result<String> {
    // A walk of the hash table meets every item. Older releases walk only the LRUs, which shift.
    let mut walk = "hash";
    for _ in 0..BUSY_TRIES {
        listing.send(format!("lru_crawler metadump {walk}\r\n").as_bytes())?;
        let line = listing.line()?;
        match line.split([' ', '=']).next() {
            Some("key" | "END") => return Ok(line),
            Some(word) if word == "BUSY" || line == LOCKED => std::thread::sleep(BUSY_PAUSE),
            Some("BADCLASS") if walk == "hash" => walk = "all",
            _ => bail!(
                "`lru_crawler metadump` gives {line:?}: it needs memcached 1.6 with its crawler, and without -X or -Y"
            ),
        }
    }
    let text = "memcached's crawler stays busy, or its hash table is growing: try again later";
    bail!(Failure(Status::NoAnswer, text.into()))
}

impl Source {
    /// Takes the whole list at once, into a temporary file: the crawler holds a lock while it waits
    /// for its reader, and so would stall memcached's other clients, and our own gets.
    pub(super) fn connect(address: &str) -> Result<Self> {
        const SPOOLING: &str = "cannot keep the list in a file under TMPDIR";
        let mut spool = BufWriter::new(tempfile::tempfile().context(SPOOLING)?);
        let mut listing = Connection::open(address)?;
        let (mut line, bar) =
            (start_listing(&mut listing)?, progress("Listing", None, "{human_pos} keys"));
        while line != "END" {
            let key = line.strip_prefix("key=").and_then(|rest| rest.split(' ').next());
            let key = key.with_context(|| format!("the list of keys breaks off with {line:?}"))?;
            writeln!(spool, "{key}").context(SPOOLING)?;
            bar.inc(1);
            line = listing.line()?;
        }
        spool.rewind().context(SPOOLING)?;
        let keys = BufReader::new(spool.into_inner()?).lines();
        Ok(Self { keys, fetching: Connection::open(address)? })
    }

    pub(super) fn next_key(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.keys.next().transpose()?.map(|key| percent_decode_str(&key).collect()))
    }

    /// It leaves the items' places in the LRU alone.
    pub(super) fn ask_for(&mut self, keys: &[Vec<u8>]) -> Result<()> {
        let request = |key: &Vec<u8>| match needs_encoding(key) {
            true => format!("mg {} b v f t u\r\n", BASE64_STANDARD.encode(key)).into_bytes(),
            false => [b"mg ", &key[..], b" v f t u\r\n"].concat(),
        };
        self.fetching.send(&keys.iter().flat_map(request).collect::<Vec<_>>())
    }

    /// The next that was asked for, unless it is gone.
    pub(super) fn next_item(&mut self) -> Result<Option<(Vec<u8>, PutOptions)>> {
        let line = self.fetching.line()?;
        if line == "EN" {
            return Ok(None);
        }
        let (bytes, options) = header(&line).with_context(|| format!("`mg` gives {line:?}"))?;
        let mut value = Vec::new();
        (&mut self.fetching.0).take(bytes).read_to_end(&mut value).map_err(lost)?;
        ensure!(
            self.fetching.line()?.is_empty() && value.len() as u64 == bytes,
            "a value is cut off"
        );
        Ok(Some((value, options)))
    }
}

fn needs_encoding(key: &[u8]) -> bool {
    key.iter().any(|byte| b" \r\n\0".contains(byte))
}

/// Whether `mg` can name the key. The binary protocol can store some that it cannot.
pub(super) fn can_fetch(key: &[u8]) -> bool {
    key.len() <= MAX_ENCODED_KEY_BYTES || !needs_encoding(key)
}

fn header(line: &str) -> Option<(u64, PutOptions)> {
    let words: Vec<_> = line.strip_prefix("VA ")?.split(' ').collect();
    let flag = |letter: char| words.iter().find_map(|word| word.strip_prefix(letter));
    let expiry = match flag('t')? {
        "-1" => Expiry::Never,
        seconds => Expiry::After(Duration::from_secs(seconds.parse().ok()?)),
    };
    let options =
        PutOptions::new().flags(flag('f')?.parse().ok()?).expiry(expiry).stale(flag('X').is_some());
    Some((words[0].parse().ok().filter(|&bytes| bytes <= MAX_VALUE_BYTES)?, options))
}
