//! Runs the simulation until it has seen enough crashes, or replays one seed.
#![forbid(unsafe_code)]

use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use clap::Parser;
use udepot_sim::{Report, Tally};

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

/// A run takes well under a second. One that spins within a single poll trips no check of the model.
const PATIENCE_SECONDS: u32 = 120;

/// `None` if it fails, or never ends.
fn try_run(seed: u64) -> Option<Report> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(udepot_sim::run(seed)));
    // Counted in steps, so that a process that was suspended is not to blame.
    for _ in 0..PATIENCE_SECONDS {
        match receiver.recv_timeout(Duration::from_secs(1)) {
            Err(RecvTimeoutError::Timeout) => {}
            ending => return ending.ok(),
        }
    }
    std::panic::catch_unwind(|| panic!("P6: a run never ends")).ok()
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
            let Some(report) = try_run(seed) else {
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
