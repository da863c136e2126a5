//! Filesystems in memory, with and without direct I/O.

use anyhow::{Result, ensure};

use super::Case;
use super::host::Mount;
use super::steps::{Life, SMALL_BYTES, exercise};
use crate::sandbox::Sandbox;

pub(super) const CASES: &[Case] =
    &[Case::privileged("tmpfs", tmpfs), Case::privileged("ramfs", ramfs)];

/// It takes direct I/O from Linux 6.6.
fn tmpfs(sandbox: &Sandbox) -> Result<String> {
    let mount = Mount::tmpfs(sandbox.path("mount"), 2 * SMALL_BYTES)?;
    let lives = exercise(sandbox, &mount.path("store"))?;
    lives.iter().try_for_each(warns_once_without_direct_io)?;
    Ok(describe(&lives[0]))
}

/// It refuses both direct I/O and `fallocate`.
fn ramfs(sandbox: &Sandbox) -> Result<String> {
    let mount = Mount::ramfs(sandbox.path("mount"))?;
    let lives = exercise(sandbox, &mount.path("store"))?;
    ensure!(lives.iter().all(|life| !life.direct_io), "the server claims direct I/O");
    lives.iter().try_for_each(warns_once_without_direct_io)?;
    let sparse = mentions(&lives[0], "the file is sparse");
    ensure!(sparse == 1, "the server said {sparse} times that the file is sparse");
    Ok(describe(&lives[0]) + "; says once that the file is sparse")
}

fn mentions(life: &Life, phrase: &str) -> usize {
    life.warnings.iter().filter(|warning| warning.contains(phrase)).count()
}

fn warns_once_without_direct_io(life: &Life) -> Result<()> {
    let is_right = mentions(life, "refuses direct I/O") == usize::from(!life.direct_io);
    ensure!(is_right, "direct I/O is {}, with the warnings {:#?}", life.direct_io, life.warnings);
    Ok(())
}

fn describe(life: &Life) -> String {
    let how =
        if life.direct_io { "with direct I/O" } else { "through the page cache, and says so once" };
    format!("serves on {} {how}", life.backend)
}
