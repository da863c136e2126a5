//! Whether the memory limit holds: in a process that fills a store to it, and in one that recovers
//! that store.

use std::path::Path;

use anyhow::Result;
use udepot_core::Durability;
use udepot_load::{Choice, Work};

use super::memory::peak_bytes;
use crate::bench::Bench;
use crate::process::execute;
use crate::report::Target::AtMost;
use crate::role::Role;
use crate::statistics::Spread;
use crate::subject::{Subject, roomy_capacity};

const LIMIT_MIB: u64 = 128;
const CACHE_BYTES: u64 = 16 << 20;
const VALUE_BYTES: usize = 100;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (scratch, most) = (bench.scratch()?, 10 * bench.options.keys);
    let capacity = roomy_capacity(&Bench::chore(Work::INSERT, 0..0, VALUE_BYTES, most));
    bench.subject().create(&scratch.file(), capacity)?.blocking().close()?;
    for doing in ["loading, overwriting and reading", "recovering"] {
        bench.say(doing);
        let output = execute(&mut Role::Limited { path: scratch.file(), most }.command()?)?;
        let (keys, peak): (u64, u64) = serde_json::from_str(&output)?;
        bench.report().figure(
            &format!("Peak RAM under a limit of {LIMIT_MIB} MiB, {doing} {keys} keys: MiB"),
            Spread::once(peak as f64 / f64::from(1 << 20)),
            AtMost(LIMIT_MIB as f64),
        );
    }
    Ok(())
}

/// The child: it fills the store if that is empty, prints its keys and its peak memory, and dies.
pub(crate) fn live(path: &Path, most: u64) -> Result<()> {
    let subject = Subject { durability: Durability::Buffer, ..Subject::default() };
    let store =
        subject.builder(path).memory_limit(LIMIT_MIB << 20).read_cache(CACHE_BYTES).open()?;
    if store.stats().keys == 0 {
        let keys = store.stats().max_keys.min(most);
        subject.run(&store, &Bench::chore(Work::INSERT, 0..0, VALUE_BYTES, keys))?;
        for work in [Work::GET, Work::overwrite(Choice::Uniform)] {
            subject.run(&store, &Bench::chore(work, 0..keys, VALUE_BYTES, keys / 4))?;
        }
    }
    println!("{}", serde_json::to_string(&(store.stats().keys, peak_bytes()?))?);
    std::process::exit(0)
}
