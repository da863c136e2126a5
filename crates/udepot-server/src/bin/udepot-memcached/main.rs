//! The `udepot-memcached` command: the server, with memcached's command line.
#![forbid(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;
mod extended;
mod flags;
mod process;
mod settings;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::SignalKind;
use tracing::level_filters::LevelFilter;
use udepot_server::Config;

use extended::Extended;
use flags::Flags;
use process::PidFile;

/// `EX_USAGE`, as memcached gives.
const BAD_USAGE: u8 = 64;

fn main() -> ExitCode {
    let flags = match Flags::try_parse() {
        Ok(flags) => flags,
        Err(error) => {
            _ = error.print();
            return ExitCode::from(if error.use_stderr() { BAD_USAGE } else { 0 });
        }
    };
    common::start_logging(if flags.verbose < 2 { LevelFilter::INFO } else { LevelFilter::DEBUG });
    let fail = |status: ExitCode| {
        move |error: anyhow::Error| {
            eprintln!("udepot-memcached: {error:#}");
            status
        }
    };
    if flags.daemon && !process::is_daemon() {
        return process::start_daemon().unwrap_or_else(fail(ExitCode::FAILURE));
    }
    // Keys and passwords are read before privileges are dropped.
    let config =
        Extended::parse(&flags.extended).and_then(|extended| settings::config(&flags, &extended));
    match config {
        Ok(config) => {
            run(&flags, config).map_or_else(fail(ExitCode::FAILURE), |()| ExitCode::SUCCESS)
        }
        Err(error) => fail(BAD_USAGE.into())(error),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run(flags: &Flags, mut config: Config) -> Result<()> {
    process::become_user(flags.user.as_deref())?;
    if config.data.is_empty() {
        config.data = vec![process::private_directory()?.join(settings::file_name(&config))];
    }
    config.data.iter().for_each(|path| tracing::info!("the items are kept in {path:?}"));
    let stop = common::any_signal(&[
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::user_defined1(),
    ])?;
    common::reload_on_hangup(&config)?;
    let mut pid_file = None;
    let announce = |_| {
        pid_file = flags.pidfile.as_deref().and_then(PidFile::write);
        if flags.daemon {
            process::detach(flags.verbose > 0);
        }
    };
    Ok(udepot_server::serve_and_announce(config, announce, stop).await?)
}
