//! Runs the simulation until it has seen enough crashes, or replays one seed.
#![forbid(unsafe_code)]

use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clap::Parser;
use udepot_sim::Tally;

/// Runs uDepot's engine on a simulated disk, through faults and crashes, against a model.
#[derive(Parser)]
struct Arguments {
    /// Go on until there have been this many kills and power cuts.
    #[arg(long, default_value_t = 20_000)]
    crashes: u64,
    /// The seed of the first run. Each further run takes the next.
    #[arg(long, default_value_t = 0)]
    first_seed: u64,
    /// Run only this seed.
    #[arg(long, conflicts_with_all = ["crashes", "first_seed"])]
    replay: Option<u64>,
    /// How many runs go on at once.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    threads: u8,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(seed) = arguments.replay {
        print!("{}", udepot_sim::run(seed).tally);
        return ExitCode::SUCCESS;
    }
    let (seeds, total) = (AtomicU64::new(arguments.first_seed), Mutex::new(Tally::default()));
    let work = || {
        loop {
            let seed = seeds.fetch_add(1, Relaxed);
            let Ok(report) = std::panic::catch_unwind(|| udepot_sim::run(seed)) else {
                eprintln!("seed {seed} failed; repeat it with --replay {seed}");
                std::process::exit(1);
            };
            let mut total = total.lock().expect("no panic under the lock");
            let before = total.crashes();
            total.merge(&report.tally);
            if total.crashes() / 50_000 > before / 50_000 {
                eprintln!("{} crashes, at seed {seed}", total.crashes());
            }
            if total.crashes() >= arguments.crashes {
                return;
            }
        }
    };
    std::thread::scope(|scope| (0..arguments.threads).for_each(|_| drop(scope.spawn(work))));
    let total = total.into_inner().expect("no panic under the lock");
    println!(
        "{total}{} crashes, seeds {} to {}",
        total.crashes(),
        arguments.first_seed,
        seeds.into_inner() - 1
    );
    let unreached = total.unreached();
    unreached.iter().for_each(|scenario| eprintln!("never reached: {scenario}"));
    if unreached.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
