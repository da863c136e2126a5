//! Loads a peer's store, or runs a load on it and prints the sample as JSON. `udepot-bench` runs this.
#![forbid(unsafe_code)]

mod fjall;
mod foyer;
mod transfers;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use udepot_load::{Load, Work};

#[derive(Parser)]
struct Order {
    peer: Peer,
    directory: PathBuf,
    keys: u64,
    value_bytes: usize,
    /// How long to run for. Without it, the store is made. Transfers make their own.
    #[arg(long)]
    milliseconds: Option<u64>,
    #[arg(long, default_value_t = 1)]
    depth: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Peer {
    Fjall,
    FoyerThreads,
    FoyerUring,
    FjallTransfers,
    FjallSharedFlushTransfers,
    RedbTransfers,
}

impl Order {
    fn load(&self) -> Load {
        let (work, keys, duration, calls) = match self.milliseconds {
            Some(span) => (Work::GET, 0..self.keys, Duration::from_millis(span), u64::MAX),
            None => (Work::INSERT, 0..0, Duration::MAX, self.keys),
        };
        Load { work, depth: self.depth, keys, value_bytes: self.value_bytes, duration, calls }
    }
}

fn main() -> Result<()> {
    let order = Order::parse();
    let sample = match order.peer {
        Peer::Fjall => fjall::run(&order)?,
        Peer::FoyerThreads => foyer::run(&order, false)?,
        Peer::FjallTransfers => transfers::fjall(&order, false)?,
        Peer::FjallSharedFlushTransfers => transfers::fjall(&order, true)?,
        Peer::RedbTransfers => transfers::redb(&order)?,
        Peer::FoyerUring => foyer::run(&order, true)?,
    };
    println!("{}", serde_json::to_string(&sample)?);
    Ok(())
}
