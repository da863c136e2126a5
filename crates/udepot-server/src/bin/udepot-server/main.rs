//! The `udepot-server` command.
#![forbid(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;
mod flags;
mod sources;

use std::process::ExitCode;

use tokio::signal::unix::SignalKind;
use tracing::level_filters::LevelFilter;
use udepot_server::Config;

fn main() -> ExitCode {
    common::start_logging(LevelFilter::INFO);
    match sources::gather().try_into().and_then(run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("udepot-server: {error}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(config: Config) -> anyhow::Result<()> {
    let stop = common::any_signal(&[SignalKind::terminate(), SignalKind::interrupt()])?;
    common::reload_on_hangup(&config)?;
    Ok(udepot_server::serve(config, stop).await?)
}
