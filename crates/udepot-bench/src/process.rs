//! Other programs: running one to its end, or keeping one as a server.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use procfs::process::Process;
use udepot_load::interrupt;

const START_PATIENCE: Duration = Duration::from_secs(60);
const READY_PATIENCE: Duration = Duration::from_secs(300);

/// The first line that `program` gives for `flag`, or an error that names its Debian package.
pub(crate) fn require(program: &str, flag: &str, package: &str) -> Result<String> {
    match Command::new(program).arg(flag).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{program} is not on the PATH: on Debian, `apt-get install {package}`")
        }
        output => {
            let output = output.with_context(|| format!("cannot start {program}"))?;
            Ok(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or(program).to_owned())
        }
    }
}

/// Runs `command`, and gives its output.
pub(crate) fn execute(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    interrupt::check()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed ({}): {complaint}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The processor time of all children that have ended.
pub(crate) fn children_cpu_seconds() -> Result<f64> {
    let stat = Process::myself()?.stat()?;
    Ok((stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64)
}

pub(crate) fn cpu_seconds(process: &Process) -> Result<f64> {
    let stat = process.stat()?;
    Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

/// The most that the process has had in RAM.
pub(crate) fn peak_bytes(process: &Process) -> Result<u64> {
    Ok(process.status()?.vmhwm.context("the kernel gives no peak size")? << 10)
}

/// A child that is killed when this is dropped.
pub(crate) struct Running(pub(crate) Child);

impl Running {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).spawn();
        Ok(Self(child.with_context(|| format!("cannot start {command:?}"))?))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A server's part of a [`Sample`](udepot_load::Sample).
#[derive(Clone, Copy)]
pub(crate) struct ServerTime {
    pub(crate) cpu_seconds: f64,
    pub(crate) user_share: Option<f64>,
}

/// An address on loopback at which nothing listens.
pub(crate) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// Asks `probe` until it gives something.
pub(crate) fn await_ready<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return Ok(found);
        }
        interrupt::check()?;
        ensure!(start.elapsed() < READY_PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A child that listens on loopback.
pub(crate) struct Server {
    process: Running,
    pub(crate) address: SocketAddr,
}

impl Server {
    /// Starts the command that `command` makes for a free address, and waits until it listens.
    pub(crate) fn start(command: impl FnOnce(SocketAddr) -> Result<Command>) -> Result<Self> {
        let address = free_address()?;
        let (mut command, start) = (command(address)?, Instant::now());
        let mut process = Running::start(&mut command)?;
        while TcpStream::connect(address).is_err() {
            interrupt::check()?;
            if let Some(status) = process.0.try_wait()? {
                bail!("{command:?} ended before it listened ({status})");
            }
            ensure!(start.elapsed() < START_PATIENCE, "{command:?} does not listen");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Self { process, address })
    }

    pub(crate) fn resident_bytes(&self) -> Result<u64> {
        let status = Process::new(self.process.0.id() as i32)?.status()?;
        Ok(status.vmrss.context("the kernel gives no resident size")? << 10)
    }

    pub(crate) fn peak_bytes(&self) -> Result<u64> {
        peak_bytes(&Process::new(self.id() as i32)?)
    }

    /// Has the kernel count the peak from the present size on.
    pub(crate) fn forget_peak(&self) -> Result<()> {
        Ok(std::fs::write(format!("/proc/{}/clear_refs", self.id()), "5")?)
    }

    pub(crate) fn cpu_seconds(&self) -> Result<f64> {
        cpu_seconds(&Process::new(self.id() as i32)?)
    }

    /// Runs `client`, and gives the processor time that the server has taken meanwhile.
    pub(crate) fn time<T>(&self, client: impl FnOnce() -> Result<T>) -> Result<(T, ServerTime)> {
        let process = Process::new(self.id() as i32)?;
        let (before, result, after) = (process.stat()?, client()?, process.stat()?);
        let (user, kernel) =
            ((after.utime - before.utime) as f64, (after.stime - before.stime) as f64);
        let cpu_seconds = (user + kernel) / procfs::ticks_per_second() as f64;
        Ok((
            result,
            ServerTime {
                cpu_seconds,
                user_share: (cpu_seconds > 0.0).then(|| user / (user + kernel)),
            },
        ))
    }

    pub(crate) fn id(&self) -> u32 {
        self.process.0.id()
    }
}
