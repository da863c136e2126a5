//! A new node's catch-up with a group of one, beside a backup of the same store to a file.
//!
//! An operation is a key. Both use the two cores, and both end once their copy is durable.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use udepot_load::{Choice, Load, Sample, Stopwatch, Work};

use super::usual::KIB;
use crate::bench::Bench;
use crate::fixture::Fixture;
use crate::group;
use crate::process::{await_ready, free_address};
use crate::report::Target::AtLeast;
use crate::role::Membership;
use crate::statistics::Spread;

const WRITES_IN_FLIGHT: u32 = 16;
/// The writer looks this often whether the new node votes.
const WRITE_SPELL: Duration = Duration::from_millis(200);
const MIB: f64 = (1 << 20) as f64;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let usual = bench.options.keys;
    for (keys, value_bytes) in [(usual, KIB), (10 * usual, KIB), (usual, 100), (10 * usual, 100)] {
        let (fixture, peaks) = (bench.new_fixture(keys, value_bytes)?, RefCell::new(Vec::new()));
        let (name, founder) = (format!("{keys} keys of {value_bytes} bytes"), member(1, true)?);
        let join = || {
            let (sample, peak) =
                bench.cores.on_both(|| catch_up(bench, &fixture, &founder, None))?;
            peaks.borrow_mut().push(peak);
            Ok(sample)
        };
        let comparison = bench.race(
            &format!("A copy of {name}"),
            bench.slow_rounds(),
            &[("catch-up", &join), ("backup", &|| bench.cores.on_both(|| backup(bench, &fixture)))],
        )?;
        // The overwrites leave garbage, so they come after the last backup.
        let writes = fixture.load(Work::overwrite(Choice::Uniform), WRITES_IN_FLIGHT, WRITE_SPELL);
        let busy =
            || Ok(bench.cores.on_both(|| catch_up(bench, &fixture, &founder, Some(&writes)))?.0);
        let quiet = || Ok(bench.cores.on_both(|| catch_up(bench, &fixture, &founder, None))?.0);
        let title = format!("A catch-up with {name}");
        let under_writes =
            bench.race(&title, 1, &[("under overwrites", &busy), ("quiet", &quiet)])?;
        let mut report = bench.report();
        report.add(&under_writes);
        report.add(&comparison);
        let ratio = comparison.ratio("catch-up", "backup");
        report.figure(&format!("Catch-up, {name}: of the backup's rate"), ratio, AtLeast(0.5));
        for (side, whose) in ["The leader's", "The new node's"].into_iter().enumerate() {
            let peak = Spread::of(peaks.borrow().iter().map(|peak| peak[side]));
            let name = format!("{whose} peak beyond an idle leader's memory, {name}, in MiB");
            report.figure(&name, peak.expect("a round has run"), None);
        }
    }
    Ok(())
}

fn member(node: u64, bootstrap: bool) -> Result<Membership> {
    Ok(Membership { node, nodes: [(node, free_address()?.to_string())].into(), bootstrap })
}

/// Gives the memory that the leader and the new node need for it too. The index is left out, since a
/// node holds it whether it catches up or not.
fn catch_up(
    bench: &Bench,
    fixture: &Fixture,
    founder: &Membership,
    writes: Option<&Load>,
) -> Result<(Sample, [f64; 2])> {
    let (scratch, joiner) = (bench.scratch()?, member(2, false)?);
    let leader = [group::serve(fixture.scratch.file(), None, Some(founder.clone()))?];
    let client = group::client(&leader).connect_blocking()?;
    await_ready("the founder", || client.put("founded", "").ok())?;
    let (size_bytes, address) =
        (fixture.scratch.file().metadata()?.len(), joiner.nodes[&2].clone());
    let new = group::serve(scratch.file(), Some(size_bytes), Some(joiner))?;
    let idle_bytes = leader[0].resident_bytes()?;
    leader[0].forget_peak()?;

    let is_done = AtomicBool::new(false);
    let write = || {
        while let Some(load) = writes.filter(|_| !is_done.load(Relaxed)) {
            group::run(&leader, load)?;
        }
        anyhow::Ok(())
    };
    let join = || {
        let stopwatch = Stopwatch::start();
        client.add_member(2, &address)?;
        group::await_voters(&client, 2)?;
        Ok(stopwatch.count(fixture.keys))
    };
    let sample = std::thread::scope(|scope| {
        let (writer, sample) = (scope.spawn(write), join());
        is_done.store(true, Relaxed);
        writer.join().expect("the writer does not panic").and(sample)
    })?;
    let peaks = [leader[0].peak_bytes()?, new.peak_bytes()?];
    client.remove_member(2)?;
    Ok((sample, peaks.map(|peak| (peak as f64 - idle_bytes as f64) / MIB)))
}

fn backup(bench: &Bench, fixture: &Fixture) -> Result<Sample> {
    let store = bench.subject().builder(&fixture.scratch.file()).read_only(true).open()?;
    let scratch = bench.scratch()?;
    let (mut file, stopwatch) = (File::create(scratch.file())?, Stopwatch::start());
    for frame in store.blocking().backup() {
        file.write_all(&frame?)?;
    }
    file.sync_all()?;
    Ok(stopwatch.count(fixture.keys))
}
