//! Writes that happen together or not at all.

use crate::{Condition, PutOptions};

/// What each operation counts towards [`MAX_BATCH_BYTES`](crate::MAX_BATCH_BYTES) beside its key
/// and value. No record's header and padding are longer, at the usual grain.
const OVERHEAD_BYTES: usize = 80;

/// Puts and deletes for `apply`.
///
/// Every condition is judged on the pool as it is before the batch. Of several writes of one key,
/// the last counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    operations: Vec<Operation>,
    bytes: usize,
}

/// One member of a [`Batch`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operation {
    /// Its key.
    pub key: Vec<u8>,
    /// What it does.
    pub action: Action,
    /// Only a put has more here than a condition.
    pub options: PutOptions,
}

/// What an [`Operation`] does, if its condition holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Stores this value.
    Put(Vec<u8>),
    /// Deletes the key.
    Delete,
    /// Nothing.
    Require,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a put.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        self.put_with(key, value, PutOptions::new())
    }

    /// Adds a put with a condition, an expiry or flags.
    pub fn put_with(
        &mut self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        options: PutOptions,
    ) -> &mut Self {
        self.push(key.as_ref(), Action::Put(value.as_ref().to_vec()), options)
    }

    /// Adds a delete.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        self.delete_if(key, Condition::Always)
    }

    /// Adds a delete with a condition.
    pub fn delete_if(&mut self, key: impl AsRef<[u8]>, condition: Condition) -> &mut Self {
        self.push(key.as_ref(), Action::Delete, PutOptions::new().condition(condition))
    }

    /// Adds a condition on a key that stays as it is, such as one that the writes were computed from.
    pub fn require(&mut self, key: impl AsRef<[u8]>, condition: Condition) -> &mut Self {
        self.push(key.as_ref(), Action::Require, PutOptions::new().condition(condition))
    }

    /// Its operations, in the order in which they were added.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// How many operations it has.
    pub fn len(&self) -> usize {
        self.operations.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    /// Its size: the keys, the values, and 80 bytes for each operation. A store takes up to
    /// [`MAX_BATCH_BYTES`](crate::MAX_BATCH_BYTES).
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Moves the operations from position `at` on into a new batch.
    pub(crate) fn split_off(&mut self, at: usize) -> Self {
        let operations = self.operations.split_off(at);
        let bytes = operations.iter().map(Operation::bytes).sum();
        self.bytes -= bytes;
        Self { operations, bytes }
    }

    fn push(&mut self, key: &[u8], action: Action, options: PutOptions) -> &mut Self {
        let operation = Operation { key: key.to_vec(), action, options };
        self.bytes += operation.bytes();
        self.operations.push(operation);
        self
    }
}

impl Operation {
    fn bytes(&self) -> usize {
        let value_bytes = if let Action::Put(value) = &self.action { value.len() } else { 0 };
        self.key.len() + value_bytes + OVERHEAD_BYTES
    }
}
