//! The `udepot-memcached` command: the server, with memcached's command line.
#![forbid(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;
mod directory;
mod extended;
mod flags;
mod process;
mod settings;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use nix::unistd::Gid;
use tokio::signal::unix::SignalKind;
use tracing::level_filters::LevelFilter;
use udepot_server::Config;

use common::Log;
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
    let level = if flags.verbose < 2 { LevelFilter::INFO } else { LevelFilter::DEBUG };
    common::with_log(level, |log| start(&flags, log))
}

fn start(flags: &Flags, log: &Log) -> ExitCode {
    let fail = |status: ExitCode| {
        move |error: anyhow::Error| {
            log.fail(&format!("udepot-memcached: {error:#}"));
            status
        }
    };
    if flags.daemon && !process::is_daemon() {
        return process::start_daemon().unwrap_or_else(fail(ExitCode::FAILURE));
    }
    // Keys and passwords are read before privileges are dropped.
    let config =
        Extended::parse(&flags.extended).and_then(|extended| settings::config(flags, &extended));
    match config {
        Ok(config) => common::block_on(run(flags, config, log))
            .map_or_else(fail(ExitCode::FAILURE), |()| ExitCode::SUCCESS),
        Err(error) => fail(BAD_USAGE.into())(error),
    }
}

async fn run(flags: &Flags, mut config: Config, log: &Log) -> Result<()> {
    let user = process::user(flags.user.as_deref())?;
    let group = user.map_or(Gid::effective(), |(_, group)| group);
    let parent = config.data.is_empty().then(|| directory::parent(group));
    user.map(process::become_user).transpose()?;
    if let Some(parent) = &parent {
        config.data = vec![directory::private(parent)?.join(settings::file_name(&config))];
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
            log.flush();
            process::detach(flags.verbose > 0);
        }
    };
    Ok(udepot_server::serve_and_announce(config, announce, stop).await?)
}
