//! The end of a volume's history, which each append names so that two writers cannot mix.

use crate::wire::{APPEND, UPDATE_BYTES, words};
use crate::{Status, Update};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tip {
    pub(super) updates: u64,
    pub(super) digest: u64,
    pub(super) last_ns: u64,
}

impl Tip {
    pub(super) fn of(Status { updates, digest, last_ns, .. }: Status) -> Self {
        Self { updates, digest, last_ns }
    }

    /// The request that appends these, and the tip after it.
    pub(super) fn append(mut self, updates: &[Update]) -> (Vec<u8>, Self) {
        let mut request = words(&[APPEND, self.updates, self.digest]);
        request.reserve(updates.len() * UPDATE_BYTES);
        for update in updates {
            request.extend(update.encode());
            self = Self {
                updates: self.updates + 1,
                digest: update.chain(self.digest),
                last_ns: update.time_ns,
            };
        }
        (request, self)
    }
}
