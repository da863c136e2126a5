//! A wrapper that takes something away from its process, and then becomes the server.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use rustix::process::{Resource, Rlimit, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::sandbox::{Sandbox, unprivileged};
use crate::server::Program;

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Restriction {
    /// As Docker's default profile.
    NoUring,
    /// A ring can be made, and not used.
    NoUringEnter,
    NoUringOrAio,
    NoLockedMemory,
    /// The default before Linux 5.16. Where rings count against it, it holds only the first few.
    LittleLockedMemory,
}

/// The wrapper's command line.
#[derive(clap::Args)]
pub struct Confine {
    restriction: Restriction,
    binary: PathBuf,
    #[arg(last = true)]
    flags: Vec<OsString>,
}

impl Confine {
    /// Returns only if it fails.
    pub fn exec(self) -> Result<()> {
        use libc::{SYS_io_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_io_uring_setup};
        match self.restriction {
            Restriction::NoUring => {
                refuse(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register])
            }
            Restriction::NoUringEnter => refuse(&[SYS_io_uring_enter]),
            Restriction::NoUringOrAio => refuse(&[SYS_io_uring_setup, SYS_io_setup]),
            Restriction::NoLockedMemory => limit_locked_memory(0),
            Restriction::LittleLockedMemory => limit_locked_memory(64 << 10),
        }?;
        Err(unprivileged(&self.binary).args(self.flags).exec().into())
    }
}

fn refuse(calls: &[i64]) -> Result<()> {
    let filter = SeccompFilter::new(
        calls.iter().map(|&call| (call, Vec::new())).collect(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

fn limit_locked_memory(bytes: u64) -> Result<()> {
    Ok(setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(bytes) })?)
}

/// The sandbox's server, behind the wrapper.
pub(super) struct Confined<'a>(pub(super) &'a Sandbox, pub(super) Restriction);

impl Program for Confined<'_> {
    fn command(&self) -> Command {
        let restriction = self.1.to_possible_value().expect("none is skipped");
        // This name holds even if a build replaces our file meanwhile.
        let mut command = Command::new("/proc/self/exe");
        command.args(["confine", restriction.get_name()]).arg(self.0.binary()).arg("--");
        command
    }
}
