//! Noticing that another program has removed, replaced or overwritten a file of the open store.
//!
//! Writes to a file that was removed or replaced still succeed, but no later opening will find
//! them. A file lock does not prevent that, so each tick compares the path with the file that was
//! opened.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use udepot_io::Driver;

use super::Signals;
use super::superblock::SuperblockWriter;
use crate::engine::Engine;
use crate::recover::{Anchor, read_superblock};
use crate::volume::Array;
use crate::{Error, Result};

const REMOVED: &str = "was removed or renamed while the store was open: move it back, or take a \
                       backup before the store closes";
const REPLACED: &str = "was replaced by another file while the store was open: take a backup \
                        before the store closes";
const TRUNCATED: &str = "was truncated by another program while the store was open";
const OVERWRITTEN: &str = "was overwritten by another program while the store was open";

/// The store's regular files. A drive that goes away fails its writes by itself.
#[derive(Default)]
pub(crate) struct FileWatch(Vec<Watched>);

struct Watched {
    drive: usize,
    /// The path is absolute, since the process may change its directory.
    path: PathBuf,
    inode: (u64, u64),
    /// The file's modification time when its superblock was last verified.
    modified: Option<SystemTime>,
}

fn inode(status: &Metadata) -> (u64, u64) {
    (status.dev(), status.ino())
}

fn is_gone(error: &io::Error) -> bool {
    use ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
    matches!(error.kind(), NotFound | NotADirectory | StaleNetworkFileHandle)
}

impl FileWatch {
    /// Watches a drive of `array` that has just been opened.
    pub(crate) fn add(&mut self, array: &Array, drive: usize) -> Result<()> {
        let given = &array.drives[drive].path;
        let failed = |cause| Error::io(given, "open", cause);
        let path = std::path::absolute(given).map_err(failed)?;
        let inode = inode(&fs::metadata(&path).map_err(failed)?);
        self.0.push(Watched { drive, path, inode, modified: None });
        Ok(())
    }

    /// Checks the files at each tick, and a last time when the cleaner has stopped.
    pub(super) async fn run(
        &mut self,
        (engine, driver): (&Engine, &Driver),
        superblock: &SuperblockWriter<'_>,
        signals: &Signals,
    ) -> Result<()> {
        let (mut ticks, mut is_over) = (0, self.0.is_empty());
        while !is_over {
            let is_due = |now| now != ticks || signals.has_stopped.get();
            ticks = engine.log().until(|log| Some(log.ticks()).filter(|&now| is_due(now))).await;
            is_over = signals.has_stopped.get();
            let mut lost = None;
            for file in &mut self.0 {
                lost = lost.or(file.check((&engine.volume.array, driver), superblock).await?);
            }
            match lost {
                // A cache that has refused a delete is out of date, even once its file is back.
                Some(cause) if engine.volume.budget.is_cache() => return Err(cause),
                lost => engine.log().with(|log| log.set_lost_file(lost)),
            }
        }
        Ok(())
    }
}

impl Watched {
    /// Checks the file. Returns the cause if the file is intact but no longer at its path, and
    /// fails if the file was truncated or overwritten.
    async fn check(
        &mut self,
        (array, driver): (&Array, &Driver),
        superblock: &SuperblockWriter<'_>,
    ) -> Result<Option<Error>> {
        let lost = |what| Error::FileLost { path: array.drives[self.drive].path.clone(), what };
        let status = match fs::metadata(&self.path) {
            Ok(status) if inode(&status) == self.inode => status,
            Ok(_) => return Ok(Some(lost(REPLACED))),
            // Other errors say nothing about the file, since the process may have dropped its
            // privileges.
            Err(error) => return Ok(is_gone(&error).then(|| lost(REMOVED))),
        };
        let modified = status.modified().ok();
        let Some(anchor) = superblock.hold().filter(|_| modified != self.modified) else {
            return Ok(None);
        };
        let Anchor { superblock: own, seats, .. } = &*anchor;
        let member = seats.iter().position(|seat| seat.drive == self.drive).expect("it is open");
        // The store may have grown since `status`, so the size is asked for again.
        if array.drives[self.drive].size()? < own.members[member].room.capacity_bytes {
            return Err(lost(TRUNCATED));
        }
        match read_superblock(array, driver, self.drive).await {
            Ok(found) if (found.lineage, found.revision) == (own.lineage, own.revision) => {
                self.modified = modified;
                Ok(None)
            }
            Err(Error::Io { .. }) => Ok(None),
            _ => Err(lost(OVERWRITTEN)),
        }
    }
}
