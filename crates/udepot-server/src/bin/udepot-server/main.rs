//! The `udepot-server` command.
#![forbid(unsafe_code)]

mod flags;
#[path = "../shared/mod.rs"]
mod shared;

use std::process::ExitCode;

use clap::Parser;
use tokio::signal::unix::SignalKind;
use tracing::level_filters::LevelFilter;
use udepot_server::Config;

fn main() -> ExitCode {
    let config = flags::Flags::parse().into();
    shared::start_logging(LevelFilter::INFO);
    match run(config) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("udepot-server: {error}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(config: Config) -> anyhow::Result<()> {
    let stop = shared::any_signal(&[SignalKind::terminate(), SignalKind::interrupt()])?;
    Ok(udepot_server::serve(config, stop).await?)
}
