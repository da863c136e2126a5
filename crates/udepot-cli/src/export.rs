//! `export`.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::Result;
use indicatif::ProgressBar;
use serde_json::json;

use crate::arguments::Export;
use crate::console::{Console, count, printable, progress};
use crate::exit::{Failure, Status, is_device_failure};
use crate::files::BUFFER_BYTES;
use crate::line::Line;
use crate::output::Output;
use crate::store::{Entry, Handle, Snapshot};

/// How many bytes of lines are sorted by pool at a time.
const SORTED_BYTES: usize = 16 << 20;
/// A server keeps a sharded store's placement in these pools, and would refuse to import them.
const SERVERS_POOLS: [&str; 2] = ["udepot.placement", "udepot.adopted"];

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
    let (snapshot, mut status) = (store.snapshot()?, Status::Done);
    let mut writer = Writer {
        store: &store,
        snapshot: &snapshot,
        names_pools: export.pool.is_none(),
        sorted: BTreeMap::new(),
        sorted_bytes: 0,
    };
    for item in snapshot.entries(export.pool.as_deref(), export.prefix.as_bytes())? {
        if export.pool.is_none()
            && matches!(&item, Ok((pool, _)) if SERVERS_POOLS.contains(&&**pool))
        {
            continue;
        }
        let written = item.and_then(|(pool, entry)| writer.write(pool, entry, &mut output));
        bar.inc(pass_damage(written, &mut status, console)?.unwrap_or(0));
    }
    writer.flush(&mut output)?;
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

/// Writes the entries of a snapshot. One pass meets the pools mixed, and an import is faster with long
/// runs of one pool, so lines are sorted by pool a portion at a time.
struct Writer<'a> {
    store: &'a Handle,
    snapshot: &'a Snapshot,
    names_pools: bool,
    sorted: BTreeMap<Arc<str>, Vec<u8>>,
    sorted_bytes: usize,
}

impl Writer<'_> {
    /// Takes one entry, and returns the number of keys written: zero if a cache has just evicted it.
    fn write(&mut self, pool: Arc<str>, (key, value): Entry, output: &mut Output) -> Result<u64> {
        let line = Line::of_key(if self.names_pools { &pool } else { "" }, &key);
        let Some((label, value)) = value else {
            return self
                .write_large(&pool, &key, line, output)
                .map_err(|error| self.explain(&pool, &key, error));
        };
        let lines = self.sorted.entry(pool).or_default();
        let before = lines.len();
        line.with_value(&value, label).write(lines)?;
        self.sorted_bytes += lines.len() - before;
        if self.sorted_bytes >= if self.sorted.len() > 1 { SORTED_BYTES } else { BUFFER_BYTES } {
            self.flush(output)?;
        }
        Ok(1)
    }

    fn flush(&mut self, output: &mut Output) -> Result<()> {
        self.sorted_bytes = 0;
        Ok(self
            .sorted
            .values_mut()
            .try_for_each(|lines| output.write_all(&std::mem::take(lines)))?)
    }

    fn write_large(&self, pool: &str, key: &[u8], line: Line, output: &mut Output) -> Result<u64> {
        let Some(reader) = self.snapshot.reader(pool, key)? else { return Ok(0) };
        line.write_value(&reader, 0..reader.len(), output).map(|()| 1)
    }

    /// Names the key, if the failure to read its value is damage.
    fn explain(&self, pool: &str, key: &[u8], error: anyhow::Error) -> anyhow::Error {
        let is_bad_sector = || self.store.pool(pool).is_ok_and(|pool| is_bad_sector(&pool, &error));
        if Status::of(&error) != Status::Damaged && !is_bad_sector() {
            return error;
        }
        let text = format!("the value of \"{}\" is unreadable: {error:#}", printable(key));
        Failure(Status::Damaged, text).into()
    }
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
