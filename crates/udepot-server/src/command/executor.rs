//! Carrying out commands.

use std::cell::Cell;
use std::time::{Duration, Instant};

use udepot_core::{Error, LocalStore, Result, Value};

use super::edit::Plan;
use super::{Command, Failure, Outcome};

/// A failing device fails every request, so a worker logs at most one failure in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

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
                    found.map_or(Outcome::Absent, |value| Outcome::Found {
                        key,
                        value: value.into(),
                    })
                })
            }
            Command::Put { key, value, options } => {
                self.store.put_with(key, value, options).await.map(Outcome::Stored)
            }
            Command::Delete { key, condition } => {
                let deleted = self.store.delete_if(key, condition).await;
                deleted.map(|deleted| if deleted { Outcome::Done } else { Outcome::Absent })
            }
            // In a box, they add nothing to the size of every command's future.
            other => Box::pin(self.execute_rarer(other)).await,
        };
        outcome.unwrap_or_else(|error| self.explain(&error))
    }

    async fn execute_rarer(&self, command: Command) -> Result<Outcome> {
        match command {
            Command::Fetch { key, fetch } => {
                if fetch.touch.is_none() {
                    match self.store.get(&key).await? {
                        Some(old) if !fetch.wins(&old) => {
                            return Ok(Outcome::Found { key, value: old.into() });
                        }
                        None if fetch.vivify.is_none() => return Ok(Outcome::Absent),
                        _ => {}
                    }
                }
                self.update(&key, |old| fetch.plan(&key, old)).await
            }
            Command::Edit { key, edit } => self.update(&key, |old| edit.plan(old)).await,
            Command::Clear(None) => self.store.clear().await.map(|()| Outcome::Done),
            Command::Clear(Some(deadline)) => {
                self.store.clear_at(deadline).await.map(|()| Outcome::Done)
            }
            Command::Get { .. } | Command::Put { .. } | Command::Delete { .. } => {
                unreachable!("it is usual")
            }
        }
    }

    async fn update(&self, key: &[u8], plan: impl Fn(Option<&Value>) -> Plan) -> Result<Outcome> {
        let mut outcome = Outcome::Absent;
        let change = |old: Option<&Value>| {
            let change;
            (change, outcome) = plan(old);
            change
        };
        match (self.store.update(key, change).await?, &mut outcome) {
            (Some(new), Outcome::Stored(version)) => *version = new,
            (Some(new), Outcome::Won(item) | Outcome::Counted(_, item)) => item.version = new,
            _ => {}
        }
        Ok(outcome)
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
