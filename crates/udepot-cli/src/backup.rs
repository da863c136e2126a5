//! `backup` and `restore`.

use std::fs::Metadata;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::HumanBytes;
use serde_json::json;

use crate::arguments::{NewStore, StoreAt};
use crate::console::{BYTES, Console, count, progress};
use crate::exit::{Failure, Status};
use crate::files::input;
use crate::output::Output;

pub(crate) fn take(at: &StoreAt, file: &Path, force: bool, console: &Console) -> Result<Status> {
    let store = at.read()?;
    let mut output = Output::create(file, force, at, console)?;
    if output.is_terminal() {
        return Err(Failure(
            Status::Usage,
            "a backup is binary: send it to a file or a pipe".into(),
        )
        .into());
    }
    let bar =
        progress("Backing up", Some(store.pools()?.iter().map(|pool| pool.bytes).sum()), BYTES);
    for frame in store.backup() {
        let frame = frame.map_err(|error| match Status::of(&error) {
            Status::Damaged => {
                error.context("the backup is not whole (`udepot check` lists the damage)")
            }
            _ => error.context("the backup was not made"),
        })?;
        output.write_all(&frame)?;
        bar.inc(frame.len() as u64);
    }
    output.finish()?;
    let bytes = bar.position();
    drop(bar);
    console.say(
        json!({ "backup_bytes": bytes }),
        format_args!("Wrote a backup of {}.", HumanBytes(bytes)),
    )?;
    Ok(Status::Done)
}

pub(crate) fn restore(file: &Path, new: &NewStore, console: &Console) -> Result<Status> {
    let (source, bar) = input(file, "Restoring")?;
    let summary = new.create(|builder| builder.restore(source))?;
    drop(bar);
    let (keys, bytes) = (count(summary.keys, "key"), HumanBytes(summary.bytes));
    let length =
        |path: &PathBuf| path.metadata().ok().filter(Metadata::is_file).map(|file| file.len());
    let size: Option<u64> = new.shape.data.iter().chain([&new.target]).map(length).sum();
    let object = json!({ "keys": summary.keys, "bytes": summary.bytes, "capacity_bytes": size });
    let size = size.map_or(String::new(), |size| format!(", of {}", HumanBytes(size)));
    console.say(object, format_args!("Restored {keys} ({bytes}) into {:?}{size}.", new.target))?;
    Ok(Status::Done)
}
