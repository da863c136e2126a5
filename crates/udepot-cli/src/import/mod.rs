//! `import`: from a file of JSON records, CSV or TSV, or from a live memcached.
//!
//! [`text`] finds the file's kind. [`json`] or [`table`] turns each record into an [`entry`], and the
//! [`loader`] stores the entries in order. So what was stored is always everything up to some record.

mod entry;
mod fields;
mod json;
mod loader;
mod memcached;
mod pending;
mod table;
mod text;

use anyhow::{Context, Result};
use serde_json::json;

use self::fields::Fields;
use self::loader::{Counts, Loader};
use self::table::Layout;
use self::text::{Kind, Text};
use crate::arguments::Import;
use crate::console::{Console, count};
use crate::exit::{Status, is_uncertain};
use crate::files::input;

pub(crate) fn run(import: &Import, console: &Console) -> Result<Status> {
    let Import { pool, file, key_field, value_field, header_line, no_quotes, from_memcached } =
        import;
    if let Some(address) = from_memcached {
        return memcached::import(pool, address, console);
    }
    let fields = key_field.as_deref().map(|key| Fields { key, value: value_field.as_deref() });
    let (source, bar) = input(file, "Importing")?;
    let (store, text) = (pool.store.fill()?, Text::open(source)?);
    let mut loader = Loader::new(store.clone(), &pool.pool, console, bar)?;
    let (kind, mut sink) = (text.kind, |lines, entry| loader.accept(lines, entry));
    let layout = Layout { header_line: header_line.map(u64::from), has_quotes: !no_quotes };
    let result = match kind {
        Kind::Table => table::read(text, fields, layout, &mut sink),
        _ => json::read(text, fields, &mut sink),
    };
    let (result, Counts { stored, expired, skipped, stopped_at }) = loader.finish(result);
    store.close().context("it is not known how much was stored")?;
    // An input that was refused before its first record gets its one message, and no summary.
    if stopped_at.is_none() && result.is_err() {
        return result.map(|()| Status::Done);
    }

    let mut text = format!("Stored {}.", count(stored, "key"));
    text.extend((expired > 0).then(|| format!(" Passed over {expired} that had expired.")));
    text.extend((skipped > 0).then(|| format!(" Skipped {}.", count(skipped, "bad line"))));
    // A line tells records apart only if no two can share one.
    let line =
        stopped_at.filter(|_| matches!(kind, Kind::Table | Kind::JsonLines)).map(|at| at.line);
    let record = stopped_at.map(|at| at.record);
    let place = line.map(|line| format!("line {line}"));
    let place = place.or(record.map(|record| format!("record {record}")));
    text.extend(place.map(|place| match result.as_ref().is_err_and(is_uncertain) {
        true => format!(" Some from {place} on may have been stored too."),
        false => format!(" Nothing from {place} on was stored."),
    }));
    let figures = json!({
        "stored": stored, "expired": expired, "skipped": skipped,
        "stopped_at_line": line, "stopped_at_record": record,
    });
    console.say(figures, text)?;
    result.map(|()| if skipped > 0 { Status::Partial } else { Status::Done })
}
