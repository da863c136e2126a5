//! Steps that several families of cases take.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use super::MIB;
use crate::client::Client;
use crate::kills::workload::Workload;
use crate::server::{Program, Server};

/// A size at which a test soon needs the cleaner and checkpoints.
pub(super) const SMALL_BYTES: u64 = 64 * MIB;
pub(super) const SMALL: &[&str] = &["--size", "64M"];

/// What one run of the server said of itself.
pub(super) struct Life {
    pub(super) backend: String,
    pub(super) direct_io: bool,
    pub(super) warnings: Vec<String>,
}

pub(super) fn start(
    program: &impl Program,
    data: &Path,
    flags: &[&str],
) -> Result<(Server, Client)> {
    let server = Server::start(program, data, flags)?;
    let client = Client::connect(server.address())?;
    Ok((server, client))
}

/// Fills a third of a small store.
pub(super) fn fill(server: &Server) -> Result<Workload> {
    Workload::fill(server, SMALL_BYTES / 3, Rng::new())
}

/// Makes a small store, overwrites more than all of it with eight threads, and kills the server.
/// Then reads every key after the recovery, and again after a clean stop.
pub(super) fn exercise(program: &impl Program, data: &Path) -> Result<Vec<Life>> {
    let flags = [SMALL, &["--threads", "8"]].concat();
    let (mut workload, mut lives) = (None::<Workload>, Vec::new());
    for _ in 0..3 {
        let (server, mut client) = start(program, data, &flags)?;
        let stats = client.stats()?;
        let log = if let Some(workload) = &mut workload {
            workload.verify(&server)?;
            drop(client);
            server.close()?
        } else {
            workload.insert(fill(&server)?).load_and_kill(server, SMALL_BYTES)?
        };
        // The first life warns that it has created the store, in any surroundings.
        let is_expected = |line: &str| lives.is_empty() && line.contains("created a new store");
        let warnings = log.lines().filter(|line| !line.contains(" INFO ") && !is_expected(line));
        let warnings = warnings.map(Into::into).collect();
        lives.push(Life {
            backend: stats["udepot_backend"].clone(),
            direct_io: stats["udepot_direct_io"] == "1",
            warnings,
        });
    }
    Ok(lives)
}

/// Checks that the server exits with status 1 before it listens, naming the store and `reason`.
/// Gives what it said.
pub(super) fn refused(
    program: &impl Program,
    data: &Path,
    flags: &[&str],
    reason: &str,
) -> Result<String> {
    let exit = Server::spawn(program, data, flags)?.wait().context("it was not refused")?;
    let (log, path) = (&exit.log, format!("{data:?}"));
    ensure!(exit.status.code() == Some(1), "the server ended with {}:\n{log}", exit.status);
    ensure!(!log.contains("listening"), "the server listened first:\n{log}");
    let last = log.lines().last().unwrap_or_default();
    ensure!(
        last.contains(reason) && last.contains(&path),
        "{reason:?} or the path is not in:\n{log}"
    );
    Ok(last.trim_start_matches("udepot-server: ").replace(&path, "PATH"))
}
