//! A server process on a loopback port of the system's choosing.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, kill_process};

pub use rustix::process::Signal;

/// How long anything may take before it counts as hung.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Log lines beyond this many unread ones are dropped, so that logging never blocks the server.
const MAX_UNREAD_LINES: usize = 10_000;

/// A way to run the server, whose process must be the command's own.
pub trait Program {
    /// The command, without the server's flags.
    fn command(&self) -> Command;
}

impl Program for Path {
    fn command(&self) -> Command {
        Command::new(self)
    }
}

/// A program, with flags that it always gets.
pub struct Flagged<'a, P: ?Sized>(pub &'a P, pub &'a [&'a str]);

impl<P: Program + ?Sized> Program for Flagged<'_, P> {
    fn command(&self) -> Command {
        let mut command = self.0.command();
        command.args(self.1);
        command
    }
}

/// A running server. Dropping it kills it.
pub struct Server {
    child: Child,
    lines: Receiver<String>,
    log: String,
}

/// How a server ended.
pub struct Exit {
    /// Its exit status.
    pub status: ExitStatus,
    /// What it wrote to stderr.
    pub log: String,
}

impl Server {
    /// Starts a server on the store at `data`, and waits until it listens.
    pub fn start(program: &(impl Program + ?Sized), data: &Path, flags: &[&str]) -> Result<Self> {
        Self::spawn(program, data, flags)?.listening()
    }

    /// The same for `udepot-memcached`, on a file of `size`.
    pub fn start_memcached(
        program: &(impl Program + ?Sized),
        data: &Path,
        size: &str,
        flags: &[&str],
    ) -> Result<Self> {
        let mut command = program.command();
        command
            .args(["-p", "-1", "-o"])
            .arg(format!("ext_path={}:{size}", data.display()))
            .args(flags);
        Self::launch(command)?.listening()
    }

    /// Waits until it listens.
    pub fn listening(mut self) -> Result<Self> {
        self.await_line(" serving")?;
        Ok(self)
    }

    /// Waits for the next line of the log that has this text.
    pub fn await_line(&mut self, text: &str) -> Result<String> {
        while let Some(line) = self.next_line()? {
            if line.contains(text) {
                return Ok(line);
            }
        }
        bail!(
            "the server ended with {} before it logged {text:?}:\n{}",
            self.child.wait()?,
            self.log
        )
    }

    /// Starts a server and does not wait for it.
    pub fn spawn(program: &(impl Program + ?Sized), data: &Path, flags: &[&str]) -> Result<Self> {
        let mut command = program.command();
        command.arg("--data").arg(data).args(flags);
        if !flags.contains(&"--memcache") {
            command.args(["--memcache", "127.0.0.1:0"]);
        }
        Self::launch(command)
    }

    /// Runs a whole command line, and does not wait.
    pub fn launch(mut command: Command) -> Result<Self> {
        let child = command.env_remove("RUST_LOG").stderr(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot run {command:?}"))?;
        let stderr = BufReader::new(child.stderr.take().expect("it is piped"));
        let (sender, lines) = sync_channel(MAX_UNREAD_LINES);
        thread::spawn(move || {
            stderr.lines().map_while(Result::ok).for_each(|line| drop(sender.try_send(line)));
        });
        Ok(Self { child, lines, log: String::new() })
    }

    /// Where a server from [`start`](Self::start) listens for memcached clients.
    pub fn address(&self) -> SocketAddr {
        self.address_of("memcached")
    }

    /// The first TCP address of `native`, `grpc` or `admin`, once that has been logged.
    pub fn address_of(&self, service: &str) -> SocketAddr {
        let words = format!("listening for {service} clients on ");
        let found = self.log.lines().find_map(|line| line.split_once(&words)?.1.parse().ok());
        found.expect("the server was waited for, and has the listener")
    }

    /// The address of its fabric's port, as a client takes it, if it has one.
    pub fn fabric_address(&self) -> Option<&str> {
        let words = "listening for native clients on ";
        let mut addresses = self.log.lines().filter_map(|line| Some(line.split_once(words)?.1));
        addresses.find(|address| address.starts_with("fabric://"))
    }

    /// What has been read of the log so far.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// Sends a signal, and does not wait.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// A line of the kernel's account of the process, such as `Uid`.
    pub fn status(&self, name: &str) -> Result<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        Ok(value.with_context(|| format!("the process has no {name}"))?.trim().to_owned())
    }

    /// The memory that the process has in RAM.
    pub fn resident_bytes(&self) -> Result<u64> {
        self.status_bytes("VmRSS")
    }

    /// The most that it has had.
    pub fn peak_bytes(&self) -> Result<u64> {
        self.status_bytes("VmHWM")
    }

    fn status_bytes(&self, name: &str) -> Result<u64> {
        Ok(self.status(name)?.trim_end_matches(" kB").parse::<u64>()? << 10)
    }

    /// How many files and sockets the process has open.
    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.id()))?.count())
    }

    /// Sends SIGKILL, and gives the log. Fails if the server had already ended.
    pub fn kill(self) -> Result<String> {
        let exit = self.stop(Signal::KILL)?;
        if exit.status.signal() != Some(Signal::KILL.as_raw()) {
            bail!("the server had ended by itself, with {}:\n{}", exit.status, exit.log);
        }
        Ok(exit.log)
    }

    /// Sends SIGTERM, and gives the log. Fails unless the server stops cleanly.
    pub fn close(self) -> Result<String> {
        let exit = self.stop(Signal::TERM)?;
        exit.check()?;
        Ok(exit.log)
    }

    /// Sends a signal, and waits for the server to end.
    pub fn stop(self, signal: Signal) -> Result<Exit> {
        self.signal(signal)?;
        self.wait()
    }

    /// Waits for the server to end.
    pub fn wait(mut self) -> Result<Exit> {
        while self.next_line()?.is_some() {}
        Ok(Exit { status: self.child.wait()?, log: std::mem::take(&mut self.log) })
    }

    fn next_line(&mut self) -> Result<Option<String>> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => {
                self.log.extend([&line, "\n"]);
                Ok(Some(line))
            }
            Err(RecvTimeoutError::Disconnected) => Ok(None),
            Err(RecvTimeoutError::Timeout) => bail!("the server hangs, after:\n{}", self.log),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if thread::panicking() {
            self.log.extend(self.lines.iter().map(|line| line + "\n"));
            eprintln!("the server's log:\n{}", self.log);
        }
    }
}

impl Exit {
    /// Fails unless the status is 0.
    pub fn check(&self) -> Result<()> {
        anyhow::ensure!(
            self.status.success(),
            "the server ended with {}:\n{}",
            self.status,
            self.log
        );
        Ok(())
    }
}
