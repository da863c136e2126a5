//! Carrying out [`Command`]s, which are on the default pool.

use std::time::Instant;

use udepot_core::{Condition, Error, MAX_RECORD_VALUE_BYTES, Result, Value};
use udepot_proto::command::Code;

use super::edit::Plan;
use super::{Command, Executor, Failure, Outcome, weight};
use crate::Service;

impl Executor {
    /// Writes take effect in the order in which these futures are first polled. A read may take
    /// `bytes` of memory.
    pub(crate) async fn execute(&self, command: Command, bytes: usize) -> Outcome {
        let (operation, start) = (command.operation(), Instant::now());
        let outcome = match command {
            Command::Get { key } | Command::Fetch { key, .. } if self.outdated.contains(&key) => {
                Ok(Outcome::Absent)
            }
            Command::Get { key } => match self.store.get_within(&key, bytes as u64).await {
                Ok(Some(value)) => Ok(Outcome::Found { key, value: value.into() }),
                Ok(None) => Ok(Outcome::Absent),
                Err(error) => self
                    .shortfall(error, bytes)
                    .map(|needs| Outcome::Needs(Command::Get { key }.into(), needs)),
            },
            Command::Put { key, value, options, condition } => {
                let value_bytes = value.len();
                match self.store.put_with(&key, value, options.condition(condition)).await {
                    Err(error) if condition == Condition::Always => {
                        Box::pin(self.drop_outdated(&self.store, &key, error)).await
                    }
                    result => result
                        .map(|version| Outcome::Stored(version, value_bytes))
                        .inspect_err(|error| self.note_failed_write(Some(&key), error)),
                }
            }
            Command::Delete { key, condition } => {
                let deleted = self.store.delete_if(&key, condition).await;
                let deleted =
                    deleted.inspect_err(|error| self.note_failed_write(Some(&key), error));
                deleted.map(|deleted| if deleted { Outcome::Done } else { Outcome::Absent })
            }
            // In a box, they add nothing to the size of every command's future.
            other => Box::pin(self.execute_rarer(other, bytes)).await,
        };
        if !matches!(outcome, Ok(Outcome::Needs(..))) {
            self.tally().latencies.note(Service::Memcached, operation, start.elapsed());
        }
        outcome.unwrap_or_else(|error| self.explain(&error))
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
            Command::Clear(deadline) => {
                let cleared = match deadline {
                    None => self.store.clear().await,
                    Some(deadline) => self.store.clear_at(deadline).await,
                };
                cleared.inspect_err(|error| self.note_failed_write(None, error))?;
                Ok(Outcome::Done)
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
        let updated = self.store.update(key, change).await;
        match (updated.inspect_err(|error| self.note_failed_write(Some(key), error))?, &mut outcome)
        {
            (Some(new), Outcome::Stored(version, _)) => *version = new,
            (
                Some(new),
                Outcome::Found { value: item, .. } | Outcome::Won(item) | Outcome::Counted(_, item),
            ) => item.version = new,
            _ => {}
        }
        Ok(outcome)
    }

    fn explain(&self, error: &Error) -> Outcome {
        let fault = self.fault(error);
        self.tally().latencies.note_fault(fault.code);
        if fault.code != Code::ConditionFailed {
            self.log(error);
        }
        Outcome::Failed(match fault.code {
            Code::ConditionFailed if fault.current.is_none() => return Outcome::Absent,
            Code::ConditionFailed => return Outcome::Conflict,
            Code::Full | Code::Quota => Failure::Full,
            Code::TooLarge => Failure::TooLarge,
            Code::Damaged => Failure::Damaged,
            Code::Io => Failure::Io,
            Code::ReadOnly => Failure::ReadOnly,
            _ => Failure::Other,
        })
    }
}
