//! A scratch directory with a copy of the server in it, which runs as an unprivileged user.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::server::Program;
use crate::workspace;

/// The user and the group that root's servers run as.
pub(crate) const NOBODY: u32 = 65534;

/// Which server is tested, and where.
#[derive(clap::Args)]
pub struct Site {
    /// The server's binary [default: a fresh release build]
    #[arg(long, value_name = "PATH")]
    server: Option<PathBuf>,
    /// A directory on a disk, which every user can reach, for the stores
    #[arg(long, value_name = "PATH", default_value = "/var/tmp")]
    dir: PathBuf,
}

impl Site {
    /// Runs a check in a new sandbox. The files that it leaves are kept only if it fails.
    pub fn run(self, check: impl FnOnce(&Sandbox) -> Result<()>) -> Result<()> {
        let original = self.server.map_or_else(workspace::release_server, Ok)?;
        let directory = tempfile::Builder::new().prefix("udepot-").tempdir_in(&self.dir)?;
        let home = directory.path().canonicalize()?;
        let sandbox = Sandbox { binary: home.join("udepot-server"), home: home.join("data") };
        fs::copy(&original, &sandbox.binary)
            .with_context(|| format!("cannot copy {}", original.display()))?;
        for path in [&home, &sandbox.binary] {
            fs::set_permissions(path, Permissions::from_mode(0o755))?;
        }
        fs::create_dir(&sandbox.home)?;
        hand_over(&sandbox.home)?;
        check(&sandbox).with_context(|| format!("the files are in {}", directory.keep().display()))
    }
}

/// The server's binary, and a directory that it can write.
pub struct Sandbox {
    binary: PathBuf,
    home: PathBuf,
}

impl Sandbox {
    /// A name in the directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.join(name)
    }

    /// Runs a check in a directory of its own, which is removed if it passes.
    pub(crate) fn within<T>(
        &self,
        name: &str,
        check: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let inner = Self { binary: self.binary.clone(), home: self.path(name) };
        fs::create_dir(&inner.home)?;
        hand_over(&inner.home)?;
        let passed = check(&inner)?;
        fs::remove_dir_all(&inner.home)?;
        Ok(passed)
    }

    pub(crate) fn binary(&self) -> &Path {
        &self.binary
    }
}

impl Program for Sandbox {
    fn command(&self) -> Command {
        unprivileged(&self.binary)
    }
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The standard library also drops the supplementary groups when root sets a user.
pub(crate) fn unprivileged(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Makes the server's user the owner.
pub(crate) fn hand_over(path: &Path) -> Result<()> {
    if is_root() {
        chown(path, Some(NOBODY), Some(NOBODY))?;
    }
    Ok(())
}
