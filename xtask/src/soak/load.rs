//! One client's pipelined requests, on keys that no other touches, with every answer checked.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use super::model::Key;
use crate::client::{Client, storage_request};
use crate::kills::model::Value;

const KEYS: usize = 10_000;
/// A fifth of the requests go to this many keys, so that requests in flight share keys.
const HOT_KEYS: usize = 8;
const MAX_DEPTH: usize = 96;

enum Action {
    Get,
    Delete,
    Store { verb: &'static str, value: Value, seconds: u64 },
}

pub(super) struct Load {
    name: usize,
    keys: Vec<Key>,
    rng: Rng,
    /// The least time for each request.
    pace: Duration,
    pub(super) requests: u64,
    /// The longest that a pipeline has taken.
    pub(super) slowest: Duration,
}

impl Load {
    pub(super) fn new(name: usize, rng: Rng, pace: Duration) -> Self {
        Self {
            name,
            keys: vec![Key::default(); KEYS],
            rng,
            pace,
            requests: 0,
            slowest: Duration::ZERO,
        }
    }

    /// Loads the server through a new connection.
    pub(super) fn run(&mut self, address: SocketAddr, until: Instant) -> Result<()> {
        let mut client = Client::connect(address)?;
        while Instant::now() < until {
            let depth = self.rng.usize(1..=MAX_DEPTH);
            let due = Instant::now() + self.pace * depth as u32;
            let pipeline: Vec<_> = (0..depth).map(|_| self.draw()).collect();
            self.perform(&mut client, &pipeline)?;
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        Ok(())
    }

    /// Reads every key.
    pub(super) fn verify(&mut self, address: SocketAddr) -> Result<()> {
        let mut client = Client::connect(address)?;
        let gets: Vec<_> = (0..KEYS).map(|key| (key, Action::Get)).collect();
        gets.chunks(MAX_DEPTH).try_for_each(|pipeline| self.perform(&mut client, pipeline))
    }

    fn draw(&mut self) -> (usize, Action) {
        let rng = &mut self.rng;
        let keys = if rng.u8(..5) == 0 { HOT_KEYS } else { KEYS };
        let verb = match rng.u8(..100) {
            0..40 => return (rng.usize(..keys), Action::Get),
            40..48 => return (rng.usize(..keys), Action::Delete),
            48..54 => "add",
            54..60 => "replace",
            _ => "set",
        };
        let longest = match rng.u32(..1000) {
            0..600 => 2 << 10,
            600..990 => 16 << 10,
            990..999 => 128 << 10,
            _ => 1 << 20,
        };
        let value = Value { stamp: rng.u32(..), bytes: rng.usize(..=longest) };
        let seconds = if rng.u8(..3) == 0 { rng.u64(1..=20) } else { 0 };
        (rng.usize(..keys), Action::Store { verb, value, seconds })
    }

    fn key_name(&self, key: usize) -> String {
        format!("c{}:{key}", self.name)
    }

    fn perform(&mut self, client: &mut Client, pipeline: &[(usize, Action)]) -> Result<()> {
        let encode = |(key, action): &(usize, Action)| {
            let key = self.key_name(*key);
            match *action {
                Action::Get => format!("get {key}\r\n").into_bytes(),
                Action::Delete => format!("delete {key}\r\n").into_bytes(),
                Action::Store { verb, value, seconds } => {
                    storage_request(verb, &key, value.stamp, seconds, &value.contents())
                }
            }
        };
        let requests = pipeline.iter().map(encode).collect::<Vec<_>>().concat();
        let sent = Instant::now();
        client.exchange(&requests, |client| {
            pipeline.iter().try_for_each(|(key, action)| {
                self.check(client, *key, action, sent)
                    .with_context(|| format!("key {}", self.key_name(*key)))
            })
        })?;
        self.requests += pipeline.len() as u64;
        self.slowest = self.slowest.max(sent.elapsed());
        Ok(())
    }

    fn check(
        &mut self,
        client: &mut Client,
        key: usize,
        action: &Action,
        sent: Instant,
    ) -> Result<()> {
        let key = &mut self.keys[key];
        let mut reply = |yes: &str, no: &str| {
            let line = client.line()?;
            ensure!(line == yes || line == no, "the server said {line:?}");
            Ok((line == yes, sent..Instant::now()))
        };
        match *action {
            Action::Get => key.read(client.items()?.first(), &(sent..Instant::now()))?,
            Action::Delete => {
                let (deleted, span) = reply("DELETED", "NOT_FOUND")?;
                key.observe(deleted, &span)?;
                *key = Key::default();
            }
            Action::Store { verb, value, seconds } => {
                let (stored, span) = reply("STORED", "NOT_STORED")?;
                match verb {
                    "add" => key.observe(!stored, &span)?,
                    "replace" => key.observe(stored, &span)?,
                    _ => ensure!(stored, "a set was not stored"),
                }
                if stored {
                    *key = Key::stored(value, seconds, &span);
                }
            }
        }
        Ok(())
    }
}
