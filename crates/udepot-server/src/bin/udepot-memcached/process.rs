//! The process's surroundings: its user, its pid file and going into the background.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid, User};

/// Set for the child that `-d` starts.
const DAEMON_VARIABLE: &str = "UDEPOT_MEMCACHED_DAEMON";

pub(crate) fn is_daemon() -> bool {
    std::env::var_os(DAEMON_VARIABLE).is_some()
}

/// Runs this command again, and waits until that listens or fails. So its errors reach the terminal.
pub(crate) fn start_daemon() -> Result<ExitCode> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).env(DAEMON_VARIABLE, "1");
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start the daemon")?;
    if child.stdout.take().expect("it is piped").read(&mut [0])? > 0 {
        return Ok(ExitCode::SUCCESS);
    }
    Ok(ExitCode::from(child.wait()?.code().unwrap_or(1) as u8))
}

/// Leaves the terminal, and lets the parent end.
pub(crate) fn detach(keeps_logging: bool) {
    let detach = || -> io::Result<()> {
        rustix::process::setsid()?;
        let null = File::options().write(true).open("/dev/null")?;
        if !keeps_logging {
            rustix::stdio::dup2_stderr(&null)?;
        }
        io::stdout().write_all(b"\n")?;
        Ok(rustix::stdio::dup2_stdout(&null)?)
    };
    if let Err(error) = detach() {
        tracing::warn!("cannot go into the background: {error}");
    }
}

/// The user that root is to become. A number that names none is taken as a user's and a group's id.
pub(crate) fn user(name: Option<&str>) -> Result<Option<(Uid, Gid)>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let Some(name) = name else {
        tracing::warn!("this runs as root: give -u");
        return Ok(None);
    };
    let id = name.parse().ok();
    let user = match id {
        Some(id) => User::from_uid(Uid::from_raw(id))?,
        None => User::from_name(name)?,
    };
    let ids = user
        .map(|user| (user.uid, user.gid))
        .or(id.map(|id| (Uid::from_raw(id), Gid::from_raw(id))));
    let (user, group) = ids.with_context(|| format!("there is no user called {name:?}"))?;
    Ok((!user.is_root()).then_some((user, group)))
}

pub(crate) fn become_user((user, group): (Uid, Gid)) -> Result<()> {
    let changed = udepot_io::leave_groups()
        .and_then(|()| Ok(unistd::setgid(group).and_then(|()| unistd::setuid(user))?));
    changed.with_context(|| format!("cannot become the user {user}"))
}

/// It is removed on drop.
pub(crate) struct PidFile<'a>(&'a Path);

impl<'a> PidFile<'a> {
    /// As in memcached, a failure does not stop the server.
    pub(crate) fn write(path: &'a Path) -> Option<Self> {
        let written = fs::write(path, format!("{}\n", std::process::id()));
        written
            .inspect_err(|error| tracing::warn!("cannot write {path:?}: {error}"))
            .ok()
            .map(|()| Self(path))
    }
}

impl Drop for PidFile<'_> {
    fn drop(&mut self) {
        _ = fs::remove_file(self.0);
    }
}
