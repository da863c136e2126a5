//! A kernel that refuses io_uring, or AIO as well, or the memory for a ring.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::Case;
use super::confine::{Confined, Restriction};
use super::steps::{Life, SMALL, exercise, refused};
use crate::sandbox::Sandbox;
use crate::server::Server;

pub(super) const CASES: &[Case] = &[
    Case::new("seccomp-uring", |sandbox| falls_back(sandbox, Restriction::NoUring, 1)),
    Case::new("seccomp-uring-enter", |sandbox| falls_back(sandbox, Restriction::NoUringEnter, 1)),
    Case::new("seccomp-uring-and-aio", |sandbox| falls_back(sandbox, Restriction::NoUringOrAio, 2)),
    Case::new("memlock-0", |sandbox| limited(sandbox, Restriction::NoLockedMemory, "0")),
    Case::new("memlock-64k", |sandbox| limited(sandbox, Restriction::LittleLockedMemory, "65536")),
];

/// Each back end's flag and its name in the log, best first.
const BACKENDS: [(&str, &str); 3] =
    [("uring", "io_uring"), ("aio", "aio"), ("blocking", "blocking")];

/// Only some kernels count a ring as locked memory, so the server need not fall back.
fn limited(sandbox: &Sandbox, restriction: Restriction, bytes: &str) -> Result<String> {
    let server = Server::start(&Confined(sandbox, restriction), &sandbox.path("probe"), SMALL)?;
    let limits = fs::read_to_string(format!("/proc/{}/limits", server.id()))?;
    let expected = ["Max", "locked", "memory", bytes, bytes, "bytes"];
    let is_limited = limits.lines().any(|line| line.split_whitespace().eq(expected));
    ensure!(is_limited, "the server's limits are:\n{limits}");
    server.close()?;
    falls_back(sandbox, restriction, 0)
}

fn falls_back(sandbox: &Sandbox, restriction: Restriction, least_refused: usize) -> Result<String> {
    let (program, data) = (Confined(sandbox, restriction), sandbox.path("store"));
    let lives = exercise(&program, &data)?;
    let counts = lives.iter().map(count_refused).collect::<Result<Vec<_>>>()?;
    let count = counts.into_iter().min().expect("the server ran");
    ensure!(count >= least_refused, "the server says that it runs on {}", BACKENDS[count].1);

    let mut measured = format!("serves on {}; warnings: {count}", BACKENDS[count].1);
    for (flag, name) in &BACKENDS[..count] {
        let flags = ["--io", flag, "--threads", "8"];
        let said = refused(&program, &data, &flags, &format!("{name} is unavailable"))?;
        measured += &format!("; --io {flag}: {said}");
    }
    Ok(measured)
}

/// How many back ends the server passed over. It must have warned once of each, and of no more.
fn count_refused(Life { backend, warnings, .. }: &Life) -> Result<usize> {
    let count = BACKENDS.iter().position(|(_, name)| name == backend);
    let count = count.with_context(|| format!("the back end {backend} is unknown"))?;
    let tells = |(warning, pair): (&String, &[(&str, &str)])| {
        warning.contains(&format!("{} is unavailable", pair[0].1))
            && warning.contains(&format!("falling back to {}", pair[1].1))
    };
    ensure!(
        warnings.len() == count && warnings.iter().zip(BACKENDS.windows(2)).all(tells),
        "on {backend}, the server's warnings are {warnings:#?}"
    );
    Ok(count)
}
