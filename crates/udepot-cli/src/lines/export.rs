//! `export`.

use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use indicatif::ProgressBar;
use serde_json::json;

use super::Line;
use crate::arguments::Export;
use crate::console::{Console, count, printable, progress};
use crate::exit::{Failure, Status, is_device_failure};
use crate::output::Output;
use crate::store::{Entry, Handle};

/// Reports damage, after which a scan goes on, and notes it in `status`.
pub(crate) fn pass_damage<T>(
    item: Result<T>,
    status: &mut Status,
    console: &Console,
) -> Result<Option<T>> {
    match item {
        Err(error) if Status::of(&error) == Status::Damaged => {
            *status = Status::Damaged;
            console.fail(&error, *status);
            Ok(None)
        }
        other => other.map(Some),
    }
}

pub(crate) fn export(export: &Export, console: &Console) -> Result<Status> {
    let store = export.store.read_for_copy()?;
    let pools = match &export.pool {
        Some(name) => vec![store.pool(name)?.pool_info()?],
        None => store.pools()?,
    };
    let mut output = Output::create(&export.file, export.force, &export.store, console)?;
    let bar = match output.is_terminal() {
        true => ProgressBar::hidden(),
        false => progress(
            "Exporting",
            Some(pools.iter().map(|pool| pool.keys).sum()),
            "{human_pos} keys",
        ),
    };
    let mut status = Status::Done;
    for info in pools.iter().filter(|pool| pool.keys > 0) {
        let (pool, name) =
            (store.pool(&info.name)?, if export.pool.is_some() { "" } else { &info.name });
        for entry in pool.entries(export.prefix.as_bytes()) {
            let written = entry.and_then(|entry| write(&pool, name, entry, &mut output));
            bar.inc(pass_damage(written, &mut status, console)?.unwrap_or(0));
        }
    }
    let is_whole = status == Status::Done;
    let kept = if is_whole { String::new() } else { output.keep_earlier()? };
    output.finish()?;
    let keys = bar.position();
    drop(bar);
    let lack = if is_whole { "" } else { " Damaged keys are missing: `udepot check` lists them." };
    let text = format!("Exported {}.{lack}{kept}", count(keys, "key"));
    console.say(json!({ "keys": keys, "whole": is_whole }), text)?;
    Ok(if is_whole { Status::Done } else { Status::Partial })
}

/// Writes one entry, and returns the number of keys written: zero if the key has just expired.
fn write(pool: &Handle, name: &str, (key, value): Entry, output: &mut Output) -> Result<u64> {
    let line = Line::of_key(name, &key);
    if let Some((label, value)) = value {
        line.with_value(&value, label).write(output)?;
        return Ok(1);
    }
    write_large(pool, &key, line, output).map_err(|error| {
        if Status::of(&error) != Status::Damaged && !is_bad_sector(pool, &error) {
            return error;
        }
        let text = format!("the value of \"{}\" is unreadable: {error:#}", printable(&key));
        Failure(Status::Damaged, text).into()
    })
}

fn write_large(pool: &Handle, key: &[u8], line: Line, output: &mut Output) -> Result<u64> {
    let Some(reader) = pool.reader(key)? else { return Ok(0) };
    line.write_value(&reader, 0..reader.len(), output).map(|()| 1)
}

/// Whether a read has failed on a device that still works. A new scan tells the two apart: it
/// reports a bad sector as damage, and ends with another error if the device has gone.
fn is_bad_sector(pool: &Handle, error: &anyhow::Error) -> bool {
    is_device_failure(error)
        && match pool.keys(b"").next() {
            Some(Err(error)) => Status::of(&error) == Status::Damaged,
            Some(Ok(_)) | None => true,
        }
}
