//! Carrying out commands.

use std::cell::Cell;
use std::time::{Duration, Instant};

use udepot_core::{Condition, Error, LocalStore, MAX_RECORD_VALUE_BYTES, Mode, Result, Value};

use super::edit::Plan;
use super::{Command, Failure, Outcome, weight};

/// A failing device fails every request, so a worker logs at most one failure in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

/// One worker's way to the store.
pub(crate) struct Executor {
    store: LocalStore,
    max_value_bytes: usize,
    last_logged: Cell<Option<Instant>>,
}

impl Executor {
    pub(crate) fn new(store: LocalStore, max_value_bytes: usize) -> Self {
        Self { store, max_value_bytes, last_logged: Cell::new(None) }
    }

    pub(crate) fn stats(&self) -> udepot_core::Stats {
        self.store.stats()
    }

    /// Writes take effect in the order in which these futures are first polled. A read may take
    /// `bytes` of memory.
    pub(crate) async fn execute(&self, command: Command, bytes: usize) -> Outcome {
        let outcome = match command {
            Command::Get { key } => match self.store.get_within(&key, bytes as u64).await {
                Ok(Some(value)) => Ok(Outcome::Found { key, value: value.into() }),
                Ok(None) => Ok(Outcome::Absent),
                Err(error) => self
                    .shortfall(error, bytes)
                    .map(|needs| Outcome::Needs(Command::Get { key }.into(), needs)),
            },
            Command::Put { key, value, options, condition } => {
                match self.store.put_with(&key, value, options.condition(condition)).await {
                    Err(error) if condition == Condition::Always => {
                        Box::pin(self.drop_outdated(&key, error)).await
                    }
                    result => result.map(Outcome::Stored),
                }
            }
            Command::Delete { key, condition } => {
                let deleted = self.store.delete_if(key, condition).await;
                deleted.map(|deleted| if deleted { Outcome::Done } else { Outcome::Absent })
            }
            // In a box, they add nothing to the size of every command's future.
            other => Box::pin(self.execute_rarer(other, bytes)).await,
        };
        outcome.unwrap_or_else(|error| self.explain(&error))
    }

    /// A cache that refuses a value must not go on serving the one that it was to replace.
    async fn drop_outdated(&self, key: &[u8], refusal: Error) -> Result<Outcome> {
        if matches!(refusal, Error::TooLarge { .. } | Error::Full { .. })
            && self.store.stats().mode == Mode::Cache
        {
            self.store.delete(key).await?;
        }
        Err(refusal)
    }

    /// What a read needs, if `error` says that `allowed` is too little.
    fn shortfall(&self, error: Error, allowed: usize) -> Result<usize> {
        let most = 2 * weight(self.max_value_bytes.max(MAX_RECORD_VALUE_BYTES));
        match error {
            Error::TooLarge { bytes, .. } if bytes as usize > allowed && bytes as usize <= most => {
                Ok(bytes as usize)
            }
            error => Err(error),
        }
    }

    async fn execute_rarer(&self, command: Command, bytes: usize) -> Result<Outcome> {
        if let Command::Fetch { key, fetch } = &command
            && fetch.touch.is_none()
        {
            match self.store.get_within(key, bytes as u64).await {
                Ok(Some(old)) if !fetch.wins(&old) => {
                    return Ok(Outcome::Found { key: key.clone(), value: old.into() });
                }
                Ok(None) if fetch.vivify.is_none() => return Ok(Outcome::Absent),
                Ok(_) => {}
                Err(error) => {
                    return self
                        .shortfall(error, bytes)
                        .map(|needs| Outcome::Needs(command.into(), needs));
                }
            }
        } else if !matches!(command, Command::Clear(_)) {
            // An update holds the old value and the new. The index tells a record's size with no read.
            let probe = if self.max_value_bytes > MAX_RECORD_VALUE_BYTES { bytes / 2 } else { 0 };
            let refusal = self.store.get_within(command.key(), probe as u64).await.err();
            if let Some(Ok(needs)) = refusal.map(|error| self.shortfall(error, bytes / 2)) {
                return Ok(Outcome::Needs(command.into(), 2 * needs));
            }
        }
        match command {
            Command::Fetch { key, fetch } => self.update(&key, |old| fetch.plan(&key, old)).await,
            Command::Edit { key, edit } => {
                self.update(&key, |old| edit.plan(old, self.max_value_bytes)).await
            }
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
            (
                Some(new),
                Outcome::Found { value: item, .. } | Outcome::Won(item) | Outcome::Counted(_, item),
            ) => item.version = new,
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
