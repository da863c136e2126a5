//! What the store may hold for the keys of one connection. No other connection touches them.

use anyhow::{Result, bail};
use fastrand::Rng;

use crate::client::{Client, Item};

const KEYS_PER_GET: usize = 200;

/// A value, as the recipe for its bytes. Its stamp is stored as its flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    pub(crate) stamp: u32,
    pub(crate) bytes: usize,
}

impl Value {
    pub(crate) fn contents(self) -> Vec<u8> {
        let mut contents = vec![0; self.bytes];
        Rng::with_seed(self.stamp.into()).fill(&mut contents);
        contents
    }
}

/// What a key holds, if anything.
pub(crate) type State = Option<Value>;

pub(crate) fn agrees(state: State, item: Option<&Item>) -> bool {
    match (state, item) {
        (Some(value), Some(item)) => value.stamp == item.flags && value.contents() == item.value,
        (None, None) => true,
        _ => false,
    }
}

pub(crate) fn describe(item: Option<&Item>) -> State {
    item.map(|item| Value { stamp: item.flags, bytes: item.value.len() })
}

/// Names are of one length, so that any key fits in the room that another has left.
pub(crate) fn key_name(connection: usize, key: usize) -> String {
    format!("c{connection}:{key:07}")
}

#[derive(Clone)]
pub(crate) struct Model {
    pub(crate) connection: usize,
    /// For each key, the last state that was acknowledged or seen after a restart.
    pub(crate) known: Vec<State>,
    /// For each key, the states of later writes that a kill left unanswered.
    pub(crate) in_doubt: Vec<Vec<State>>,
}

impl Model {
    pub(crate) fn new(connection: usize, known: Vec<State>) -> Self {
        Self { connection, in_doubt: vec![Vec::new(); known.len()], known }
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = Value> {
        self.known.iter().flatten().copied()
    }

    /// Reads every key, and fails on any that holds what it must not. What a key in doubt turns
    /// out to hold is binding from then on.
    pub(crate) fn verify(&mut self, client: &mut Client) -> Result<()> {
        self.verify_keys(client, 0..self.known.len())
    }

    /// As [`verify`](Self::verify), for some of the keys.
    pub(crate) fn verify_keys(
        &mut self,
        client: &mut Client,
        keys: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let keys: Vec<_> = keys.map(|key| (key, key_name(self.connection, key))).collect();
        for batch in keys.chunks(KEYS_PER_GET) {
            let names: Vec<_> = batch.iter().map(|(_, name)| name.as_str()).collect();
            client.send(format!("get {}\r\n", names.join(" ")))?;
            let mut items = client.items()?.into_iter().peekable();
            for (key, name) in batch {
                self.settle(*key, items.next_if(|item| item.key == *name).as_ref())?;
            }
            if let Some(item) = items.next() {
                bail!("{} came out of order, or was not asked for", item.key);
            }
        }
        Ok(())
    }

    fn settle(&mut self, key: usize, item: Option<&Item>) -> Result<()> {
        let (known, in_doubt) = (self.known[key], std::mem::take(&mut self.in_doubt[key]));
        let found = describe(item);
        if !in_doubt.iter().chain([&known]).any(|&state| agrees(state, item)) {
            let fault = match (known, found) {
                (_, None) => "was lost",
                (None, _) => "came back after it was deleted",
                _ => "has the wrong value",
            };
            let name = key_name(self.connection, key);
            bail!("{name} {fault}: found {found:?}, known {known:?}, in doubt {in_doubt:?}");
        }
        self.known[key] = found;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(stamp: u32) -> State {
        Some(Value { stamp, bytes: 8 })
    }

    fn item(state: State) -> Option<Item> {
        state.map(|v| Item { key: String::new(), flags: v.stamp, cas: None, value: v.contents() })
    }

    fn allows(known: State, in_doubt: &[State], found: Option<Item>) -> bool {
        let mut model =
            Model { connection: 0, known: vec![known], in_doubt: vec![in_doubt.into()] };
        model.settle(0, found.as_ref()).is_ok()
    }

    #[test]
    fn only_the_known_state_and_those_in_doubt_pass() {
        assert!(allows(value(2), &[value(3)], item(value(2))));
        assert!(allows(value(2), &[value(3)], item(value(3))));
        assert!(allows(value(2), &[None], None));
        assert!(!allows(value(2), &[value(3)], None));
        assert!(!allows(value(2), &[value(3)], item(value(1))));
        assert!(!allows(None, &[], item(value(1))));
        let damaged = item(value(2)).map(|item| Item { value: vec![0; 8], ..item });
        assert!(!allows(value(2), &[], damaged));
    }
}
