//! What the two binaries have in common.

use std::io::{self, IsTerminal};

use futures_util::future::select_all;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use udepot_server::Config;

pub(crate) const MAX_THREADS: u64 = 1024;
pub(crate) const MAX_CONNECTIONS: u64 = 1 << 20;

/// `RUST_LOG` takes the place of `level`.
pub(crate) fn start_logging(level: LevelFilter) {
    let filter = EnvFilter::builder().with_default_directive(level.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // Reporting that stderr is closed, on stderr, would panic.
        .log_internal_errors(false)
        .init();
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
