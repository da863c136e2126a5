//! What the two binaries have in common.

mod address;
mod logging;

use std::io;
use std::process::ExitCode;

use anyhow::Context;
use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use udepot_server::Config;

pub(crate) use address::{Address, address};
pub(crate) use logging::Log;

pub(crate) const MAX_THREADS: u64 = 1024;
pub(crate) const MAX_CONNECTIONS: u64 = 1 << 20;

/// Runs the body of `main` with a log, which has its last lines written afterwards.
pub(crate) fn with_log(level: LevelFilter, main: impl FnOnce(&Log) -> ExitCode) -> ExitCode {
    match Log::start(level) {
        Ok(log) => {
            let status = main(&log);
            log.flush();
            status
        }
        Err(cause) => {
            eprintln!(
                "{}: cannot start a thread for the log: {cause}; raise the limit on processes \
                 (ulimit -u, TasksMax)",
                env!("CARGO_BIN_NAME")
            );
            ExitCode::FAILURE
        }
    }
}

/// Runs a future on this thread. `#[tokio::main]` would panic where this gives an error.
pub(crate) fn block_on(main: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start the runtime; raise the limit on open files")?.block_on(main)
}

/// Handles the signals from now on, and finishes at the first.
pub(crate) fn any_signal(kinds: &[SignalKind]) -> io::Result<impl Future<Output = ()> + use<>> {
    let mut signals = kinds.iter().map(|&kind| signal(kind)).collect::<io::Result<Vec<_>>>()?;
    Ok(async move {
        select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    })
}

/// Has each SIGHUP reload the certificates and the tokens.
pub(crate) fn reload_on_hangup(config: &Config) -> io::Result<()> {
    let (mut hangups, config) = (signal(SignalKind::hangup())?, config.clone());
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            config.reload();
        }
    });
    Ok(())
}

pub(crate) fn size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text.trim())
}

pub(crate) fn value_size(text: &str) -> anyhow::Result<usize> {
    let bytes = size(text)?;
    anyhow::ensure!((1 << 10..=1 << 30).contains(&bytes), "it must be from 1K to 1G");
    Ok(bytes as usize)
}
