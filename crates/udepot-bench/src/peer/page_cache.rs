//! Keeps a peer that has no direct I/O from using the machine's memory as its cache.
//!
//! A memory cap would need root. Instead, the peer's files are dropped from the page cache ten
//! times a second, from another core, which leaves it some tens of megabytes.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use rustix::fs::{Advice, fadvise};

use crate::machine::Cores;

const INTERVAL: Duration = Duration::from_millis(100);

/// Runs `body` while the files under `directory` are kept out of the cache.
pub(crate) fn without<T>(
    directory: &Path,
    cores: Cores,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    evict(directory)?;
    let ((stop, stopped), [_, core]) = (mpsc::channel::<()>(), cores.both()?);
    std::thread::scope(|scope| {
        let evictor = scope.spawn(move || -> io::Result<()> {
            udepot_io::pin_to_core(core)?;
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                evict(directory)?;
            }
            Ok(())
        });
        let result = body();
        drop(stop);
        evictor.join().expect("the evictor does not panic")?;
        result
    })
}

fn evict(path: &Path) -> io::Result<()> {
    let result = if path.is_dir() {
        path.read_dir().and_then(|mut entries| entries.try_for_each(|entry| evict(&entry?.path())))
    } else {
        File::open(path).and_then(|file| Ok(fadvise(file, 0, None, Advice::DontNeed)?))
    };
    // The peer may remove a file at any time.
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
