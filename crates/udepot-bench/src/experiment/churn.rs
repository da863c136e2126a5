//! A full cache under sets of random keys, 64 in flight.

use anyhow::Result;
use udepot_core::{Durability, Mode};
use udepot_load::dataset::KEY_BYTES;
use udepot_load::{Choice, Load, Work};
use udepot_log::Geometry;

use crate::bench::Bench;
use crate::report::Target::AtMost;
use crate::statistics::Spread;
use crate::subject::Subject;

const DEPTH: u32 = 64;
/// Each writes half of the file. The first four only fill it.
const SLICES: usize = 14;
const FILLING: usize = 4;

pub(super) fn run(bench: &Bench) -> Result<()> {
    let (value_bytes, fitting) = (bench.options.value_bytes(), bench.options.keys / 4);
    let entry_bytes = (KEY_BYTES + value_bytes) as u64;
    let subject = Subject { durability: Durability::Write, ..bench.subject() };
    for times in [10, 1] {
        bench.say(format!("keys of {times} times the file"));
        let (scratch, bytes) =
            (bench.scratch()?, (fitting * entry_bytes).max(Geometry::MIN_CAPACITY));
        let store = subject.builder(&scratch.file()).capacity(bytes).mode(Mode::Cache).create()?;
        let sets = Bench::chore(
            Work::overwrite(Choice::Uniform),
            0..times * fitting,
            value_bytes,
            fitting / 2,
        );
        let slice = |_| {
            let before = store.stats().device_write_bytes;
            let rate = subject.run(&store, &Load { depth: DEPTH, ..sets.clone() })?.rate();
            Ok((
                rate,
                (store.stats().device_write_bytes - before) as f64
                    / (sets.calls * entry_bytes) as f64,
            ))
        };
        let slices = (0..SLICES).map(slice).collect::<Result<Vec<_>>>()?;
        let (rates, written): (Vec<_>, Vec<_>) = slices.into_iter().skip(FILLING).unzip();
        let [rates, written] = [rates, written].map(|figures| Spread::of(figures).expect("it ran"));
        let name = format!("Sets to a full cache, of keys that are {times} times its size");
        bench.report().figure(
            &format!("{name}: bytes written for each stored"),
            written,
            AtMost(1.3),
        );
        bench.report().figure(&format!("{name}: sets a second"), rates, None);
        store.blocking().close()?;
    }
    Ok(())
}
