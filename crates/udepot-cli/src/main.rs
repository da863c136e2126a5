//! The `udepot` command reads and writes keys, and formats, inspects, checks, repairs and backs up
//! stores. Most of it works on a running server too, given `udepot://HOST:PORT` in place of a path.
//!
//! ```sh
//! udepot put udepot://127.0.0.1:7411 k v
//! udepot check app.udepot
//! udepot --help
//! ```
#![forbid(unsafe_code)]

mod arguments;
mod backup;
mod cluster;
mod console;
mod exit;
mod export;
mod files;
mod findings;
mod hints;
mod import;
mod info;
mod inspect;
mod keys;
mod line;
mod listing;
mod output;
mod plugins;
mod pools;
mod probe;
mod remote;
mod shards;
mod store;
mod top;
mod transact;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{CommandFactory, Parser};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use arguments::{Arguments, Command};
use console::Console;
use exit::Status;
use hints::explain;

fn main() -> ExitCode {
    let Arguments { json, command } = Arguments::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args_os().any(|word| word == "--json") {
            Console::new(true).fail(&anyhow!("{}", error.render()), Status::Usage);
            std::process::exit(Status::Usage as i32);
        }
        error.exit()
    });
    start_log();
    let console = Console::new(json);
    let status = run(command, &console).map_err(explain).unwrap_or_else(|error| {
        let status = Status::of(&error);
        console.fail(&error, status);
        status
    });
    ExitCode::from(status as u8)
}

/// Sends the store's log to standard error: its errors, or what `RUST_LOG` asks for.
fn start_log() {
    let asked = std::env::var("RUST_LOG").ok().and_then(|text| text.parse().ok());
    let filter = asked.unwrap_or_else(|| Targets::new().with_default(LevelFilter::ERROR));
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(false);
    tracing_subscriber::registry().with(filter).with(lines.log_internal_errors(false)).init();
}

fn run(command: Command, console: &Console) -> Result<Status> {
    match command {
        Command::Format { path, shape, mode, force } => {
            info::format(&path, &shape, mode.into(), force, console)
        }
        Command::Convert { store, mode } => info::convert(&store, mode.into(), console),
        Command::Info { store, probe: true } => probe::show(&store, console),
        Command::Info { store, .. } => info::show(&store, console),
        Command::Grow { store, size: Some(size), add, .. } if add.is_empty() => {
            info::grow(&store, size, console)
        }
        Command::Grow { store, size, add, format_device } => {
            info::add(&store, &add, size, format_device, console)
        }
        Command::Get(get) => keys::get(&get, console),
        Command::Put(put) => keys::put(&put, console),
        Command::Increment { key, amount } => keys::increment(&key, amount, console),
        Command::Transact(transact) => transact::run(&transact, console),
        Command::Delete(delete) if delete.prefix.is_some() => {
            listing::delete_prefix(&delete, console)
        }
        Command::Delete(delete) => keys::delete(&delete, console),
        Command::List(list) => listing::list(&list, console),
        Command::Pool(command) => pools::run(&command, console),
        Command::Invoke(invoke) => plugins::invoke(&invoke, console),
        Command::Plugin(command) => plugins::run(&command, console),
        Command::Check { store } => inspect::check(&store, console),
        Command::Repair { path, damaged_data, damaged_io, new } => {
            inspect::repair(&path, &damaged_data, damaged_io.unwrap_or(new.shape.io), &new, console)
        }
        Command::Backup { store, file, force } => backup::take(&store, &file, force, console),
        Command::Verify { file } => backup::verify(&file, console),
        Command::Restore { file, new, erase_first } => {
            backup::restore(&file, &new, erase_first, console)
        }
        Command::Import(import) => import::run(&import, console),
        Command::Export(export) => export::export(&export, console),
        Command::Top(top) => top::run(&top, console),
        Command::Cluster(command) => cluster::run(&command, console),
        Command::Rebalance { from, to } => shards::rebalance(&from, &to, console),
        Command::Placement(command) => shards::run(&command, console),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "udepot", &mut script);
            io::stdout().write_all(&script)?;
            Ok(Status::Done)
        }
    }
}
