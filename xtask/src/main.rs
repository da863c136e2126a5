//! `cargo xtask`.
#![forbid(unsafe_code)]

use std::path::PathBuf;

use clap::Parser;
use xtask::{clients, install, kills, workspace};

/// End-to-end checks of the release build.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Store a tree of files through pymemcache, kill the server, and read them back
    Clients {
        /// The tree [default: the sources in Cargo's registry]
        #[arg(long)]
        tree: Option<PathBuf>,
    },
    /// Overwrite a half-full store ten times over while killing the server at random
    Kills {
        /// How many times to kill it under load
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
        kills: u32,
        /// Fixes the requests and settings, though not the timing [default: random]
        #[arg(long)]
        seed: Option<u64>,
    },
    /// Use the crate and install the server from outside the checkout, by git URL
    Install,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Clients { tree } => clients::run(&workspace::release_server()?, tree),
        Task::Kills { kills, seed } => {
            let seed = seed.unwrap_or_else(|| fastrand::u64(..));
            let plan = kills::Plan { seed, kills, capacity_bytes: 128 << 20, turnovers: 10 };
            kills::run(&workspace::release_server()?, &workspace::target()?, &plan)
        }
        Task::Install => install::run(),
    }
}
