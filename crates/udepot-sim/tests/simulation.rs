//! The quick form of the simulation, and the sweep.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use udepot_sim::{Mishap, Tally, run, sweep};

#[test]
fn the_promises_hold_through_every_scenario() {
    let (seeds, total) = (AtomicU64::new(0), Mutex::new(Tally::default()));
    // Any change to the engine deals the runs anew, so a rare scenario gets more time.
    let is_enough = |total: &Tally| {
        total.crashes() >= 3000 && total.unreached().is_empty() || total.crashes() >= 40_000
    };
    let work = || {
        while !is_enough(&total.lock().unwrap()) {
            let seed = seeds.fetch_add(1, Relaxed);
            let report = std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| {
                panic!("repeat with: cargo run -p udepot-sim -- --replay {seed}")
            });
            total.lock().unwrap().merge(&report.tally);
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let total = total.into_inner().unwrap();
    println!("{} crashes", total.crashes());
    assert_eq!(total.unreached(), [""; 0]);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed).digest, run(seed + 1).digest);
    }
}

#[test]
fn any_one_io_may_fail_or_be_cut() {
    sweep_runs(0..1500);
}

#[test]
#[ignore = "it takes minutes: `.ci/long sweep` runs it"]
fn any_one_io_of_a_long_run_may_fail_or_be_cut() {
    sweep_runs(1500..u64::MAX);
}

/// Its time is the square of the number of I/Os in a run.
fn sweep_runs(ios: Range<u64>) {
    let is_eventful = |tally: &Tally| {
        tally.count("checkpoints") > 2 && tally.count("bytes relocated") > 0 && tally.crashes() == 2
    };
    // The layouts: plain, several devices, zones.
    for kinds in [[false, false], [true, false], [false, true]] {
        let has_layout = |tally: &Tally| {
            ["a life on several devices", "a life on zones"].map(|life| tally.count(life) > 0)
                == kinds
        };
        let (seed, baseline) = (0..500)
            .map(|seed| (seed, sweep(seed, None)))
            .filter(|(_, report)| ios.contains(&report.completions))
            .find(|(_, report)| is_eventful(&report.tally) && has_layout(&report.tally))
            .unwrap();
        println!("seed {seed} has {} I/Os", baseline.completions);
        // It takes every I/O of the plain layout, and a share of the others'.
        let stride = if kinds == [false; 2] { 1 } else { 7 };
        for number in (1..=baseline.completions).step_by(stride) {
            for mishap in [Mishap::Error, Mishap::Kill, Mishap::PowerCut] {
                std::panic::catch_unwind(|| sweep(seed, Some((number, mishap)))).unwrap_or_else(
                    |_| {
                        panic!(
                            "{mishap:?} at I/O {number} of {}, seed {seed}",
                            baseline.completions
                        )
                    },
                );
            }
        }
    }
}
