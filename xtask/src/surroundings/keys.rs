//! Values of 4 KiB on one connection, for cases in which a write may be refused or may fail.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, bail, ensure};

use crate::client::{Client, set_request};
use crate::kills::model::{Model, State, Value, key_name};

pub(super) const VALUE_BYTES: u64 = 4096;
/// The replies to this many writes fit in a socket's buffer, so sending them cannot block for good.
pub(super) const BATCH: usize = 1000;

/// A key, and what it is to hold.
pub(super) type Write = (usize, State);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reply {
    Done,
    Full,
    Io,
    ReadOnly,
}

/// How many there were of each reply.
pub(super) type Replies = BTreeMap<Reply, usize>;

pub(super) fn sets(keys: impl IntoIterator<Item = usize>) -> Vec<Write> {
    let value = || Value { stamp: fastrand::u32(..), bytes: VALUE_BYTES as usize };
    keys.into_iter().map(|key| (key, Some(value()))).collect()
}

pub(super) fn deletes(keys: impl IntoIterator<Item = usize>) -> Vec<Write> {
    keys.into_iter().map(|key| (key, None)).collect()
}

pub(super) struct Keys(pub(super) Model);

impl Keys {
    pub(super) fn new() -> Self {
        Self(Model::new(0, Vec::new()))
    }

    /// The next keys that were never written.
    pub(super) fn fresh(&self, count: usize) -> Range<usize> {
        self.0.known.len()..self.0.known.len() + count
    }

    pub(super) fn live(&self) -> u64 {
        self.0.live().count() as u64
    }

    /// Makes writes, all of which must succeed.
    pub(super) fn write(&mut self, client: &mut Client, writes: &[Write]) -> Result<()> {
        let replies = self.attempt(client, writes)?;
        ensure!(replies.keys().eq([&Reply::Done]), "not every write succeeded: {replies:?}");
        Ok(())
    }

    pub(super) fn attempt(&mut self, client: &mut Client, writes: &[Write]) -> Result<Replies> {
        let mut replies = Replies::new();
        for batch in writes.chunks(BATCH) {
            self.send(client, batch)?;
            for &write in batch {
                *replies.entry(self.receive(client, write)?).or_default() += 1;
            }
        }
        Ok(replies)
    }

    /// Sends at most a [`BATCH`]. Each write is in doubt until its reply is received.
    pub(super) fn send(&mut self, client: &mut Client, writes: &[Write]) -> Result<()> {
        let mut requests = Vec::new();
        for &(key, state) in writes {
            if key >= self.0.known.len() {
                self.0.known.resize(key + 1, None);
                self.0.in_doubt.resize(key + 1, Vec::new());
            }
            self.0.in_doubt[key].push(state);
            let name = key_name(self.0.connection, key);
            requests.extend(match state {
                Some(value) => set_request(&name, value.stamp, &value.contents()),
                None => format!("delete {name}\r\n").into_bytes(),
            });
        }
        client.send(requests)
    }

    /// Takes the reply to the oldest write that was sent. Only an I/O error leaves it in doubt.
    pub(super) fn receive(&mut self, client: &mut Client, (key, state): Write) -> Result<Reply> {
        let line = client.line()?;
        let reply =
            match (line.split([';', ',']).next().unwrap_or_default(), state, self.0.known[key]) {
                ("STORED", Some(_), _) | ("DELETED", None, Some(_)) | ("NOT_FOUND", None, None) => {
                    Reply::Done
                }
                ("SERVER_ERROR out of memory storing object", Some(_), _) => Reply::Full,
                ("SERVER_ERROR read-only after a device failure", ..) => Reply::ReadOnly,
                ("SERVER_ERROR device I/O failed", ..) => return Ok(Reply::Io),
                (_, _, known) => bail!("the server said {line:?} to {state:?} over {known:?}"),
            };
        let in_doubt = &mut self.0.in_doubt[key];
        in_doubt.remove(in_doubt.iter().position(|&sent| sent == state).expect("it was sent"));
        if reply == Reply::Done {
            self.0.known[key] = state;
        }
        Ok(reply)
    }

    /// Reads the keys that are in doubt, and checks the store's count of all.
    pub(super) fn settle(&mut self, client: &mut Client) -> Result<()> {
        let keys = (0..self.0.known.len()).filter(|&key| !self.0.in_doubt[key].is_empty());
        self.0.verify_keys(client, keys.collect::<Vec<_>>().into_iter())?;
        let (counted, live) = (client.stat("curr_items")?, self.live());
        ensure!(counted == live, "the store counts {counted} keys, and should have {live}");
        Ok(())
    }
}
