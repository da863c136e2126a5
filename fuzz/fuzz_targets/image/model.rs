//! What each key may hold.

use udepot_core::{Value, Version};

/// A value that was stored. Its bytes follow from its flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored {
    pub version: Version,
    pub flags: u32,
    pub len: usize,
}

/// An acknowledged write.
#[derive(Clone, Copy)]
pub struct Write {
    pub key: usize,
    /// `None` for a delete, and for a value that expires before the image is opened.
    pub leaves: Option<Stored>,
    /// Its number in the log, or for a delete the highest that it can have.
    pub number: u64,
}

pub fn key_bytes(key: usize) -> [u8; 4] {
    (key as u32).to_le_bytes()
}

pub fn value_bytes(flags: u32, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(flags.into()).fill(&mut bytes);
    bytes
}

/// The states that the store can be in. Every key must agree with one and the same.
pub struct Model(Vec<Vec<Option<Stored>>>);

impl Model {
    /// The states after each prefix of `writes` that has all those numbered below `droppable`.
    pub fn new(keys: usize, writes: &[Write], droppable: u64) -> Self {
        let (mut states, mut state) = (Vec::new(), vec![None; keys]);
        for write in writes {
            if write.number >= droppable {
                states.push(state.clone());
            }
            state[write.key] = write.leaves;
        }
        states.push(state);
        Self(states)
    }

    pub fn set(&mut self, key: usize, stored: Option<Stored>) {
        self.0.iter_mut().for_each(|state| state[key] = stored);
    }

    /// Keeps the states in which the key has these flags, or is absent. Returns whether any does.
    pub fn allows(&mut self, key: usize, flags: Option<u32>) -> bool {
        self.0.retain(|state| state[key].map(|stored| stored.flags) == flags);
        !self.0.is_empty()
    }

    /// Returns whether the answer rules out the state with the most writes.
    pub fn observe(&mut self, key: usize, value: Option<&Value>) -> bool {
        let seen = value.map(|value| {
            assert!(**value == value_bytes(value.flags(), value.len()), "key {key} gives garbage");
            Stored { version: value.version(), flags: value.flags(), len: value.len() }
        });
        let latest = self.0[self.0.len() - 1][key];
        self.0.retain(|state| state[key] == seen);
        assert!(!self.0.is_empty(), "key {key} gives {seen:?}, and not {latest:?}");
        seen != latest
    }
}
