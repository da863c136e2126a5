//! `transact`, which runs the steps on its command line as one transaction.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail, ensure};

use crate::arguments::{PoolIn, Transact};
use crate::console::{Console, printable};
use crate::exit::{Failure, Status};
use crate::line::Line;
use crate::output::Output;
use crate::store::{Handle, Label, Transaction};

/// Nothing is printed before the commit, so the values that were got wait in memory.
const MAX_PRINTED_BYTES: usize = 256 << 20;
const STEPS: &str = "get KEY, put KEY VALUE, delete KEY, increment KEY AMOUNT, expect KEY VALUE, absent KEY, pool NAME";

enum Action<'a> {
    Get,
    Put(&'a [u8]),
    Delete,
    Increment(i64),
    /// `None` expects the key to be absent.
    Expect(Option<&'a [u8]>),
}

struct Step<'a> {
    pool: &'a str,
    key: &'a [u8],
    action: Action<'a>,
}

fn parse<'a>(mut pool: &'a str, words: &'a [OsString]) -> Result<Vec<Step<'a>>, Failure> {
    let usage = |text: String| Failure(Status::Usage, text);
    let (mut words, mut steps) = (words.iter().map(|word| word.as_bytes()), Vec::new());
    while let Some(name) = words.next() {
        let shown = printable(name);
        let mut next = |what: &str| {
            words.next().ok_or_else(|| usage(format!("the last step, `{shown}`, lacks its {what}")))
        };
        let (key, action) = match &name.to_ascii_lowercase()[..] {
            b"get" => (next("key")?, Action::Get),
            b"put" => (next("key")?, Action::Put(next("value")?)),
            b"delete" => (next("key")?, Action::Delete),
            b"increment" => {
                let (key, amount) = (next("key")?, printable(next("amount")?));
                let refusal =
                    |_| usage(format!("the amount \"{amount}\" is not a whole number of 64 bits"));
                (key, Action::Increment(amount.parse().map_err(refusal)?))
            }
            b"expect" => (next("key")?, Action::Expect(Some(next("value")?))),
            b"absent" => (next("key")?, Action::Expect(None)),
            b"pool" => {
                let refusal = |_| usage("a pool's name must be UTF-8".into());
                pool = str::from_utf8(next("name")?).map_err(refusal)?;
                continue;
            }
            _ => return Err(usage(format!("\"{shown}\" is not a step; the steps are: {STEPS}"))),
        };
        steps.push(Step { pool, key, action });
    }
    Ok(steps)
}

impl Step<'_> {
    fn writes(&self) -> bool {
        !matches!(self.action, Action::Get | Action::Expect(_))
    }

    /// Carries out the step, and adds its line, if it has one, to `lines`.
    fn run(&self, transaction: &Transaction, is_json: bool, lines: &mut Vec<u8>) -> Result<()> {
        let (pool, key) = (transaction.pool(self.pool)?, self.key);
        let found = match self.action {
            Action::Get => pool.get(key)?,
            Action::Put(value) => return pool.put(key, value),
            Action::Delete => return pool.delete(key),
            Action::Increment(amount) => pool.increment(key, amount).and_then(|_| pool.get(key))?,
            Action::Expect(expected) => {
                let state = match (pool.get(key)?, expected) {
                    (Some((_, value)), Some(expected)) if value != expected => "has another value",
                    (Some(_), None) => "is present",
                    (None, Some(_)) => "is absent",
                    _ => return Ok(()),
                };
                let text =
                    format!("the key \"{}\" {state}, so nothing was written", printable(key));
                bail!(Failure(Status::Conflict, text));
            }
        };
        Ok(self.print(found, is_json, lines)?)
    }

    fn print(
        &self,
        found: Option<(Label, bytes::Bytes)>,
        is_json: bool,
        lines: &mut Vec<u8>,
    ) -> std::io::Result<()> {
        let (line, key) = (Line::of_key(self.pool, self.key), printable(self.key));
        match found {
            Some((label, value)) if is_json => line.with_value(&value, label).write(lines),
            None if is_json => line.write(lines),
            Some((_, value)) => writeln!(lines, "{key}\t{}", printable(&value)),
            None => writeln!(lines, "{key}"),
        }
    }
}

pub(crate) fn run(transact: &Transact, console: &Console) -> Result<Status> {
    let PoolIn { store, pool } = &transact.pool;
    let steps = parse(pool, &transact.steps)?;
    let run = |store: &Handle| {
        store.transaction(|transaction| {
            let mut lines = Vec::new();
            for step in &steps {
                step.run(&transaction, console.json, &mut lines)?;
                let text = "the values come to over 256 MiB: get fewer, or use `udepot export`";
                ensure!(lines.len() <= MAX_PRINTED_BYTES, Failure(Status::Usage, text.into()));
            }
            Ok(lines)
        })
    };
    let lines =
        if steps.iter().any(Step::writes) { store.change(run)? } else { run(&store.read()?)? };
    let mut output = Output::standard(console)?;
    output.write_all(&lines)?;
    output.finish().map(|()| Status::Done)
}
