//! Whole groups on one thread, with simulated disks, clocks and network.
//!
//! A seed fixes the dice for faults, delays and requests. It does not fix the order in which tokio
//! wakes tasks that are ready together, so a failure may take several runs of its seed to come back.
//!
//! `SEEDS=FIRST..END` chooses the runs, and `LOG=1` shows what the members log.

mod faults;
mod images;
mod network;
mod node;
mod workload;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use faults::FAULTS;
use tokio::task::LocalSet;

/// How often each thing has happened.
type Tally = BTreeMap<&'static str, u64>;

fn seeds() -> Range<u64> {
    let asked = std::env::var("SEEDS").unwrap_or("2..4".into());
    let (first, end) = asked.split_once("..").expect("SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn show_log() {
    if std::env::var_os("LOG").is_some() {
        use tracing_subscriber::prelude::*;
        let ours = tracing_subscriber::filter::Targets::new()
            .with_target("udepot_replica", tracing::Level::INFO)
            .with_default(tracing::Level::ERROR);
        _ = tracing_subscriber::registry()
            .with(ours)
            .with(
                tracing_subscriber::fmt::layer().without_time().with_ansi(false).with_target(false),
            )
            .try_init();
    }
}

fn simulate(seed: u64, faults: &[&'static str], reads_stale: bool) -> Result<Tally, String> {
    show_log();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    LocalSet::new().block_on(&runtime, faults::run(seed, faults, reads_stale))
}

#[test]
fn groups_lose_nothing_and_end_alike() {
    let (left, total) = (Mutex::new(seeds()), Mutex::new(Tally::new()));
    let next = || left.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            let tally = simulate(seed, &FAULTS, false).unwrap_or_else(|cause| {
                *left.lock().unwrap() = 0..0;
                panic!("seed {seed}: {cause}")
            });
            let mut total = total.lock().unwrap();
            tally.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count);
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work));
    });
    let total = total.into_inner().unwrap();
    println!("{total:#?}");
    if seeds().count() >= 20 {
        for what in ["in doubt", "discarded entries", "left without an image"] {
            assert!(total.contains_key(what), "no run has had this: {what}");
        }
    }
}

#[test]
fn a_read_that_does_not_catch_up_is_caught() {
    let cause = simulate(0, &["partition"; 10], true).unwrap_err();
    assert!(cause.contains("stale"), "{cause}");
}

#[test]
fn a_leader_that_outlasts_a_silence_proposes_every_commit() {
    simulate(0, &["stall"; 2], false).unwrap();
}

#[test]
fn a_copy_of_a_running_node_does_not_vote() {
    simulate(0, &["warm copy"], false).unwrap();
}

#[test]
fn a_node_that_waits_for_an_image_helps_to_elect_the_next_leader() {
    let tally = simulate(0, &["stranded", "stalled image"], false).unwrap();
    assert_eq!(tally.get("left without an image"), Some(&2), "{tally:?}");
}

#[test]
fn a_leader_with_uncommitted_entries_sends_the_image_that_its_majority_needs() {
    simulate(0, &["bare majority"; 2], false).unwrap();
}

#[test]
fn an_image_with_entries_that_the_next_leader_lacks_is_given_up() {
    let tally = simulate(0, &["overruled", "overruled twice"], false).unwrap();
    assert_eq!(tally.get("overruled an image"), Some(&2), "{tally:?}");
}

#[test]
fn a_member_with_an_unconfirmed_image_can_lead() {
    assert!(simulate(0, &["heir"], false).unwrap().contains_key("led from an unconfirmed image"));
}

#[test]
fn a_leader_keeps_the_entries_that_follow_a_slow_image() {
    let tally = simulate(0, &["slow image"; 2], false).unwrap();
    assert_eq!(tally.get("one slow image"), Some(&2), "{tally:?}");
}

#[test]
fn changes_to_pools_do_not_hold_up_changes_to_the_membership() {
    simulate(0, &["replace"], false).unwrap();
}
