//! `import`. Lines are stored in order, in batches, so what was stored is always all up to a line.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;
use serde_json::json;
use udepot_core::{
    Batch, BlockingStore, Durability, Error, Expiry, MAX_BATCH_BYTES, MAX_KEY_BYTES,
    MAX_VALUE_BYTES, PoolOptions, PutOptions, Writer,
};

use super::Line;
use crate::arguments::PoolIn;
use crate::console::{Console, count, printable};
use crate::exit::Status;
use crate::files::{BUFFER_BYTES, input};

const MAX_LINE_BYTES: u64 = 128 << 20;
/// A batch that has less than this takes any further entry of less than this.
const BATCH_BYTES: usize = MAX_BATCH_BYTES / 4;

/// A line that makes sense.
struct Entry {
    pool: Option<String>,
    key: Vec<u8>,
    value: Vec<u8>,
    options: PutOptions,
    offset: u64,
    total_bytes: u64,
    has_expired: bool,
}

/// A value whose parts are coming in.
struct Unfinished {
    writer: Writer<BlockingStore>,
    first_line: u64,
    /// As the next part must have them.
    place: (Vec<u8>, u64, u64),
}

struct Import<'a> {
    pool: BlockingStore,
    name: String,
    /// For lines that name none.
    usual: &'a str,
    batch: Batch,
    unfinished: Option<Unfinished>,
    line: u64,
    /// The first line that is in the batch, and how many that has that have expired.
    batch_line: u64,
    batch_expired: u64,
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
    // Nothing is reported as stored until closing has made it durable.
    let store = store.builder().durability(Durability::Buffer).open()?.blocking();
    let (name, batch, unfinished, [line, batch_line, batch_expired, stored, expired, skipped]) =
        Default::default();
    let mut import = Import {
        pool: store.clone(),
        name,
        usual,
        batch,
        unfinished,
        line,
        batch_line,
        batch_expired,
        stored,
        expired,
        skipped,
        console,
        bar,
    };
    let result = import.run(&mut BufReader::with_capacity(BUFFER_BYTES, source));
    let stopped_at = result.is_err().then(|| import.first_unstored());
    let Import { stored, expired, skipped, bar, unfinished, .. } = import;
    drop((bar, unfinished));
    store.close().context("it is not known how much was stored")?;

    let mut text = format!("Stored {}.", count(stored, "key"));
    text.extend((expired > 0).then(|| format!(" {expired} of them had expired, and are absent.")));
    text.extend((skipped > 0).then(|| format!(" Skipped {}.", count(skipped, "bad line"))));
    text.extend(stopped_at.map(|line| format!(" Nothing from line {line} on was stored.")));
    console.say(json!({ "stored": stored, "expired": expired, "skipped": skipped, "stopped_at_line": stopped_at }), text)?;
    result.map(|()| if skipped > 0 { Status::Partial } else { Status::Done })
}

fn decode(name: &str, text: Option<String>, base64: Option<String>) -> Result<Vec<u8>, String> {
    match (text, base64) {
        (Some(text), None) => Ok(text.into_bytes()),
        (None, Some(text)) => BASE64_STANDARD
            .decode(text)
            .map_err(|error| format!("`{name}_base64` is not base64: {error}")),
        (None, None) => Err(format!("it has neither `{name}` nor `{name}_base64`")),
        (Some(_), Some(_)) => Err(format!("it has both `{name}` and `{name}_base64`")),
    }
}

fn parse(text: &[u8]) -> Result<Entry, String> {
    if !text.starts_with(b"{") {
        return Err("it is not a JSON object: each line must be one".into());
    }
    // The parser knows only this line, and would call it the first.
    let line: Line = serde_json::from_slice(text)
        .map_err(|error| error.to_string().replace(" at line 1 column", " at column"))?;
    let (key, value) = (
        decode("key", line.key, line.key_base64)?,
        decode("value", line.value, line.value_base64)?,
    );
    if key.len() > MAX_KEY_BYTES {
        return Err(format!("the key has {} bytes, and the limit is {MAX_KEY_BYTES}", key.len()));
    }
    let (offset, total_bytes) =
        (line.offset.unwrap_or(0), line.total_bytes.unwrap_or(value.len() as u64));
    if total_bytes > MAX_VALUE_BYTES || offset.saturating_add(value.len() as u64) > total_bytes {
        return Err(format!(
            "the part must end within `total_bytes`, which is at most {MAX_VALUE_BYTES}"
        ));
    }
    let expiry = line.expires_ms.map(|ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms));
    let options = PutOptions::new()
        .flags(line.flags.unwrap_or(0))
        .expiry(expiry.map_or(Expiry::Never, Expiry::At));
    let has_expired = expiry.is_some_and(|expiry| expiry <= SystemTime::now());
    Ok(Entry { pool: line.pool, key, value, options, offset, total_bytes, has_expired })
}

impl Import<'_> {
    fn run(&mut self, source: &mut impl BufRead) -> Result<()> {
        let mut text = Vec::new();
        loop {
            text.clear();
            self.line += 1;
            if source.take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut text)? == 0 {
                self.abandon();
                return self.apply();
            }
            if text.len() as u64 > MAX_LINE_BYTES && !text.ends_with(b"\n") {
                source.skip_until(b'\n')?;
                self.skip(
                    self.line,
                    &format!(
                        "it is longer than {MAX_LINE_BYTES} bytes: give a longer value in parts"
                    ),
                );
            } else if !text.trim_ascii().is_empty() {
                match parse(text.trim_ascii()) {
                    Ok(entry) => self.take(entry)?,
                    Err(cause) => self.skip(self.line, &cause),
                }
            }
        }
    }

    fn first_unstored(&self) -> u64 {
        let unfinished = self.unfinished.as_ref().map_or(self.line, |value| value.first_line);
        if self.batch.is_empty() { unfinished } else { self.batch_line }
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
        if offset > 0 && self.unfinished.is_none() {
            self.skip(
                self.line,
                &format!("the part before this one, which ends at byte {offset}, is missing"),
            );
            return Ok(());
        }
        let is_small = value.len() as u64 == total_bytes && value.len() < BATCH_BYTES;
        if name != self.name || !is_small || self.batch.bytes() >= BATCH_BYTES {
            self.apply()?;
        }
        if name != self.name {
            self.pool = match self
                .pool
                .pool(&name)
                .or_else(|_| self.pool.create_pool(&name, PoolOptions::new()))
            {
                Err(error @ Error::InvalidOption { .. }) => {
                    self.skip(self.line, &error.to_string());
                    return Ok(());
                }
                pool => pool?,
            };
            self.name = name;
        }
        if is_small {
            self.batch_line = if self.batch.is_empty() { self.line } else { self.batch_line };
            self.batch_expired += u64::from(has_expired);
            self.batch.put_with(place.0, value, options);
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
        unfinished.writer.append(&value)?;
        unfinished.place.1 += value.len() as u64;
        if let Some(whole) = self.unfinished.take_if(|value| value.place.1 == total_bytes) {
            whole.writer.finish().inspect_err(|_| self.line = whole.first_line)?;
            self.stored += 1;
            self.expired += u64::from(has_expired);
        }
        Ok(())
    }

    fn apply(&mut self) -> Result<()> {
        self.pool.apply(&self.batch)?;
        self.stored += std::mem::take(&mut self.batch).len() as u64;
        self.expired += std::mem::take(&mut self.batch_expired);
        Ok(())
    }
}
