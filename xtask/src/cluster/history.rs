//! Clients that note what they ask and get, and Porcupine's verdict on that.

use std::io::Write;
use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use udepot_client::{BlockingClient, Condition, Error, PutOptions};

use crate::workspace;

/// What a client asks of a key, whose value is a number. Zero is absent.
#[derive(Clone, Copy)]
pub(super) enum Call {
    Get,
    Put(u64),
    /// A put on condition that the key is absent.
    Add(u64),
    Delete,
}

pub(super) struct History {
    start: Instant,
    operations: Mutex<Vec<Value>>,
}

impl History {
    pub(super) fn new() -> Self {
        Self { start: Instant::now(), operations: Mutex::default() }
    }

    /// Makes a call and notes it, unless it is known to have done nothing. Returns whether it was answered.
    pub(super) fn call(&self, client: &BlockingClient, key: &str, call: Call) -> Result<bool> {
        let began = self.start.elapsed().as_nanos() as u64;
        let (kind, value, outcome) = match call {
            Call::Get => (
                "get",
                0,
                client.get(key).map(|found| {
                    found.map_or(0, |value| {
                        String::from_utf8_lossy(&value).parse().unwrap_or(u64::MAX)
                    })
                }),
            ),
            Call::Put(value) => ("put", value, client.put(key, value.to_string()).map(|_| 0)),
            Call::Add(value) => (
                "add",
                value,
                client
                    .put_with(
                        key,
                        value.to_string(),
                        PutOptions::new().condition(Condition::Absent),
                    )
                    .map(|_| 1),
            ),
            Call::Delete => ("delete", 0, client.delete(key).map(u64::from)),
        };
        let result = match outcome {
            Ok(result) => Some(result),
            Err(Error::ConditionFailed { .. }) => Some(0),
            Err(Error::Uncertain { .. }) => None,
            Err(Error::Unavailable { .. } | Error::Unreachable { .. } | Error::TimedOut { .. }) => {
                return Ok(false);
            }
            Err(other) => bail!("a {kind} has failed: {other}"),
        };
        let ended = self.start.elapsed().as_nanos() as u64;
        let operation = json!({ "key": key, "kind": kind, "value": value, "result": result, "began": began, "ended": ended });
        self.operations.lock().expect("no holder panics").push(operation);
        Ok(result.is_some())
    }

    /// How many calls were noted, and how many of those are in doubt.
    pub(super) fn counts(&self) -> (usize, usize) {
        let operations = self.operations.lock().expect("no holder panics");
        (operations.len(), operations.iter().filter(|one| one["result"].is_null()).count())
    }

    pub(super) fn is_linearizable(&self) -> Result<bool> {
        let mut file = tempfile::NamedTempFile::new_in(workspace::target()?)?;
        file.write_all(&serde_json::to_vec(&*self.operations.lock().expect("no holder panics"))?)?;
        let verdict = workspace::output(checker("go").args(["run", "."]).arg(file.path()))
            .context("the check needs Go")?;
        ensure!(
            ["Ok", "Illegal"].contains(&verdict.trim()),
            "Porcupine has come to no verdict: {verdict}"
        );
        Ok(verdict.trim() == "Ok")
    }
}

fn checker(program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace::root().join("xtask/assets/porcupine"));
    command
}

pub(super) fn lint_checker() -> Result<()> {
    ensure!(
        workspace::output(checker("gofmt").args(["-l", "."]))?.is_empty(),
        "run gofmt on the checker"
    );
    workspace::run(checker("go").args(["vet", "."]))
}
