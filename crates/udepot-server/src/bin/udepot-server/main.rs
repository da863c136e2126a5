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
    common::with_log(LevelFilter::INFO, |log| {
        let flags = match sources::gather() {
            Ok(flags) => flags,
            Err(error) => {
                log.flush();
                error.exit()
            }
        };
        let creates_only = flags.create_only;
        match flags.try_into().and_then(|config| common::block_on(run(config, creates_only))) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                log.fail(&format!("udepot-server: {error}"));
                ExitCode::FAILURE
            }
        }
    })
}

async fn run(config: Config, creates_only: bool) -> anyhow::Result<()> {
    let stop = common::any_signal(&[SignalKind::terminate(), SignalKind::interrupt()])?;
    common::reload_on_hangup(&config)?;
    // A stop that is due already takes effect once the store is open, before any client is served.
    let stop = async {
        if !creates_only {
            stop.await;
        }
    };
    Ok(udepot_server::serve(config, stop).await?)
}
