//! A store whose keys and values are three quarters of its file, under overwrites.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join;
use udepot_core::Store;
use udepot_load::dataset::KEY_BYTES;
use udepot_load::{Choice, Load, Sample, Work, on_threads};

use super::usual::{DEPTH, OURS};
use crate::bench::Bench;
use crate::report::Target::AtMost;
use crate::statistics::Spread;
use crate::subject::settle;

const BUSY: &str = "uDepot, while cleaning";
const QUIET: &str = "uDepot, quiet";
/// The overwrites in flight that keep the cleaner going under the GETs.
const WRITERS: u32 = 16;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (keys, value_bytes, subject) =
        (bench.options.keys, bench.options.value_bytes(), bench.subject());
    let (scratch, entry_bytes) = (bench.scratch()?, (KEY_BYTES + value_bytes) as u64);
    // In a smaller store than this, the reserve leaves less than three quarters.
    let store = subject.create(&scratch.file(), (keys * entry_bytes / 3 * 4).max(256 << 20))?;
    bench.say("loading");
    subject.run(&store, &Bench::chore(Work::INSERT, 0..0, value_bytes, keys))?;
    bench.observe(&store.stats());

    // The file's free quarter takes these overwrites, so the cleaner is still idle.
    disturb_briefly(bench, &store)?;

    let mut target = 2.9;
    for (name, choice) in [("uniform", Choice::Uniform), ("Zipf", Choice::Zipf)] {
        let overwrite = |calls: u64| -> Result<f64> {
            let before = store.stats().device_write_bytes;
            subject
                .run(&store, &Bench::chore(Work::overwrite(choice), 0..keys, value_bytes, calls))?;
            Ok((store.stats().device_write_bytes - before) as f64 / (calls * entry_bytes) as f64)
        };
        bench.say(format!("{name} overwrites, until the store is steady"));
        overwrite(keys / 2 * 3)?;
        let rounds: Result<Vec<_>> =
            (0..bench.slow_rounds()).map(|_| overwrite(keys / 4)).collect();
        let written = Spread::of(rounds?).expect("it ran");
        let name = format!("Bytes written for each stored, {name} overwrites, 75% full");
        bench.report().figure(&name, written, AtMost(target));
        target = (written.median * 100.0).floor() / 100.0;
        if choice == Choice::Uniform {
            [DEPTH, 1].into_iter().try_for_each(|depth| disturb(bench, &store, depth))?;
        }
    }
    Ok(store.blocking().close()?)
}

fn disturb(bench: &Bench, store: &Store, depth: u32) -> Result<()> {
    let (subject, options) = (bench.subject(), bench.options);
    let gets = bench.load(Work::GET, depth, 0..options.keys, options.value_bytes());
    // Long enough for a checkpoint to fall due on a slow disk.
    let gets = Load { duration: 4 * gets.duration, ..gets };
    let puts = Load { work: Work::overwrite(Choice::Uniform), depth: WRITERS, ..gets.clone() };
    let was_busy = Cell::new(true);
    let busy = || {
        let before = store.stats();
        let sample = on_threads(1, async |_| {
            Ok(try_join(subject.drive(store, &gets), subject.drive(store, &puts)).await?.0)
        })?;
        let after = store.stats();
        if after.relocated_bytes == before.relocated_bytes
            || after.checkpoints == before.checkpoints
        {
            was_busy.set(false);
            bench
                .report()
                .warn("A run was too short for the cleaner and a checkpoint: raise --seconds.");
        }
        settle(store, Duration::from_millis(200));
        Ok(sample)
    };
    let work = format!("GET beside {WRITERS} overwrites in flight, depth {depth}");
    let comparison =
        bench.compare(&work, &[(BUSY, &busy), (QUIET, &|| subject.run(store, &gets))])?;
    let ratio = comparison.ratio_of([BUSY, QUIET], |sample: &Sample| sample.latency_at(99.0));
    let name =
        format!("GET p99 at depth {depth} while cleaning and checkpointing: times the quiet p99");
    bench.report().figure(&name, ratio, was_busy.get().then_some(AtMost(3.0)));
    Ok(())
}

/// Reports what the overwrites alone cost a lone GET. All rounds together overwrite a sixteenth of the keys.
fn disturb_briefly(bench: &Bench, store: &Store) -> Result<()> {
    let (subject, options) = (bench.subject(), bench.options);
    let calls = options.keys / 16 / u64::from(bench.slow_rounds());
    let gets = Load { calls, ..bench.load(Work::GET, 1, 0..options.keys, options.value_bytes()) };
    let puts = Load { work: Work::overwrite(Choice::Uniform), depth: WRITERS, ..gets.clone() };
    // A GET ends about as often as an overwrite, so half as many are over before the overwrites are.
    let beside = Load { calls: calls.div_ceil(2), ..gets.clone() };
    let busy = || {
        on_threads(1, async |_| {
            Ok(try_join(subject.drive(store, &beside), subject.drive(store, &puts)).await?.0)
        })
    };
    let work = format!("GET beside {WRITERS} overwrites in flight and an idle cleaner, depth 1");
    let comparison = bench.race(
        &work,
        bench.slow_rounds(),
        &[(OURS, &busy), (QUIET, &|| subject.run(store, &gets))],
    )?;
    let ratio = comparison.ratio_of([OURS, QUIET], |sample: &Sample| sample.latency_at(99.0));
    bench.report().figure(
        "GET p99 at depth 1 beside the overwrites alone: times the quiet p99",
        ratio,
        None,
    );
    Ok(())
}
