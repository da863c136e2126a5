//! `list` and `delete --prefix`, which go through many keys. They use the pool's order if it has one.

use std::ffi::OsString;
use std::io::Write;
use std::iter::once;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use udepot_core::{Batch, KeyRange, MAX_BATCH_BYTES};

use crate::arguments::{Delete, List, PoolIn};
use crate::console::{Console, count, printable};
use crate::exit::{Failure, Status, is_not_ordered};
use crate::export::pass_damage;
use crate::line::Line;
use crate::output::Output;
use crate::store::{Handle, Items};

/// A batch takes this many deletes even in a store that pads each record to 4 KiB.
const DELETES_PER_BATCH: usize = 384;
/// An open range keeps what is deleted behind it, so a long one is read in pages of this many keys.
const KEYS_PER_PAGE: u64 = 8192;

/// The keys of `range`, or `None` if the pool has no complete order.
fn ordered_keys(pool: &Handle, range: KeyRange) -> Option<Items<Vec<u8>>> {
    let mut keys = pool.range_keys(range);
    match keys.next() {
        Some(Err(error)) if is_not_ordered(&error) => None,
        Some(first) => Some(Box::new(once(first).chain(keys))),
        None => Some(Box::new(std::iter::empty())),
    }
}

pub(crate) fn list(list: &List, console: &Console) -> Result<Status> {
    let List { pool: PoolIn { store, pool }, prefix, from, to, after, reverse, limit } = list;
    let (pool, prefix) = (store.read()?.pool(pool)?, prefix.as_bytes());
    let bytes = |key: &Option<OsString>| key.as_ref().map(|key| key.as_bytes().to_vec());
    let mut range = KeyRange::prefix(prefix);
    (range.is_reversed, range.limit) = (*reverse, *limit);
    range = bytes(from).into_iter().fold(range, KeyRange::at_least);
    range = bytes(to).into_iter().fold(range, KeyRange::below);
    range = bytes(after).into_iter().fold(range, KeyRange::after);
    let needs_order = *reverse || [from, to, after].iter().any(|key| key.is_some());
    // Callers rely on an ordered pool's order, so one that is still being built is an error.
    let keys = if needs_order || pool.pool_info()?.is_ordered {
        pool.range_keys(range)
    } else {
        pool.keys(prefix)
    };
    let (mut output, mut status) = (Output::standard(console)?, Status::Done);
    let keys = keys.filter_map(|key| pass_damage(key, &mut status, console).transpose());
    for key in keys.take(limit.map_or(usize::MAX, |limit| limit as usize)) {
        if console.json {
            Line::of_key("", &key?).write(&mut output)?;
        } else {
            writeln!(output, "{}", printable(&key?))?;
        }
    }
    output.finish().map(|()| status)
}

/// Deletes keys in batches, and counts them.
struct Deleter {
    pool: Handle,
    batch: Batch,
    deleted: u64,
}

impl Deleter {
    fn delete(&mut self, key: &[u8]) -> Result<()> {
        self.batch.delete(key);
        let is_full = self.batch.operations().len() == DELETES_PER_BATCH
            || self.batch.bytes() > MAX_BATCH_BYTES / 8;
        if is_full { self.apply() } else { Ok(()) }
    }

    fn apply(&mut self) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        if !batch.operations().is_empty() {
            self.deleted += self.pool.apply(&batch)?.len() as u64;
        }
        Ok(())
    }

    fn delete_all(&mut self, prefix: &[u8], status: &mut Status, console: &Console) -> Result<()> {
        let mut page = KeyRange::prefix(prefix).limit(KEYS_PER_PAGE);
        while let Some(keys) = ordered_keys(&self.pool, page.clone()) {
            let mut last = None;
            for key in keys {
                self.delete(last.insert(key?))?;
            }
            let Some(last) = last else { return self.apply() };
            page = page.after(last);
        }
        for key in self.pool.keys(prefix) {
            pass_damage(key, status, console)?.iter().try_for_each(|key| self.delete(key))?;
        }
        self.apply()
    }
}

pub(crate) fn delete_prefix(delete: &Delete, console: &Console) -> Result<Status> {
    let (PoolIn { store, pool }, prefix) = (&delete.pool, delete.bytes()?);
    // A shell variable that is unset must not cost every key.
    let refusal = "the prefix is empty: `udepot pool clear` removes every key";
    ensure!(!prefix.is_empty(), Failure(Status::Usage, refusal.into()));
    let mut status = Status::Done;
    let deleted = store.change(|store| {
        let mut deleter = Deleter { pool: store.pool(pool)?, batch: Batch::new(), deleted: 0 };
        let result = deleter.delete_all(&prefix, &mut status, console);
        result
            .with_context(|| format!("stopped after deleting {}", count(deleter.deleted, "key")))?;
        Ok(deleter.deleted)
    })?;
    console.say(json!({ "deleted": deleted }), format!("Deleted {}.", count(deleted, "key")))?;
    Ok(status)
}
