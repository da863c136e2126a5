//! `backup`, `verify` and `restore`.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bytes::{Buf, Bytes};
use indicatif::{HumanBytes, ProgressBar, ProgressBarIter};
use serde_json::json;
use udepot_core::{Summary, verify_backup};

use crate::arguments::{NewStore, StoreAt};
use crate::console::{BYTES, Console, count, progress};
use crate::exit::{Failure, Status};
use crate::files::{BACKUP, BACKUP_MAGIC, STANDARD, STORE, input, kind_at, kind_of};
use crate::findings::{Listener, evictions, losses};
use crate::output::Output;
use crate::store::Items;

/// Writes a backup out while it is being verified, which also finds what it lacks.
struct Tee<'a> {
    frames: Items<Bytes>,
    output: &'a mut Output,
    unread: Bytes,
    /// What has ended the frames early.
    failure: Option<anyhow::Error>,
}

impl Tee<'_> {
    fn next_frame(&mut self) -> Result<Bytes> {
        let frame = self.frames.next().transpose()?.unwrap_or_default();
        self.output.write_all(&frame)?;
        Ok(frame)
    }
}

impl Read for Tee<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && self.failure.is_none() {
            match self.next_frame() {
                Ok(frame) => self.unread = frame,
                Err(error) => self.failure = Some(error),
            }
        }
        (&mut self.unread).reader().read(into)
    }
}

fn status_of(summary: &Summary) -> Status {
    if summary.lost + summary.gaps == 0 { Status::Done } else { Status::Partial }
}

/// A sentence on what a backup lacks, if anything.
fn lack(summary: &Summary) -> String {
    match status_of(summary) {
        Status::Done => String::new(),
        _ => format!(" Missing, since the store was damaged: {}.", losses(summary)),
    }
}

pub(crate) fn take(at: &StoreAt, file: &Path, force: bool, console: &Console) -> Result<Status> {
    let store = at.read_for_copy()?;
    let mut output = Output::create(file, force, at, console)?;
    if output.is_terminal() {
        bail!(Failure(Status::Usage, "a backup is binary: send it to a file or a pipe".into()));
    }
    let bar =
        progress("Backing up", Some(store.pools()?.iter().map(|pool| pool.bytes).sum()), BYTES);
    let mut listener = Listener::new(bar.clone(), false, console);
    let mut tee =
        Tee { frames: store.backup(), output: &mut output, unread: Bytes::new(), failure: None };
    let verified = verify_backup(bar.wrap_read(&mut tee), |event| listener.hear(event));
    // A store reports its damage after the end of a backup that is complete otherwise.
    let summary = match (verified, tee.failure) {
        (Ok(summary), _) => summary,
        (Err(error), failure) => {
            return Err(failure.unwrap_or(error.into()).context("the backup was not made"));
        }
    };
    let (status, bytes) = (status_of(&summary), bar.position());
    let kept = if status == Status::Done { String::new() } else { output.keep_earlier()? };
    if output.is_drive()? {
        // This tells a restore that what follows on the drive is no part of the backup.
        output.write_all(&[0; 8])?;
    }
    output.finish()?;
    let text = format!("Wrote a backup of {}.{}{kept}", HumanBytes(bytes), lack(&summary));
    listener.conclude(&summary, json!({ "backup_bytes": bytes }), &text)?;
    Ok(status)
}

/// Refuses a file that is plainly something else. One that starts nearly right is a damaged backup.
fn open(
    file: &Path,
    doing: &'static str,
) -> Result<(BufReader<ProgressBarIter<File>>, ProgressBar)> {
    let (source, bar) = input(file, doing)?;
    let mut source = BufReader::new(source);
    let start = source.fill_buf()?;
    let wrong_bytes = start.iter().zip(BACKUP_MAGIC).filter(|(found, due)| found != due).count();
    let what = match kind_of(start) {
        Some(STORE) => format!("{STORE}, not a backup"),
        Some(kind) if kind != BACKUP => format!("{kind}: decompress it, and give - for the pipe"),
        None if wrong_bytes > 1 => format!("not {BACKUP}"),
        _ => return Ok((source, bar)),
    };
    let name = if file == Path::new(STANDARD) { "the input".into() } else { format!("{file:?}") };
    bail!(Failure(Status::Usage, format!("{name} is {what}")))
}

pub(crate) fn verify(file: &Path, console: &Console) -> Result<Status> {
    let (source, bar) = open(file, "Verifying").map_err(|error| match kind_at(file) {
        Some(STORE) => with_hint(&error, "`udepot check` verifies a store"),
        _ => error,
    })?;
    let mut listener = Listener::new(bar, false, console);
    let summary = verify_backup(source, |event| listener.hear(event))?;
    let (keys, bytes) = (count(summary.keys, "key"), HumanBytes(summary.bytes));
    let text = format!("The backup is whole: {keys} ({bytes}).{}", lack(&summary));
    listener.conclude(&summary, json!({}), &text)?;
    Ok(status_of(&summary))
}

fn with_hint(error: &anyhow::Error, hint: &str) -> anyhow::Error {
    Failure(Status::Usage, format!("{error:#}; {hint}")).into()
}

pub(crate) fn restore(
    file: &Path,
    new: &NewStore,
    erase_first: bool,
    console: &Console,
) -> Result<Status> {
    let (mut source, bar) = open(file, "Restoring").map_err(|error| {
        match kind_at(file) == Some(STORE) || kind_at(&new.target) == Some(BACKUP) {
            true => with_hint(&error, "are the arguments swapped? It is `restore BACKUP STORE`"),
            false => error,
        }
    })?;
    let is_seekable = source.stream_position().is_ok();
    let summary = new.create(|builder| match is_seekable {
        true => builder.restore_seekable(source),
        false if erase_first => builder.restore_erasing(source),
        false => builder.restore(source),
    })?;
    drop(bar);
    let Summary { keys, bytes, lost, gaps, evicted, .. } = summary;
    let length =
        |path: &PathBuf| path.metadata().ok().filter(Metadata::is_file).map(|file| file.len());
    let size: Option<u64> = new.shape.data.iter().chain([&new.target]).map(length).sum();
    let object = json!({
        "keys": keys,
        "bytes": bytes,
        "capacity_bytes": size,
        "lost": lost,
        "gaps": gaps,
        "evicted": evicted,
    });
    let size = size.map_or(String::new(), |size| format!(", of {}", HumanBytes(size)));
    let (keys, bytes, target) = (count(keys, "key"), HumanBytes(bytes), &new.target);
    let mut text = format!("Restored {keys} ({bytes}) into {target:?}{size}.");
    text.extend([evictions(&summary), lack(&summary)]);
    text.extend((lost > 0).then_some(" `udepot verify` names the keys."));
    console.say(object, text)?;
    Ok(status_of(&summary))
}
