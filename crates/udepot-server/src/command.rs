//! What any protocol can ask of the store, and what comes of it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use bytes::Bytes;
use udepot_core::{Error, LocalStore, PutOptions, Value};

/// A failing device fails every request, so a worker logs at most one failure in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) enum Command {
    Get { key: Bytes },
    Put { key: Bytes, value: Bytes, options: PutOptions },
    Delete { key: Bytes },
}

impl Command {
    pub(crate) fn key(&self) -> &[u8] {
        let (Self::Get { key } | Self::Put { key, .. } | Self::Delete { key }) = self;
        key
    }

    pub(crate) fn is_write(&self) -> bool {
        !matches!(self, Self::Get { .. })
    }
}

/// The value is a parameter only so that the pipeline can be tested without a store.
pub(crate) enum Outcome<V = Value> {
    /// A write took effect, or there was nothing to do.
    Done,
    Found {
        key: Bytes,
        value: V,
    },
    /// The key has no value, and the command needs one.
    Absent,
    /// The key has a value that the command's condition does not allow.
    Conflict,
    Failed(Failure),
}

/// All that a client learns of a store error. Paths and offsets are for the log.
#[derive(Clone, Copy)]
pub(crate) enum Failure {
    Full,
    TooLarge,
    Damaged,
    Io,
    ReadOnly,
    Other,
}

/// One worker's way to the store.
pub(crate) struct Executor {
    store: LocalStore,
    last_logged: Cell<Option<Instant>>,
}

impl Executor {
    pub(crate) fn new(store: LocalStore) -> Self {
        Self { store, last_logged: Cell::new(None) }
    }

    pub(crate) fn stats(&self) -> udepot_core::Stats {
        self.store.stats()
    }

    /// Writes take effect in the order in which these futures are first polled.
    pub(crate) async fn execute(&self, command: Command) -> Outcome {
        let outcome = match command {
            Command::Get { key } => {
                let found = self.store.get(&key).await;
                found.map(|found| {
                    found.map_or(Outcome::Absent, |value| Outcome::Found { key, value })
                })
            }
            Command::Put { key, value, options } => {
                self.store.put_with(key, value, options).await.map(|_| Outcome::Done)
            }
            Command::Delete { key } => {
                let deleted = self.store.delete(key).await;
                deleted.map(|deleted| if deleted { Outcome::Done } else { Outcome::Absent })
            }
        };
        outcome.unwrap_or_else(|error| self.explain(&error))
    }

    fn explain(&self, error: &Error) -> Outcome {
        let failure = match error {
            Error::ConditionFailed { current: None, .. } => return Outcome::Absent,
            Error::ConditionFailed { .. } => return Outcome::Conflict,
            Error::Full { .. } => Failure::Full,
            Error::TooLarge { .. } => Failure::TooLarge,
            Error::Damaged { .. } => Failure::Damaged,
            Error::Io { .. } => Failure::Io,
            Error::ReadOnly { .. } => Failure::ReadOnly,
            _ => Failure::Other,
        };
        if self.last_logged.get().is_none_or(|logged| logged.elapsed() >= LOG_INTERVAL) {
            self.last_logged.set(Some(Instant::now()));
            // The debug form of a string has its control characters escaped.
            tracing::warn!(error = ?error.to_string(), "a request failed");
        }
        Outcome::Failed(failure)
    }
}
