//! The quick forms of the simulation and of the sweep.

use udepot_sim::{Mishap, Tally, run, sweep};

#[test]
fn the_promises_hold_through_every_scenario() {
    let mut total = Tally::default();
    for seed in 0.. {
        let report = std::panic::catch_unwind(|| run(seed))
            .unwrap_or_else(|_| panic!("repeat with: cargo run -p udepot-sim -- --replay {seed}"));
        total.merge(&report.tally);
        // Any change to the engine deals the runs anew, so a rare scenario gets more time.
        if total.crashes() >= 3000 && total.unreached().is_empty() || total.crashes() >= 40_000 {
            break;
        }
    }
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
    let is_eventful = |tally: &Tally| {
        tally.count("checkpoints") > 2 && tally.count("bytes relocated") > 0 && tally.crashes() == 2
    };
    let (seed, baseline) = (0..100)
        .map(|seed| (seed, sweep(seed, None)))
        .find(|(_, report)| is_eventful(&report.tally))
        .unwrap();
    for number in 1..=baseline.completions {
        for mishap in [Mishap::Error, Mishap::Kill, Mishap::PowerCut] {
            std::panic::catch_unwind(|| sweep(seed, Some((number, mishap)))).unwrap_or_else(|_| {
                panic!("{mishap:?} at I/O {number} of {}", baseline.completions)
            });
        }
    }
    println!("swept {} I/Os", baseline.completions);
}
