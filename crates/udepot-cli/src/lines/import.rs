//! `import`. Lines are stored in order, in batches, so what was stored is always all up to a line.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;
use serde_json::json;

use super::parse::{Entry, parse};
use super::pending::{BATCH_BYTES, Pending};
use crate::arguments::PoolIn;
use crate::console::{Console, count, printable};
use crate::exit::{Failure, Status, is_uncertain, stop_flag};
use crate::files::{BUFFER_BYTES, input, kind_of};
use crate::store::{Handle, Writer};

const MAX_LINE_BYTES: u64 = 128 << 20;
/// Files that were joined have one at the start of each.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A value whose parts are coming in.
struct Unfinished {
    writer: Writer,
    first_line: u64,
    /// As the next part must have them.
    place: (Vec<u8>, u64, u64),
}

struct Import<'a> {
    pool: Handle,
    name: String,
    /// That of `--pool`.
    usual: &'a str,
    pending: Pending,
    unfinished: Option<Unfinished>,
    line: u64,
    stored: u64,
    expired: u64,
    skipped: u64,
    console: &'a Console,
    bar: ProgressBar,
}

pub(crate) fn import(
    PoolIn { store, pool: usual }: &PoolIn,
    file: &Path,
    console: &Console,
) -> Result<Status> {
    let (source, bar) = input(file, "Importing")?;
    let source = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let store = store.fill()?;
    let (name, pending, unfinished, [line, stored, expired, skipped]) = Default::default();
    let mut import = Import {
        pool: store.clone(),
        name,
        usual,
        pending,
        unfinished,
        line,
        stored,
        expired,
        skipped,
        console,
        bar,
    };
    let is_stopped = stop_flag()?;
    let result = import.run(&mut BufReader::with_capacity(BUFFER_BYTES, source), &is_stopped);
    let stopped_at = result.is_err().then(|| import.first_unstored());
    let Import { stored, expired, skipped, bar, unfinished, .. } = import;
    drop((bar, unfinished));
    store.close().context("it is not known how much was stored")?;

    let mut text = format!("Stored {}.", count(stored, "key"));
    text.extend((expired > 0).then(|| format!(" Passed over {expired} that had expired.")));
    text.extend((skipped > 0).then(|| format!(" Skipped {}.", count(skipped, "bad line"))));
    text.extend(stopped_at.map(|line| match result.as_ref().is_err_and(is_uncertain) {
        true => format!(" Some from line {line} on may have been stored too."),
        false => format!(" Nothing from line {line} on was stored."),
    }));
    console.say(json!({ "stored": stored, "expired": expired, "skipped": skipped, "stopped_at_line": stopped_at }), text)?;
    result.map(|()| if skipped > 0 { Status::Partial } else { Status::Done })
}

impl Import<'_> {
    fn run(&mut self, source: &mut impl BufRead, is_stopped: &AtomicBool) -> Result<()> {
        let mut text = Vec::new();
        loop {
            text.clear();
            self.line += 1;
            let count = source.take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut text)?;
            if is_stopped.load(Relaxed) {
                self.apply()?;
                bail!(Failure(Status::Stopped, "a signal has stopped the import".into()));
            }
            if count == 0 {
                self.abandon();
                return self.apply();
            }
            let trimmed = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text).trim_ascii();
            if self.line == 1 {
                let array = trimmed
                    .starts_with(b"[")
                    .then_some("a JSON array, which `jq -c '.[]'` converts");
                let kind = kind_of(&text).or(array);
                let refusal = |kind| {
                    Failure(Status::Usage, format!("the input is not JSON Lines: it is {kind}"))
                };
                ensure!(kind.is_none(), refusal(kind.unwrap_or_default()));
            }
            if count as u64 > MAX_LINE_BYTES && !text.ends_with(b"\n") {
                source.skip_until(b'\n')?;
                let cause = format!(
                    "it is longer than {MAX_LINE_BYTES} bytes: give a longer value in parts"
                );
                self.skip(self.line, &cause);
            } else if !trimmed.is_empty() {
                match parse(trimmed) {
                    Ok(entry) => self.take(entry)?,
                    Err(cause) => self.skip(self.line, &cause),
                }
            }
        }
    }

    fn first_unstored(&self) -> u64 {
        let unfinished = self.unfinished.as_ref().map_or(self.line, |value| value.first_line);
        self.pending.first_line().unwrap_or(unfinished)
    }

    fn skip(&mut self, line: u64, cause: &str) {
        self.skipped += 1;
        let text = format!("line {line}: {}", printable(cause.as_bytes()));
        self.bar.suspend(|| self.console.complain(json!({ "line": line, "error": cause }), text));
    }

    fn abandon(&mut self) {
        if let Some(Unfinished { first_line, place: (_, offset, _), .. }) = self.unfinished.take() {
            self.skip(
                first_line,
                &format!("the value that starts here lacks its part at byte {offset}"),
            );
        }
    }

    fn take(&mut self, entry: Entry) -> Result<()> {
        let Entry { pool, key, value, options, offset, total_bytes, has_expired } = entry;
        let name = pool.unwrap_or_else(|| self.usual.to_owned());
        let place = (key, offset, total_bytes);
        if name != self.name || self.unfinished.as_ref().is_some_and(|value| value.place != place) {
            self.abandon();
        }
        if !self.usual.is_empty() && name != self.usual {
            self.skip(self.line, "it names another pool than --pool does");
            return Ok(());
        }
        if has_expired {
            self.unfinished = None;
            self.expired += u64::from(offset == 0);
            return Ok(());
        }
        if offset > 0 && self.unfinished.is_none() {
            self.skip(
                self.line,
                &format!("the part before this one, which ends at byte {offset}, is missing"),
            );
            return Ok(());
        }
        let is_small = value.len() as u64 == total_bytes && value.len() < BATCH_BYTES;
        if name != self.name || !is_small || self.pending.is_full() {
            self.apply()?;
        }
        if name != self.name {
            self.pool = match self.pool.pool_or_create(&name) {
                Err(error) if Status::of(&error) == Status::Usage => {
                    self.skip(self.line, &error.to_string());
                    return Ok(());
                }
                pool => pool?,
            };
            self.name = name;
        }
        if is_small {
            self.pending.push(self.line, place.0, value, options);
            return Ok(());
        }
        let unfinished = match &mut self.unfinished {
            Some(unfinished) => unfinished,
            none => none.insert(Unfinished {
                writer: self.pool.writer(&place.0, options)?,
                first_line: self.line,
                place,
            }),
        };
        unfinished.writer.write_all(&value)?;
        unfinished.place.1 += value.len() as u64;
        if let Some(whole) = self.unfinished.take_if(|value| value.place.1 == total_bytes) {
            whole.writer.finish().inspect_err(|_| self.line = whole.first_line)?;
            self.stored += 1;
        }
        Ok(())
    }

    fn apply(&mut self) -> Result<()> {
        self.pending.store(&self.pool, &mut self.stored)
    }
}
