//! `cargo xtask memcached`: the server beside Debian's memcached, and under its conformance test.

mod binary;
mod import;
mod text;

use std::collections::HashMap;
use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use crate::server::{PATIENCE, Server, Signal};
use crate::workspace;
pub use import::import;

const KEYS: [&str; 5] = ["a", "b", "c", "user:1", "user:2"];
const REQUESTS_PER_ROUND: usize = 24;

/// Sends the same pipelined rounds of random requests to both, and then runs `memccapable`.
pub fn run(binary: &Path, mode: &str, seed: u64, rounds: u32) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let [ours, theirs] = ["ours", "theirs"].map(|name| directory.path().join(name));
    let data = tempfile::tempdir_in(workspace::target()?)?;
    let socket = ours.to_str().context("the temporary directory's name is not text")?;
    let flags = [
        "--size",
        "64M",
        "--mode",
        mode,
        "--durability",
        "write",
        "--memcache",
        "127.0.0.1:0",
        "--memcache",
        socket,
    ];
    let server = Server::start(binary, &data.path().join("store"), &flags)?;
    let _memcached = Memcached::start(&theirs)?;

    let mut peers = [Peer::connect(&ours)?, Peer::connect(&theirs)?];
    let mut replies = 0;
    for round in 0..rounds {
        let [ours, theirs] =
            peers.each_mut().map(|peer| peer.round(seed.wrapping_add(round.into())));
        let ((requests, ours), (_, theirs)) = (ours?, theirs?);
        let same = ours.iter().zip(&theirs).take_while(|(ours, theirs)| ours == theirs).count();
        ensure!(
            ours == theirs,
            "with --seed {seed}, round {round} gives {:?} where memcached gives {:?}, after {:?}, to:\n{}",
            ours.get(same),
            theirs.get(same),
            &ours[same.saturating_sub(4)..same],
            requests.join("\n"),
        );
        replies += ours.len();
    }
    println!(
        "in {mode} mode, {} requests from seed {seed} got the same {replies} lines and packets",
        rounds as usize * REQUESTS_PER_ROUND
    );

    let port = server.address().port().to_string();
    let report = workspace::output(Command::new("memccapable").args([
        "-h",
        "127.0.0.1",
        "-p",
        &port,
        "-t",
        "60",
    ]))?;
    let passed = report.matches("[pass]").count();
    ensure!(passed == 54, "memccapable passes {passed} of 54:\n{report}");
    println!("memccapable passes {passed} of 54");
    drop(peers);
    server.stop(Signal::TERM)?.check()
}

struct Memcached(Child);

impl Memcached {
    fn start(socket: &Path) -> Result<Self> {
        // `-u` counts only for root, who must give it.
        // The LRU's thread holds items at times, and a count then forgets their marks.
        let flags = ["-u", "root", "-m", "256", "-o", "no_lru_maintainer", "-s"];
        let child = Command::new("memcached").args(flags).arg(socket).spawn();
        Ok(Self(child.context("cannot run memcached, from Debian's package")?))
    }
}

impl Drop for Memcached {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// One server, with a connection for text and one for packets.
struct Peer {
    text: BufReader<UnixStream>,
    binary: BufReader<UnixStream>,
    tokens: Tokens,
}

/// CAS tokens differ, so they are compared by the order in which they are first seen.
#[derive(Default)]
struct Tokens {
    seen: HashMap<u64, usize>,
    /// Each key's at the start of the round.
    latest: HashMap<String, u64>,
}

impl Tokens {
    fn rank(&mut self, token: u64) -> usize {
        let next = self.seen.len() + 1;
        if token == 0 { 0 } else { *self.seen.entry(token).or_insert(next) }
    }

    /// Mostly the key's own, and otherwise none, an older one or a newer one.
    fn choose(&self, random: &mut Rng, key: &str) -> u64 {
        let own = self.latest.get(key).copied().unwrap_or(1);
        pick(random, [own, own, own, 0, 1, 1 << 62])
    }
}

fn pick<T, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    random.choice(choices).expect("there are some")
}

/// A counter keeps its width through small steps, so memcached never pads it.
fn value(random: &mut Rng) -> String {
    let number = random.u32(50_000..60_000).to_string();
    pick(random, [&number[..], &number, &number, "zebra", ""]).to_owned()
}

impl Peer {
    fn connect(path: &Path) -> Result<Self> {
        let start = Instant::now();
        while UnixStream::connect(path).is_err() {
            ensure!(start.elapsed() < PATIENCE, "nobody listens at {path:?}");
            std::thread::sleep(Duration::from_millis(10));
        }
        let connect = || -> Result<_> {
            let socket = UnixStream::connect(path)?;
            socket.set_read_timeout(Some(PATIENCE))?;
            Ok(BufReader::new(socket))
        };
        let mut peer = Self { text: connect()?, binary: connect()?, tokens: Tokens::default() };
        // This takes memcached's lowest token, which stands for an old one.
        peer.talk("set first 0 0 0\r\n\r\n").map(|_| peer)
    }

    fn talk(&mut self, requests: &str) -> Result<Vec<String>> {
        write!(self.text.get_mut(), "{requests}mn\r\n")?;
        text::replies(&mut self.text, &mut self.tokens)
    }

    /// The requests, and the replies with what may differ taken out. A count begins a new pipeline:
    /// memcached forgets a counter's marks if an earlier reply that holds it has not left yet.
    fn round(&mut self, seed: u64) -> Result<(Vec<String>, Vec<String>)> {
        let random = &mut Rng::with_seed(seed);
        self.tokens.latest.clear();
        let mut replies = self.talk(&format!("gets {}\r\n", KEYS.join(" ")))?;
        let (numbers, tokens) = (0..REQUESTS_PER_ROUND as u32, &self.tokens);
        if random.u8(..3) == 0 {
            let packets: Vec<_> =
                numbers.map(|number| binary::request(random, tokens, number)).collect();
            for run in packets.chunk_by(|_, next| !matches!(next[1], 0x05 | 0x06 | 0x15 | 0x16)) {
                self.binary.get_mut().write_all(&[run.concat(), binary::end()].concat())?;
                replies.extend(binary::replies(&mut self.binary, &mut self.tokens)?);
            }
            return Ok((
                packets.iter().map(|packet| packet.escape_ascii().to_string()).collect(),
                replies,
            ));
        }
        let lines: Vec<_> = numbers.map(|_| text::request(random, tokens)).collect();
        let counts = |line: &str| ["incr", "decr", "ma"].iter().any(|verb| line.starts_with(verb));
        for run in lines.chunk_by(|_, next| !counts(next)) {
            replies.extend(self.talk(&(run.join("\r\n") + "\r\n"))?);
        }
        Ok((lines, replies))
    }
}
